package cache

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// Limiter bounds the loads that an instance has under way. Callers queue in order of arrival.
type Limiter struct{ slots *semaphore.Weighted }

// NewLimiter returns a Limiter for so many loads at once.
func NewLimiter(loads int) *Limiter { return &Limiter{semaphore.NewWeighted(int64(loads))} }

// Do runs query when its turn comes.
func (l *Limiter) Do(ctx context.Context, query func() error) error {
	if err := l.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.slots.Release(1)
	return query()
}

// load is origin.Load when its turn comes.
func (l *Limiter) load(ctx context.Context, origin Origin, ids []rowid.ID) (values []Value, err error) {
	err = l.Do(ctx, func() error {
		values, err = origin.Load(ctx, ids)
		return err
	})
	return values, err
}
