package local

import (
	"math"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// A copy is crowded if it has had crowdReads, at least one every crowdGap on average. Readers then
// pile up in the time from a write's invalidation to the row's next load.
const (
	crowdReads = 2 * hotReads
	crowdGap   = time.Millisecond
)

// Crowded returns the version of a row's copy if that is crowded and has a lease, and otherwise "".
func (t *Table) Crowded(id rowkey.ID, stamp store.Stamp) (version string) {
	if t.tier.used.Load() == 0 {
		return ""
	}
	h, now := t.find(id), time.Since(t.tier.start)
	if h == nil || h.stamp != stamp || !h.valid() || now >= time.Duration(h.until.Load()) ||
		h.reads.Load() < uint64(max(crowdReads, (now-h.promoted)/crowdGap)) {
		return ""
	}
	return h.entry.Version
}

// Succeed ends the copy of a version, and returns a Place that has what is left of its lease, or at
// most life. It returns nil if that copy has gone or been revoked.
//
// A writer that commits later than the caller finds this instance listed for that same lease. So it
// has either revoked the copy already, or will revoke its successor or outwait it. The successor keeps
// the version, which Redis no longer has, and so cannot be renewed.
func (t *Table) Succeed(id rowkey.ID, version string, life time.Duration) (place *Place) {
	t.tier.copies.ComputeIfPresent(key{t, id}, func(old *held) (*held, otter.ComputeOp) {
		if old.entry.Version != version || !old.valid() {
			return old, otter.CancelOp
		}
		place = &Place{old.next()}
		place.entry.Version = version
		place.until.Store(min(old.until.Load(), int64(time.Since(t.tier.start)+life)))
		place.asking.Store(true)
		return place.held, otter.WriteOp
	})
	return place
}

// Inherit is Fill for a place that Succeed has made.
func (p *Place) Inherit(value store.Value) {
	if p != nil {
		now := time.Now()
		entry := store.Entry{Value: value, Version: p.entry.Version, RefreshAt: math.MaxInt64}
		p.Fill(entry, now, time.Duration(p.until.Load())-now.Sub(p.table.tier.start))
	}
}
