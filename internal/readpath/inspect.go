package readpath

import (
	"context"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Slots is Peek that also returns the entries of other shapes.
func (a *Area) Slots(ctx context.Context, ids []rowkey.ID) ([]store.Slot, error) {
	b := a.trusted(time.Now())
	if b == nil {
		return nil, ErrUntrusted
	}
	return b.keys.Slots(ctx, b.stamp, ids)
}

// Differs reports whether an entry is a mismatch, as Suspects and Confirm would, but leaves it in
// place. known is false if it differed and then went, which a writer explains.
func (a *Area) Differs(ctx context.Context, id rowkey.ID, entry store.Entry) (differs, known bool, err error) {
	suspects, err := a.suspects(ctx, []rowkey.ID{id}, []store.Entry{entry})
	if suspects == nil {
		return false, err == nil, err
	}
	wrong, err := a.surviving(ctx, suspects)
	return wrong != nil, wrong != nil, err
}
