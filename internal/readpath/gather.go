package readpath

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// maxGathered bounds the rows that one shared query locks.
const maxGathered = 256

// gatherer lets callers who miss at the same time share a query, which costs the database little more
// than a single row does. A caller joins after it has its lease and before the query is sent, so the
// result is as fresh as its own would be. Nobody waits for company: a query is open only while the
// goroutines that are ready have their turn, and while it queues for the limiter.
type gatherer struct {
	// fetches counts those under way that process memory did not answer.
	fetches atomic.Int32

	mu   sync.Mutex
	open map[loadKind]*gathering
}

// loadKind is what loads must have in common to share a query.
type loadKind struct {
	fill bool
	// only is set where each ID has an origin of its own.
	only rowkey.ID
}

// gathering is a query that its first caller sends for all.
type gathering struct {
	ids []rowkey.ID
	// places finds an ID in ids. It is nil until a second caller joins.
	places map[rowkey.ID]int

	done   chan struct{}
	values []store.Value
	err    error
	// usable is false if the query ended for a reason that was its first caller's own.
	usable bool
}

// gathered is origin.Load through the limiter, in a query that may be another caller's.
func (a *Area) gathered(ctx context.Context, origin Origin, ids []rowkey.ID, fill bool) ([]store.Value, error) {
	kind := loadKind{fill: fill}
	if a.Origin == nil {
		kind.only = ids[0]
	}
	for failed := false; ; {
		g, first := a.gatherer.join(kind, ids)
		if first {
			a.sendGathered(ctx, origin, kind, g)
			return g.values[:min(len(g.values), len(ids))], g.err
		}
		select {
		case <-g.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if g.usable && (failed || g.err == nil || errors.Is(g.err, ErrUnsettled)) {
			return g.valuesOf(ids), g.err
		}
		failed = failed || g.usable // one broken connection must not fail many callers
	}
}

func (r *gatherer) join(kind loadKind, ids []rowkey.ID) (g *gathering, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g = r.open[kind]; g == nil || len(g.ids)+len(ids) > maxGathered && !slices.Equal(g.ids, ids) {
		if r.open == nil {
			r.open = map[loadKind]*gathering{}
		}
		g = &gathering{ids: slices.Clone(ids), done: make(chan struct{})}
		r.open[kind] = g
		return g, true
	}
	if g.places == nil {
		g.places = make(map[rowkey.ID]int, len(g.ids))
		for i, id := range g.ids {
			g.places[id] = i
		}
	}
	for _, id := range ids {
		if _, ok := g.places[id]; !ok {
			g.places[id], g.ids = len(g.ids), append(g.ids, id)
		}
	}
	return g, false
}

func (r *gatherer) close(kind loadKind, g *gathering) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[kind] == g {
		delete(r.open, kind)
	}
}

func (a *Area) sendGathered(ctx context.Context, origin Origin, kind loadKind, g *gathering) {
	r := &a.gatherer
	defer close(g.done)
	if r.fetches.Load() > 1 {
		runtime.Gosched()
	}
	g.err = a.Limiter.Do(ctx, func() (err error) {
		r.close(kind, g)
		a.Counters.Loads.Add(1)
		g.values, err = origin.Load(ctx, g.ids, kind.fill)
		return err
	})
	r.close(kind, g) // if it never had its turn
	g.usable = g.err == nil || ctx.Err() == nil
}

func (g *gathering) valuesOf(ids []rowkey.ID) []store.Value {
	if g.values == nil {
		return nil
	}
	values := make([]store.Value, len(ids))
	for i, id := range ids {
		values[i] = g.values[g.places[id]]
	}
	return values
}
