package readpath

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Limiter bounds the loads that an instance has under way. Callers queue in order of arrival.
type Limiter struct {
	slots *semaphore.Weighted

	mu     sync.Mutex
	queued map[loadKey]*queuedLoad
}

type loadKey struct {
	area *Area
	ids  string
}

// queuedLoad is a load that has not been sent. Whoever joins it began before it does, so its result
// is as fresh as their own would be.
type queuedLoad struct {
	done   chan struct{}
	values []store.Value
	err    error
	// usable is false if the load ended for a reason that was its own caller's.
	usable bool
}

// NewLimiter returns a Limiter for so many loads at once.
func NewLimiter(loads int) *Limiter {
	return &Limiter{slots: semaphore.NewWeighted(int64(loads)), queued: map[loadKey]*queuedLoad{}}
}

type load func() ([]store.Value, error)

// Do runs query when its turn comes.
func (l *Limiter) Do(ctx context.Context, query func() error) error {
	if err := l.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.slots.Release(1)
	return query()
}

func (l *Limiter) alone(ctx context.Context, load load) (values []store.Value, err error) {
	err = l.Do(ctx, func() error {
		values, err = load()
		return err
	})
	return values, err
}

// shared is alone, except that identical loads that have to queue become one.
func (l *Limiter) shared(ctx context.Context, area *Area, ids []rowkey.ID, load load) ([]store.Value, error) {
	if l.slots.TryAcquire(1) {
		defer l.slots.Release(1)
		return load()
	}
	var joined strings.Builder
	for _, id := range ids {
		joined.WriteString(string(id) + " ")
	}
	key := loadKey{area, joined.String()}
	for {
		l.mu.Lock()
		queued, ok := l.queued[key]
		if !ok {
			queued = &queuedLoad{done: make(chan struct{})}
			l.queued[key] = queued
		}
		l.mu.Unlock()
		if !ok {
			return l.send(ctx, key, queued, load)
		}
		select {
		case <-queued.done:
			if queued.usable {
				return queued.values, queued.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Limiter) send(ctx context.Context, key loadKey, queued *queuedLoad, load load) ([]store.Value, error) {
	defer close(queued.done)
	err := l.slots.Acquire(ctx, 1)
	l.mu.Lock()
	delete(l.queued, key)
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	defer l.slots.Release(1)
	queued.values, queued.err = load()
	queued.usable = queued.err == nil || ctx.Err() == nil
	return queued.values, queued.err
}
