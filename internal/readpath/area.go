// Package readpath finds values by ID: in process memory, then in Redis, then at their origin under
// a fill lease. It knows nothing of SQL.
package readpath

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/local"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/trust"
)

// ErrUnsettled is an Origin's word that a value may be about to change, and so cannot be stored.
var ErrUnsettled = errors.New("the row is locked")

// Origin is where values come from.
type Origin interface {
	// Load returns a value for each ID. With fill set they will be stored, so it must fail with
	// ErrUnsettled rather than return one that a writer has invalidated but not yet committed. With
	// that error it may still return the values, those in doubt left Empty.
	Load(ctx context.Context, ids []rowkey.ID, fill bool) ([]store.Value, error)
}

// Options describes an Area.
type Options struct {
	Source *source.Source
	// Name is the table's, and Shape is a hash of all that decides how its values are encoded.
	Name  string
	Shape uint64
	// Origin serves background work. If it is nil, each entry is refreshed from the origin of the
	// Fetch that found it, and none is audited.
	Origin Origin
	// Sliding makes a hit renew its entry's TTL instead of having it loaded again.
	Sliding  bool
	Policy   Policy
	Counters *stats.Counters
	Limiter  *Limiter
	Local    *local.Tier // may be nil
}

// Area is one table's slots, as one pool reads them.
type Area struct {
	Options
	bound     atomic.Pointer[binding]
	flights   flights
	gatherer  gatherer
	stores    stores
	refreshes refreshes
	// misses counts the fetches in a row that found nothing.
	misses atomic.Int32
	audits atomic.Int32
}

// binding is an Area's place in Redis under one epoch.
type binding struct {
	keys  *store.Table
	epoch uint64
	stamp store.Stamp
	local *local.Table // may be nil
}

// NewArea returns the Area that options describes.
func NewArea(options Options) *Area {
	// An entry kept past its TTL must not reach a reader that has not opted in.
	options.Shape += uint64(options.Policy.StaleWhileRefresh)
	if options.Policy.DisableLocal {
		options.Local = nil
	}
	return &Area{Options: options, flights: flights{byRow: map[rowkey.ID]seat{}}}
}

func (a *Area) bind(state *trust.State) *binding {
	b := a.bound.Load()
	if b == nil || b.epoch != state.Epoch || b.keys.Namespace() != state.Space {
		b = &binding{keys: state.Space.Table(a.Name), epoch: state.Epoch, stamp: store.NewStamp(state.Epoch, a.Shape)}
		if a.Local != nil {
			b.local = a.Local.Table(b.keys)
		}
		a.bound.Store(b)
	}
	return b
}

// trusted returns the binding to use for work that starts now, or nil if Redis is not to be believed.
func (a *Area) trusted(now time.Time) *binding {
	if state := a.Source.Trust.State(); state.Trusted(now) {
		return a.bind(state)
	}
	return nil
}

// Answer says how a Fetch went.
type Answer struct {
	Source stats.Source
	// Reason says why something that was loaded was not stored.
	Reason stats.Reason
	// Missed are the IDs that were loaded.
	Missed []string
}

// Fetch sets entries[i], which must be zero, to the value of ids[i]. The IDs must be distinct. An
// entry has a Version if it was found in the cache or loaded under a lease. Errors are the origin's, the context's or
// store.ErrSchemaChanged; never Redis's.
func (a *Area) Fetch(ctx context.Context, origin Origin, ids []rowkey.ID, entries []store.Entry) (Answer, error) {
	f := fetch{Area: a, ctx: ctx, origin: origin, ids: ids, entries: entries, now: time.Now()}
	if f.binding = a.trusted(f.now); f.binding != nil && f.fromMemory(f.now) {
		return Answer{Source: stats.Local}, nil
	}
	f.answer.Source = stats.Redis
	err := f.run()
	return f.answer, err
}

// used does what a hit sets off in the background.
func (a *Area) used(b *binding, origin Origin, id rowkey.ID, entry *store.Entry, now time.Time) {
	if now.UnixMilli() >= entry.RefreshAt {
		a.refreshSoon(b, origin, id, entry)
	}
	if a.Policy.AuditRate > 0 {
		a.sample(id, entry)
	}
}

// Peek is Fetch without loading or counting. It returns false if the cache cannot be read.
func (a *Area) Peek(ctx context.Context, ids []rowkey.ID, entries []store.Entry) bool {
	b := a.trusted(time.Now())
	return b != nil && b.keys.Read(ctx, b.stamp, ids, entries) == nil
}

// Discard removes an entry that Fetch has found and the caller has no use for.
func (a *Area) Discard(ctx context.Context, id rowkey.ID, entry store.Entry) {
	b := a.bind(a.Source.Trust.State())
	if a.Local != nil {
		a.Local.Revoke(store.Revocation{Namespace: b.keys.Namespace().Identity(), Table: a.Name, IDs: []rowkey.ID{id}})
	}
	// If this fails, the next read finds the entry and discards it again.
	_, _ = b.keys.Put(ctx, store.PutOptions{}, []store.Filling{{Versioned: store.Versioned{ID: id, Version: entry.Version}}})
}

// Keys returns the table's keys in Redis, or nil if Redis is not to be used.
func (a *Area) Keys() *store.Table {
	if b := a.trusted(time.Now()); b != nil {
		return b.keys
	}
	return nil
}

func (a *Area) acquireOptions(b *binding) store.AcquireOptions {
	options := store.AcquireOptions{Stamp: b.stamp, Epoch: b.epoch, Schema: a.Source.LastSchema().Version, LeaseTime: a.Policy.leaseTime()}
	if a.Policy.Bloom {
		options.FilterAge = a.Policy.TTL
	}
	return options
}
