package readpath

import (
	"context"
	"errors"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// ErrUntrusted says that Redis is not to be used at the moment.
var ErrUntrusted = errors.New("the cache is not in use: Redis is failing, or an instance is writing without it")

// Warm loads the rows that are not cached, and returns once they are stored. With replace it loads
// all of them, and keeps them past the second delete, so the origin must be sure to be the primary.
// It returns the IDs that are not cached at the end: those being written, for the most part.
func (a *Area) Warm(ctx context.Context, origin Origin, ids []rowkey.ID, replace bool) (skipped []rowkey.ID, err error) {
	schema, began := a.Source.LastSchema(), time.Now()
	b := a.trusted(began)
	if b == nil {
		return ids, ErrUntrusted
	}
	options := a.acquireOptions(b)
	// A writer waits for a replacement, so only that keeps to the readers' time budget.
	options.Replace, options.FilterAge, options.Bulk = replace, 0, !replace
	putOptions := a.Policy.putOptions()
	putOptions.Bulk = options.Bulk
	grants, err := b.keys.Acquire(ctx, options, ids)
	if errors.Is(err, store.ErrSchemaChanged) {
		a.Source.Outdate(schema)
	}
	if err != nil {
		return ids, err
	}
	var slots []store.Versioned
	var leases []store.Grant
	for i, grant := range grants {
		switch grant.Verdict {
		case store.Found:
			if grant.Entry.Kind == store.Opaque {
				skipped = append(skipped, ids[i])
			}
		case store.Paused:
			skipped = append(skipped, ids[i])
		case store.Granted:
			if replace {
				grant.Settling, grant.AbsenceSettling = 0, 0
			}
			slots, leases = append(slots, store.Versioned{ID: ids[i], Version: grant.Entry.Version}), append(leases, grant)
		}
	}
	if slots == nil {
		return skipped, nil
	}
	var stored []bool
	var putErr error
	_, err = a.loadLeased(ctx, a.alone(origin, &a.Counters.Loads), slots, leases, began, func(fillings []store.Filling) {
		stored, putErr = b.keys.Put(context.WithoutCancel(ctx), putOptions, fillings)
		for i := range fillings {
			stored[i] = stored[i] && fillings[i].Value.Kind != store.Opaque
		}
	})
	for i, slot := range slots {
		if !stored[i] {
			skipped = append(skipped, slot.ID)
		}
	}
	return skipped, errors.Join(err, putErr)
}
