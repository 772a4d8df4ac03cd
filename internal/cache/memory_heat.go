package cache

import (
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
)

const (
	// A row is hot after hotReads reads of one version within one heatWindow. Counting versions
	// rather than rows is what keeps out a row that is written often.
	hotReads     = 8
	veryHotReads = 128
	heatWindow   = 2 * time.Second
	// A row is warm after warmReads, and holding it costs warmPrice hits.
	warmReads = 2
	warmPrice = 16
	// A row whose copy lasted warmAge is not written often.
	warmAge = 250 * time.Millisecond
)

// promotes reports whether a row is worth holding at its latest read. When memory is full, only a very hot
// row is worth an eviction. A warm row may or may not repay its lease, so those are paid for out of
// what hits have saved, and cannot make holding slower than not holding.
func (m *memory) promotes(reads uint8) bool {
	switch {
	case reads == veryHotReads:
		return true
	case m.used.Load() >= m.maxBytes:
		return false
	}
	return reads == hotReads || reads == warmReads && m.spend()
}

// keeps reports whether a row whose copy has been revoked is worth holding again at once: if it was
// hot, or as a warm row if it is not written often.
func (m *memory) keeps(h *localCopy, now time.Duration) bool {
	return h.busy() >= 2*hotReads || now-h.promoted > warmAge && m.spend()
}

func (m *memory) spend() bool {
	affordable := m.credit.Load() >= warmPrice
	if affordable {
		m.credit.Add(-warmPrice)
	}
	return affordable
}

func (m *memory) earn(hits int64) {
	if m.credit.Load() < maxAsked*warmPrice {
		m.credit.Add(hits)
	}
}

// heat counts recent reads in fixed memory. Each cell is a 16-bit tag, an 8-bit window and an 8-bit
// count. Races lose a count at worst.
type heat [1 << 16]atomic.Uint32

// count notes a read of a version and returns how many there have been in this window. The count
// wraps, so a row whose promotion failed is tried again.
func (h *heat) count(version string, now time.Duration) uint8 {
	hash := xxh3.HashString(version)
	cell := &h[uint16(hash)]
	window := uint32(uint8(now/heatWindow)) << 8
	owner := uint32(hash>>48)<<16 | window
	old := cell.Load()
	switch count := uint8(old); {
	case old&^0xff == owner:
		cell.Store(owner | uint32(count+1))
		return count + 1
	case old&0xff00 == window && count > 1:
		cell.Store(old - 1) // a busier row keeps its cell
		return 0
	default:
		cell.Store(owner | 1)
		return 1
	}
}
