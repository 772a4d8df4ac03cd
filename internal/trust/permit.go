package trust

import (
	"context"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// bypassTime is how far ahead a bypass is set, and so how soon hits return after an outage.
	bypassTime = 5 * store.Lease / 2
	// permitTime is less, to allow for the database's clock running at another rate.
	permitTime = bypassTime - store.Lease/10
	// idleTime is how long after its last write an instance without Redis lets the others use it again.
	idleTime = 10 * store.Lease
)

// permit is the time in which this instance may write without invalidating: from one lease after it
// raised the bypass until that bypass ends.
type permit struct {
	// raising is held by whoever is writing the row.
	raising chan struct{}
	// owing belongs to endPermit, and is set while the cache has yet to be retired.
	owing bool

	mu          sync.Mutex
	from, until time.Time
	lastWrite   time.Time
}

// AwaitPermit reports whether this instance has suspended the cache. If so, it returns once the
// caller, who must hold its row locks, may commit without invalidating.
func (m *Monitor) AwaitPermit(ctx context.Context) (bool, error) {
	for p := &m.permit; ; {
		p.mu.Lock()
		now := time.Now()
		wait, suspended := p.from.Sub(now), now.Before(p.until)
		if suspended {
			p.lastWrite = now
		}
		p.mu.Unlock()
		if !suspended || wait <= 0 {
			return suspended, nil
		}
		if err := background.Sleep(ctx, wait); err != nil {
			return false, err
		}
	}
}

// Suspend takes every instance off the cache, and returns once the caller may commit without
// invalidating. It fails only if the context ends or the database does not take the row.
func (m *Monitor) Suspend(ctx context.Context, cause error) error {
	for {
		if suspended, err := m.AwaitPermit(ctx); suspended || err != nil {
			return err
		}
		if err := m.raise(ctx, cause); err != nil {
			return err
		}
	}
}

func (m *Monitor) raise(ctx context.Context, cause error) error {
	p := &m.permit
	select {
	case p.raising <- struct{}{}:
		defer func() { <-p.raising }()
	case <-ctx.Done():
		return ctx.Err()
	}
	began := time.Now()
	p.mu.Lock()
	raised := began.Before(p.until)
	p.mu.Unlock()
	if raised {
		return nil
	}
	m.logger.Warn("cacheplugin: cannot invalidate, so writing without the cache", "database", m.database, "cause", cause)
	from := began
	if m.witness != nil {
		if err := m.witness.bypass(ctx, true); err != nil {
			return err
		}
		from = time.Now().Add(store.Lease)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.from, p.until, p.lastWrite = from, began.Add(permitTime), began
	return nil
}

// extendPermit keeps the bypass up while Redis is failing and writes go on, so that they stall once.
func (m *Monitor) extendPermit(ctx context.Context) {
	m.mu.Lock()
	failing := m.mu.redisErr != nil
	m.mu.Unlock()
	p, began := &m.permit, time.Now()
	p.mu.Lock()
	left, idle := p.until.Sub(began), began.Sub(p.lastWrite)
	p.mu.Unlock()
	if !failing || left <= 0 || left > permitTime-store.Lease/2 || idle > idleTime {
		return
	}
	if m.witness != nil && m.witness.bypass(ctx, false) != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// If the old bypass may have lapsed first, others may have filled entries under the same epoch.
	if time.Now().Before(p.until) && began.Add(permitTime).After(p.until) {
		p.until = began.Add(permitTime)
	}
}

// endPermit is for an instance without a witness that has found Redis working. Nothing keeps readers
// off the cache, so writes must be invalidated again at once, and those that were not are made up for.
func (m *Monitor) endPermit(ctx context.Context) error {
	p := &m.permit
	p.mu.Lock()
	p.owing = p.owing || !p.until.IsZero()
	p.until = time.Time{}
	p.mu.Unlock()
	if !p.owing {
		return nil
	}
	receipt, err := m.State().Space.Invalidate(ctx, store.Invalidation{Changes: []store.Change{{Scope: store.Everything}}})
	m.store.Tell(ctx, receipt.Holders)
	p.owing = err != nil
	return err
}
