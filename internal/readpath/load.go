package readpath

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// filler is Origin.Load for a fill, through the limiter.
type filler func(context.Context, []rowkey.ID) ([]store.Value, error)

// alone returns a filler whose queries are its own.
func (a *Area) alone(origin Origin, queries *atomic.Uint64) filler {
	return func(ctx context.Context, ids []rowkey.ID) ([]store.Value, error) {
		queries.Add(1)
		return a.Limiter.load(ctx, origin, ids, true)
	}
}

// loadLeased loads the values for leases or claims that were asked for at began. Whatever happens,
// a panic included, it hands finish the fillings that settle them. With ErrUnsettled, some values
// are Empty, or there are none.
func (a *Area) loadLeased(ctx context.Context, load filler, slots []store.Versioned, grants []store.Grant, began time.Time, finish func([]store.Filling)) ([]store.Value, error) {
	ids, fillings := make([]rowkey.ID, len(slots)), make([]store.Filling, len(slots))
	for i, slot := range slots {
		ids[i], fillings[i].Versioned = slot.ID, slot
	}
	defer func() { finish(fillings) }()
	values, err := load(ctx, ids)
	if err != nil && !errors.Is(err, ErrUnsettled) {
		return nil, err
	}
	for i, value := range values {
		fillings[i] = a.filling(slots[i], value, grants[i], began)
	}
	return values, err
}
