package local

import (
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// shortcuts point at copies by the hash of their IDs. Finding one in the cache itself is a chain of
// processor cache misses, and a quarter of the time of a hit. A shortcut decides nothing: a copy
// that has left the cache is revoked.
type shortcuts [1 << 15]atomic.Pointer[held]

func (s *shortcuts) to(id rowkey.ID) *atomic.Pointer[held] {
	return &s[xxh3.HashString(string(id))%uint64(len(s))]
}

// drop revokes a copy that is leaving the cache, where no revocation would find it, and lets it be freed.
func (s *shortcuts) drop(h *held) {
	h.revoked.Store(true)
	s.to(h.id).CompareAndSwap(h, nil)
}

// find returns a row's copy, or nil. It does not count as a use.
func (t *Table) find(id rowkey.ID) *held {
	shortcut := t.tier.shortcuts.to(id)
	if h := shortcut.Load(); h != nil && h.table == t && h.id == id && !h.revoked.Load() {
		return h
	}
	found, ok := t.tier.copies.GetEntryQuietly(key{t, id})
	h := found.Value
	if ok && !h.revoked.Load() {
		if shortcut.Store(h); h.revoked.Load() { // drop may have come first
			shortcut.CompareAndSwap(h, nil)
		}
	}
	return h
}
