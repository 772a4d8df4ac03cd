package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/background"
)

// A writer that cannot reach Redis raises the epoch and the bypass in the state table, and waits one lease.
// By then every instance has seen the row or lost its trust, and the writer goes on without Redis. It keeps
// the bypass raised until the fate of its write is known.

// ErrUnavailable is why a strict Database refuses a write.
var ErrUnavailable = errors.New("cacheplugin: Redis cannot take the invalidation")

const (
	// bypassTime is how far ahead a bypass is set, and so how soon hits return after an outage.
	bypassTime = 5 * Lease / 2
	// reliableTime is less, to allow for the database's clock running at another rate.
	reliableTime = bypassTime - Lease/10
	// idleTime is how long after its last write an instance without Redis lets the others use it again.
	idleTime   = 10 * Lease
	retryPause = 20 * time.Millisecond
)

// bypass is the time in which this pool may write without announcing.
type bypass struct {
	// raising is held by whoever is writing the row.
	raising chan struct{}
	// owing belongs to endBypass, and is set while the cache has yet to be voided.
	owing bool

	mu struct {
		sync.Mutex
		// era counts the times that the bypass was raised.
		era uint64
		// It is in force between from and until. New writes may use it only before admitUntil, or they
		// would keep it raised for each other once Redis is back.
		from, until, admitUntil time.Time
		lastWrite               time.Time
		// writes counts those that have joined and not ended.
		writes int
	}
}

func (b *bypass) admits() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Now().Before(b.mu.admitUntil)
}

// join reports whether a write is covered by the bypass. If so, it returns once that is in force.
func (b *bypass) join(ctx context.Context, w *Write) (bool, error) {
	for {
		b.mu.Lock()
		now := time.Now()
		covered := now.Before(b.mu.admitUntil) || w.bypassEra == b.mu.era && now.Before(b.mu.until)
		if covered {
			if w.bypassEra == 0 {
				b.mu.writes++
			}
			w.bypassEra, b.mu.lastWrite = b.mu.era, now
		}
		wait := b.mu.from.Sub(now)
		b.mu.Unlock()
		if !covered || wait <= 0 {
			return covered, nil
		}
		if err := background.Sleep(ctx, wait); err != nil {
			return false, err
		}
	}
}

func (b *bypass) leave(w *Write) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.bypassEra != 0 {
		w.bypassEra = 0
		b.mu.writes--
	}
}

// insist repeats a call to Redis for a lease, and then raises the bypass. It returns nil once either has
// succeeded.
func (d *Database) insist(ctx context.Context, call func(context.Context) error) error {
	deadline := time.Now().Add(Lease)
	for tries := 1; ; tries++ {
		err := call(ctx)
		if err == nil || d.bypass.admits() {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// There are always two tries, since the first may have timed out while this process was paused.
		if tries > 1 && time.Until(deadline) < retryPause || errors.Is(err, redis.ErrClosed) {
			if d.Strict {
				return fmt.Errorf("%w: %w", ErrUnavailable, err)
			}
			return d.raiseBypass(ctx, err)
		}
		if err := background.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

// raiseBypass fails only if the context ends or the database does not take the row.
func (d *Database) raiseBypass(ctx context.Context, cause error) error {
	b := &d.bypass
	select {
	case b.raising <- struct{}{}:
		defer func() { <-b.raising }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.admits() {
		return nil
	}
	d.Logger.Warn("cacheplugin: cannot invalidate, so writing without the cache", "database", d.Name, "cause", cause)
	began := time.Now()
	from := began
	if d.StateTable != nil {
		if err := d.StateTable.Bypass(ctx, bypassTime, true); err != nil {
			return err
		}
		from = time.Now().Add(Lease)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mu.era++
	b.mu.from, b.mu.lastWrite = from, began
	b.mu.until = began.Add(reliableTime)
	b.mu.admitUntil = b.mu.until
	return nil
}

// extendBypass keeps the bypass raised while a write depends on it. It does so too while Redis is failing
// and writes go on, so that they stall only once.
func (d *Database) extendBypass(ctx context.Context) {
	d.checks.Lock()
	failing := d.checks.redisErr != nil
	d.checks.Unlock()
	b, began := &d.bypass, time.Now()
	b.mu.Lock()
	left, inUse := b.mu.until.Sub(began), b.mu.writes > 0
	admitting := failing && (inUse || began.Sub(b.mu.lastWrite) < idleTime)
	b.mu.Unlock()
	if !admitting && !inUse || left <= 0 || left > reliableTime-Lease/2 {
		return
	}
	if d.StateTable != nil && d.StateTable.Bypass(ctx, bypassTime, false) != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// If the old bypass may have lapsed first, others may have filled entries under the same epoch.
	if until := began.Add(reliableTime); time.Now().Before(b.mu.until) && until.After(b.mu.until) {
		b.mu.until = until
		if admitting {
			b.mu.admitUntil = until
		}
	}
}

// endBypass is for an instance without a state table that has found Redis working. Nothing keeps readers
// off the cache, so writes must be announced again at once, and those that were not are made up for.
func (d *Database) endBypass(ctx context.Context) error {
	b := &d.bypass
	b.mu.Lock()
	b.owing = b.owing || !b.mu.until.IsZero()
	b.mu.until, b.mu.admitUntil = time.Time{}, time.Time{}
	b.mu.Unlock()
	if !b.owing {
		return nil
	}
	err := d.evict(ctx, []Tag{{Scope: Everything}})
	b.owing = err != nil
	return err
}
