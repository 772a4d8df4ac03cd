package readpath

import (
	"context"
	"math/rand/v2"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// maxAudits bounds the checks under way for a table. Samples beyond it are dropped.
	maxAudits = 16
	// auditGrace is how long a wrong entry must stay to be a mismatch. It allows for the lease that
	// the contract grants after a failover, and for the daemon's lag.
	auditGrace = 2 * store.Lease
)

// sample has a share of the hits checked in the background.
func (a *Area) sample(id rowkey.ID, entry *store.Entry) {
	if a.Origin == nil || rand.Float64() >= a.Policy.AuditRate {
		return
	}
	ids, entries := []rowkey.ID{id}, []store.Entry{*entry}
	a.audit(func(ctx context.Context) {
		if suspects, _ := a.suspects(ctx, ids, entries); suspects != nil { // a failed check proves nothing
			_, _ = a.Confirm(ctx, suspects)
		}
	})
}

func (a *Area) audit(check func(context.Context)) {
	if a.audits.Add(1) > maxAudits {
		a.audits.Add(-1)
		return
	}
	a.Source.Tasks.Go(func(ctx context.Context) {
		defer a.audits.Add(-1)
		check(ctx)
	})
}

// Disputed takes entries from which an answer was made that the database did not share. If even one
// of them goes, a writer explains that. Otherwise they are evicted, and count as one mismatch.
func (a *Area) Disputed(entries []store.Versioned) {
	a.audit(func(ctx context.Context) {
		if wrong, _ := a.surviving(ctx, entries); len(wrong) == len(entries) {
			_ = a.evict(ctx, wrong, 1) // or the next dispute does
		}
	})
}

// Suspects compares the cached entries among ids with the origin. It returns how many there were, and
// those that differ, which may only have raced with a writer: see Confirm.
func (a *Area) Suspects(ctx context.Context, ids []rowkey.ID) (cached int, suspects []store.Versioned, err error) {
	all := make([]store.Entry, len(ids))
	if !a.Peek(ctx, ids, all) {
		return 0, nil, ErrUntrusted
	}
	var found []rowkey.ID
	var entries []store.Entry
	for i, entry := range all {
		if entry.Kind == store.Present || entry.Kind == store.Absent {
			found, entries = append(found, ids[i]), append(entries, entry)
		}
	}
	if found != nil {
		suspects, err = a.suspects(ctx, found, entries)
	}
	return len(found), suspects, err
}

// suspects needs no lock: a write that it can see has already removed the entry, as Confirm will find.
func (a *Area) suspects(ctx context.Context, ids []rowkey.ID, entries []store.Entry) (suspects []store.Versioned, err error) {
	values, err := a.Limiter.load(ctx, a.Origin, ids, false)
	if err != nil {
		return nil, err
	}
	a.Counters.Audits.Add(uint64(len(ids)))
	same := func(a, b store.Value) bool { return a == b }
	if origin, ok := a.Origin.(interface{ Same(a, b store.Value) bool }); ok {
		same = origin.Same // its values hold more than the row
	}
	for i, value := range values {
		if !same(value, entries[i].Value) && value.Kind != store.Opaque {
			suspects = append(suspects, store.Versioned{ID: ids[i], Version: entries[i].Version})
		}
	}
	return suspects, nil
}

// Confirm waits for invalidations that are on their way. Suspects that are still cached then are
// mismatches: it counts, logs and evicts them, and returns their IDs.
func (a *Area) Confirm(ctx context.Context, suspects []store.Versioned) ([]rowkey.ID, error) {
	wrong, err := a.surviving(ctx, suspects)
	if wrong == nil {
		return nil, err
	}
	return wrong, a.evict(ctx, wrong, len(wrong))
}

func (a *Area) surviving(ctx context.Context, suspects []store.Versioned) ([]rowkey.ID, error) {
	if err := background.Sleep(ctx, auditGrace); err != nil {
		return nil, err
	}
	ids, entries := make([]rowkey.ID, len(suspects)), make([]store.Entry, len(suspects))
	for i, suspect := range suspects {
		ids[i] = suspect.ID
	}
	if !a.Peek(ctx, ids, entries) {
		return nil, ErrUntrusted
	}
	var wrong []rowkey.ID
	for i, suspect := range suspects {
		if entries[i].Version == suspect.Version {
			wrong = append(wrong, suspect.ID)
		}
	}
	return wrong, nil
}

func (a *Area) evict(ctx context.Context, wrong []rowkey.ID, mismatches int) error {
	a.Counters.Mismatches.Add(uint64(mismatches))
	// Not even the keys are logged: a key is a row's value too.
	a.Source.Logger.Error("cacheplugin: cached rows differ from the database and were evicted", "table", a.Name,
		"mismatches", mismatches, "evicted", len(wrong))
	receipt, err := a.Source.Trust.State().Space.Invalidate(ctx, store.Invalidation{Changes: []store.Change{{Table: a.Name, IDs: wrong}}})
	a.Source.Store.Tell(ctx, receipt.Holders)
	return err
}
