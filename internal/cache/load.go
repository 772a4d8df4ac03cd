package cache

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// filler is Origin.Load through the limiter.
type filler func(context.Context, []rowid.ID) ([]Value, error)

// alone returns a filler whose queries are its own.
func (t *TableCache) alone(origin Origin, queries *atomic.Uint64) filler {
	return func(ctx context.Context, ids []rowid.ID) ([]Value, error) {
		queries.Add(1)
		return t.Limiter.load(ctx, origin, ids)
	}
}

// loadLeased loads the values for leases or claims that were asked for at began. Whatever happens,
// a panic included, it hands finish the fillings that end them.
func (t *TableCache) loadLeased(ctx context.Context, load filler, slots []Versioned, grants []grant, began time.Time, finish func([]filling)) ([]Value, error) {
	ids, fillings := make([]rowid.ID, len(slots)), make([]filling, len(slots))
	for i, slot := range slots {
		ids[i], fillings[i].Versioned = slot.ID, slot
	}
	defer func() { finish(fillings) }()
	values, err := load(ctx, ids)
	if err != nil {
		return nil, err
	}
	for i, value := range values {
		fillings[i] = t.filling(slots[i], value, grants[i], began)
	}
	return values, nil
}
