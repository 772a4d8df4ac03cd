package readpath

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// lockedAttempts is how often a row that has just been invalidated is tried while it is locked. Its
// commit is on the way, and waiting for that spares the database a plain query for every reader.
const lockedAttempts = 2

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
// a panic included, it hands finish the fillings that settle them. The error is ErrUnsettled if
// some values are Empty.
func (a *Area) loadLeased(ctx context.Context, load filler, slots []store.Versioned, grants []store.Grant, began time.Time, finish func([]store.Filling)) ([]store.Value, error) {
	values, fillings := make([]store.Value, len(slots)), make([]store.Filling, len(slots))
	ids, pending := make([]rowkey.ID, len(slots)), make(rows, len(slots))
	for i, slot := range slots {
		ids[i], pending[i], fillings[i].Versioned = slot.ID, i, slot
	}
	defer func() { finish(fillings) }()
	for attempt := 1; ; attempt++ {
		loaded, err := load(ctx, ids)
		if err != nil && !errors.Is(err, ErrUnsettled) {
			return nil, err
		}
		var locked rows
		ids = nil
		for i, row := range pending {
			if loaded == nil || loaded[i].Kind == store.Empty {
				locked, ids = append(locked, row), append(ids, slots[row].ID)
			} else {
				values[row], fillings[row] = loaded[i], a.filling(slots[row], loaded[i], grants[row], began)
			}
		}
		if pending = locked; pending == nil {
			return values, nil
		}
		if attempt == lockedAttempts || !slices.ContainsFunc(pending, func(row int) bool { return grants[row].Settling > 0 }) {
			return values, ErrUnsettled
		}
	}
}
