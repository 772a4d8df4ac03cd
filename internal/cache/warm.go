package cache

import (
	"context"
	"errors"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// ErrUntrusted says that Redis is not to be used at the moment.
var ErrUntrusted = errors.New("the cache is not in use: Redis is failing, or an instance is writing without it")

// Warm loads the rows that are not cached, and returns once they are stored. With replace it loads
// all of them, and keeps them past the second delete, so the origin must be sure to be the primary.
// It returns the IDs that are not cached at the end: those being written, for the most part.
func (t *TableCache) Warm(ctx context.Context, origin Origin, ids []rowid.ID, replace bool) ([]rowid.ID, error) {
	skipped, pause, err := t.warm(ctx, origin, ids, replace)
	// A warm-up often follows a flush, and waits out the pause in fills. A writer must not wait.
	if err != nil || pause == 0 || replace {
		return skipped, err
	}
	if err := background.Sleep(ctx, pause+drift); err != nil {
		return skipped, err
	}
	skipped, _, err = t.warm(ctx, origin, skipped, false)
	return skipped, err
}

func (t *TableCache) warm(ctx context.Context, origin Origin, ids []rowid.ID, replace bool) (skipped []rowid.ID, pause time.Duration, err error) {
	t.Database.awaitClears(ctx, t.Name, ids)
	began := time.Now()
	b := t.trusted(began)
	if b == nil {
		return ids, 0, ErrUntrusted
	}
	options := t.acquireOptions(b)
	// A writer waits for a replacement, so only that keeps to the readers' time budget.
	options.Replace, options.FilterAge, options.Bulk = replace, 0, !replace
	storing := t.Policy.putOptions()
	storing.Bulk = options.Bulk
	grants, err := b.keys.acquire(ctx, options, ids)
	if errors.Is(err, ErrSchemaChanged) {
		t.Schema.Reject(options.Schema)
	}
	if err != nil {
		return ids, 0, err
	}
	var slots []Versioned
	var leases []grant
	for i, g := range grants {
		switch g.Verdict {
		case Found:
			if g.Entry.Kind == Opaque {
				skipped = append(skipped, ids[i])
			}
		case Marked:
			skipped, pause = append(skipped, ids[i]), max(pause, g.pause)
		case Granted:
			if replace {
				g.tombstone, g.absenceTombstone = 0, 0
			}
			slots, leases = append(slots, Versioned{ID: ids[i], Version: g.Entry.Version}), append(leases, g)
		}
	}
	if slots == nil {
		return skipped, pause, nil
	}
	var stored []bool
	var putErr error
	_, err = t.loadLeased(ctx, t.alone(origin, &t.Counters.Loads), slots, leases, began, func(fillings []filling) {
		stored, putErr = b.keys.put(context.WithoutCancel(ctx), storing, fillings)
		for i := range fillings {
			stored[i] = stored[i] && fillings[i].Value.Kind != Opaque
		}
	})
	for i, slot := range slots {
		if !stored[i] {
			skipped = append(skipped, slot.ID)
		}
	}
	return skipped, pause, errors.Join(err, putErr)
}
