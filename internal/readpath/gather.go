package readpath

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// maxMixed bounds the rows that a query for different callers locks.
const maxMixed = 256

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
	// only names the IDs of a load that mixes with no others.
	only string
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
	// Without an origin of the Area's, each ID has its own.
	for mix := a.Origin != nil && len(ids) <= maxMixed/4; ; {
		kind := loadKind{fill: fill}
		if !mix {
			kind.only = joined(ids)
		}
		g, first := a.gatherer.join(kind, ids)
		if first {
			a.send(ctx, origin, kind, g)
		} else {
			select {
			case <-g.done:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		if !g.usable && !first {
			continue
		}
		// Whatever is short of a row or an absence may be due to another caller's ID.
		values := g.valuesOf(ids)
		if values != nil && !slices.ContainsFunc(values, inDoubt) {
			return values, nil
		} else if len(g.ids) == len(ids) || !g.usable {
			return values, g.err
		}
		mix = false
	}
}

func inDoubt(v store.Value) bool { return v.Kind != store.Present && v.Kind != store.Absent }

func joined(ids []rowkey.ID) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(string(id) + " ")
	}
	return text.String()
}

func (r *gatherer) join(kind loadKind, ids []rowkey.ID) (g *gathering, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g = r.open[kind]; g == nil || kind.only == "" && len(g.ids)+len(ids) > maxMixed {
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

func (a *Area) send(ctx context.Context, origin Origin, kind loadKind, g *gathering) {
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
	if g.err != nil && !errors.Is(g.err, ErrUnsettled) {
		g.values = nil
	}
	g.usable = g.err == nil || ctx.Err() == nil
}

func (g *gathering) valuesOf(ids []rowkey.ID) []store.Value {
	if g.values == nil || g.places == nil {
		return g.values
	}
	values := make([]store.Value, len(ids))
	for i, id := range ids {
		values[i] = g.values[g.places[id]]
	}
	return values
}
