package readpath

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// maxRefreshes bounds the entries waiting, and so one query. The rest are asked for by later hits.
	maxRefreshes = 1000
	// refreshPause collects a batch, and spaces out attempts on a row that another instance has claimed.
	refreshPause = 10 * time.Millisecond
)

// refreshes are the entries that were read near the end of their life.
type refreshes struct {
	mu      sync.Mutex
	waiting map[rowkey.ID]string // to the entry's version
	running bool
}

// Constant is an Origin that has one value for every ID.
type Constant store.Value

// Load implements Origin.
func (c Constant) Load(_ context.Context, ids []rowkey.ID, _ bool) ([]store.Value, error) {
	return slices.Repeat([]store.Value{store.Value(c)}, len(ids)), nil
}

// refreshSoon queues an entry for a batch from the Area's origin, or else refreshes it on its own.
func (a *Area) refreshSoon(b *binding, origin Origin, id rowkey.ID, entry *store.Entry) {
	r := &a.refreshes
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, queued := r.waiting[id]; queued || len(r.waiting) >= maxRefreshes {
		return
	}
	if r.waiting == nil {
		r.waiting = map[rowkey.ID]string{}
	}
	r.waiting[id] = entry.Version
	if a.Origin != nil {
		r.running = r.running || a.Source.Tasks.Go(a.refreshWaiting)
		return
	}
	if a.Sliding && entry.Kind == store.Present {
		origin = Constant(entry.Value)
	}
	alone := []store.Versioned{{ID: id, Version: entry.Version}}
	a.Source.Tasks.Go(func(ctx context.Context) {
		defer func() {
			if recover() != nil { // the origin is the user's, and no caller is there to panic
				a.Source.Logger.Error("cacheplugin: a loader panicked during a refresh", "name", a.Name)
			}
			_ = background.Sleep(ctx, refreshPause)
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.waiting, id)
		}()
		a.refresh(ctx, b, origin, alone)
	})
}

func (a *Area) refreshWaiting(ctx context.Context) {
	for r := &a.refreshes; ; {
		r.mu.Lock()
		var batch []store.Versioned
		for id, version := range r.waiting {
			batch = append(batch, store.Versioned{ID: id, Version: version})
		}
		r.waiting, r.running = nil, batch != nil
		r.mu.Unlock()
		if batch == nil {
			return
		}
		a.refresh(ctx, a.bound.Load(), a.Origin, batch)
		if background.Sleep(ctx, refreshPause) != nil {
			return
		}
	}
}

// refresh loads entries again and stores them unless they were invalidated meanwhile. After a
// failure they stay as they are, until the claim lapses or they expire.
func (a *Area) refresh(ctx context.Context, b *binding, origin Origin, entries []store.Versioned) {
	ctx, cancel := context.WithTimeout(ctx, a.Policy.leaseTime())
	defer cancel()
	began := time.Now()
	claims, _ := b.keys.Claim(ctx, entries, a.Policy.FillWait)
	var claimed []store.Versioned
	for i, ok := range claims {
		if ok {
			claimed = append(claimed, entries[i])
		}
	}
	if claimed == nil {
		return
	}
	_, _ = a.loadLeased(ctx, a.alone(origin, &a.Counters.Refreshes), claimed, make([]store.Grant, len(claimed)), began, func(fillings []store.Filling) {
		fillings = slices.DeleteFunc(fillings, func(f store.Filling) bool { return f.Value.Kind == store.Empty })
		if len(fillings) > 0 {
			_, _ = b.keys.Put(ctx, a.Policy.putOptions(), fillings)
		}
	})
}
