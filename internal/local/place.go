package local

import (
	"context"
	"math"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Place is a copy whose row has yet to be found or loaded. It is entered before the slot's fill lease
// is asked for together with a read lease. A write from then on revokes it, and an earlier one is
// either in the row that is loaded or still has it locked. So the row can be read from memory as soon
// as it is there, by all who have waited for it.
type Place struct{ *held }

// Reserve enters a Place for a row. If this instance cannot hold rows just now it returns nil, which
// is a Place that is never open.
func (t *Table) Reserve(id rowkey.ID, stamp store.Stamp) *Place {
	h := t.newCopy(id, stamp)
	if h == nil {
		t.tier.copies.Invalidate(key{t, id}) // or its readers go on coming here
		return nil
	}
	if old := t.find(id); old != nil {
		h.earlier = uint32(min(old.busy(), math.MaxUint32))
	}
	h.asking.Store(true)
	t.tier.enter(h)
	return &Place{h}
}

// Open reports whether the place can be filled: its row has not been written, as far as is known.
func (p *Place) Open() bool { return p != nil && p.valid() }

// Fill puts an entry in the place, for a time from asked, and reports whether it can be read there.
func (p *Place) Fill(entry store.Entry, asked time.Time, granted time.Duration) (filled bool) {
	if !p.Open() || entry.Kind != store.Present || granted <= 0 {
		return false
	}
	tier, h := p.table.tier, p.next()
	if !h.take(&entry) {
		return false
	}
	h.grant(asked.Sub(tier.start), granted)
	tier.copies.ComputeIfPresent(h.key, func(current *held) (*held, otter.ComputeOp) {
		if filled = current == p.held && p.valid(); filled {
			return h, otter.WriteOp
		}
		return current, otter.CancelOp
	})
	return filled && time.Since(asked) < granted
}

// Close gives up a place that has not been filled. Its row stays hot only if a writer was the reason.
func (p *Place) Close(busy bool) {
	switch {
	case p != nil && p.table.tier.closed.Load(): // its request may have overtaken the tier's release
		_ = p.table.keys.Namespace().Release(context.Background())
	case !p.Open():
	case busy:
		p.revoked.Store(true)
	default:
		p.table.tier.remove(p.held)
	}
}
