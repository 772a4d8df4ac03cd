package cache

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// maxMixed bounds the rows of a query for different callers.
const maxMixed = 256

// gatherer lets callers who miss at the same time share a query, which costs the database little more
// than a single row does. A caller joins after it has its lease and before the query is sent, so the
// result is as fresh as its own would be. Nobody waits for company: a query is open only while the
// goroutines that are ready have their turn, and while it queues for the limiter.
type gatherer struct {
	// fetches counts those under way that process memory did not answer.
	fetches atomic.Int32

	mu sync.Mutex
	// open has the gathering that any load may join under "", and the others under their IDs.
	open map[string]*gathering
}

// gathering is a query that its first caller sends for all.
type gathering struct {
	ids []rowid.ID
	// places finds an ID in ids. It is nil until a second caller joins.
	places map[rowid.ID]int

	done   chan struct{}
	values []Value
	err    error
	// usable is false if the query ended for a reason that was its first caller's own.
	usable bool
}

// gathered is origin.Load through the limiter, in a query that may be another caller's.
func (t *TableCache) gathered(ctx context.Context, origin Origin, ids []rowid.ID) ([]Value, error) {
	// Without an origin of the TableCache's, each ID has its own.
	for mix := t.Origin != nil && len(ids) <= maxMixed/4; ; {
		only := ""
		if !mix {
			only = joined(ids)
		}
		g, first := t.gatherer.join(only, ids)
		if first {
			t.send(ctx, origin, only, g)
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

func inDoubt(v Value) bool { return v.Kind != Present && v.Kind != Absent }

func joined(ids []rowid.ID) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(string(id) + " ")
	}
	return text.String()
}

func (r *gatherer) join(only string, ids []rowid.ID) (g *gathering, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g = r.open[only]
	if g == nil || only == "" && len(g.ids)+len(ids) > maxMixed {
		if r.open == nil {
			r.open = map[string]*gathering{}
		}
		g = &gathering{ids: slices.Clone(ids), done: make(chan struct{})}
		r.open[only] = g
		return g, true
	}
	if g.places == nil {
		g.places = make(map[rowid.ID]int, len(g.ids))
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

func (r *gatherer) close(only string, g *gathering) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[only] == g {
		delete(r.open, only)
	}
}

func (t *TableCache) send(ctx context.Context, origin Origin, only string, g *gathering) {
	r := &t.gatherer
	defer close(g.done)
	if r.fetches.Load() > 1 {
		runtime.Gosched()
	}
	g.err = t.Limiter.Do(ctx, func() (err error) {
		r.close(only, g)
		t.Counters.Loads.Add(1)
		g.values, err = origin.Load(ctx, g.ids)
		return err
	})
	r.close(only, g) // if it never had its turn
	if g.err != nil {
		g.values = nil
	}
	g.usable = g.err == nil || ctx.Err() == nil
}

func (g *gathering) valuesOf(ids []rowid.ID) []Value {
	if g.values == nil || g.places == nil {
		return g.values
	}
	values := make([]Value, len(ids))
	for i, id := range ids {
		values[i] = g.values[g.places[id]]
	}
	return values
}
