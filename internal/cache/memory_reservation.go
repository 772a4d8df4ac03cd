package cache

import (
	"math"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// reservation is a copy whose row has yet to be found or loaded. It is entered before the slot's fill lease
// is asked for together with a read lease. A write from then on revokes it, and an earlier one is
// either in the row that is loaded or still has it marked. So the row can be read from memory as soon
// as it is there, by all who have waited for it.
type reservation struct{ *localCopy }

// reserve enters a reservation for a row. If this instance cannot hold rows just now it returns nil, which
// is a reservation that is never open.
func (t *memoryTable) reserve(id rowid.ID, stamp Stamp) *reservation {
	h := t.newCopy(id, stamp)
	if h == nil {
		t.memory.copies.Invalidate(copyKey{t, id}) // or its readers go on coming here
		return nil
	}
	if old := t.find(id); old != nil {
		h.earlier = uint32(min(old.busy(), math.MaxUint32))
	}
	h.asking.Store(true)
	t.memory.enter(h)
	return &reservation{h}
}

// open reports whether the reservation can be filled: its row has not been written, as far as is known.
func (p *reservation) open() bool { return p != nil && p.valid() }

// fill puts an entry in the reservation, for a time from asked, and reports whether it can be read there.
func (p *reservation) fill(entry Entry, asked time.Time, granted time.Duration) (filled bool) {
	if !p.open() || entry.Kind != Present || granted <= 0 {
		return false
	}
	memory, h := p.table.memory, p.next()
	if !h.take(&entry) {
		return false
	}
	h.grant(asked.Sub(memory.start), granted)
	memory.copies.ComputeIfPresent(h.copyKey, func(current *localCopy) (*localCopy, otter.ComputeOp) {
		filled = current == p.localCopy && p.valid()
		if filled {
			return h, otter.WriteOp
		}
		return current, otter.CancelOp
	})
	return filled && time.Since(asked) < granted
}

// close gives up a reservation that has not been filled. Its row stays hot only if a writer was the reason.
func (p *reservation) close(busy bool) {
	switch {
	case p != nil && p.table.memory.closed.Load(): // Its request may have overtaken the release at Close.
		p.table.keys.space.release()
	case !p.open():
	case busy:
		p.revoked.Store(true)
	default:
		p.table.memory.remove(p.localCopy)
	}
}
