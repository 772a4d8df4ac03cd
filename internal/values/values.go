// Package values is read-through caching of whatever a caller's function loads.
//
// A value is a slot like a row's, in a table of its own name. To depend on a row, it records the token
// of that row's entry, read before the loader runs. Every invalidation of the row ends that token, so
// a value whose tokens are all current has seen every write to its rows. A table is depended on
// through its version slot in the same way.
package values

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

const (
	// maxKey is the length above which a key is stored by its hash.
	maxKey = 200
	// attempts bounds how often a Get finds a value whose dependencies have moved on.
	attempts = 3
)

// Dependency is a row, or with no Key a whole table.
type Dependency struct {
	Table string
	Key   []any
}

// Loader returns a value's bytes, or false if there is no such value.
type Loader func(context.Context) (data string, present bool, err error)

// Mistake is an error in how values are used, which no fallback should hide.
type Mistake struct{ Cause error }

func (m Mistake) Error() string { return "cacheplugin: " + m.Cause.Error() }
func (m Mistake) Unwrap() error { return m.Cause }

// Set is the values of one name.
type Set struct {
	pool     *engine.Pool
	options  readpath.Options
	areas    sync.Map // depth to *readpath.Area
	versions sync.Map // table name to *readpath.Area
}

// New returns the values called name. Entries written under another description of their type are misses.
func New(pool *engine.Pool, name, description string, policy readpath.Policy, sliding bool) *Set {
	name, policy.Bloom = namePrefix+name, false
	return &Set{pool: pool, options: readpath.Options{
		Source: pool.Source, Name: name, Shape: xxh3.HashString(name + " " + description), Policy: policy, Sliding: sliding,
		Counters: pool.Engine.Stats.Table(name), Local: pool.Engine.Local,
	}}
}

// depthKey holds the number of loaders that a context is inside of.
type depthKey struct{}

// area returns the Area for calls at a depth. Each has a limiter of its own, or a loader that gets
// other values or rows could wait for a place that it holds.
func (s *Set) area(depth int) *readpath.Area {
	area, ok := s.areas.Load(depth)
	if !ok {
		options := s.options
		options.Limiter = readpath.NewLimiter(options.Policy.MaxLoads)
		area, _ = s.areas.LoadOrStore(depth, readpath.NewArea(options))
	}
	return area.(*readpath.Area)
}

func identify(key string) rowkey.ID {
	if len(key) > maxKey {
		return rowkey.ID(fmt.Sprintf("#%x", sha256.Sum256([]byte(key))))
	}
	return rowkey.ID(url.QueryEscape(key))
}

// origin loads one value, and puts in front of it the tokens that were current before the load.
type origin struct {
	load   Loader
	tokens string
	depth  int
}

// standIn is the error of a load that read a last-known or fallback answer. Its value will do for
// the caller, but being an error keeps it out of the cache.
type standIn struct {
	value  store.Value
	source stats.Source
}

func (s *standIn) Error() string { return "a value was made of a " + s.source.String() + " answer" }

func (o *origin) Load(ctx context.Context, _ []rowkey.ID, _ bool) ([]store.Value, error) {
	var degraded atomic.Pointer[stats.Source]
	ctx = engine.WithControls(ctx, func(c *engine.Controls) {
		c.Fallback = reflect.Value{} // the caller's stands in for the value, not for its parts
		c.AddObserver(func(read stats.Outcome) {
			if read.Source == stats.LastKnown || read.Source == stats.Fallback {
				degraded.Store(new(read.Source))
			}
		})
	})
	data, present, err := o.load(context.WithValue(ctx, depthKey{}, o.depth+1))
	value := store.Value{Kind: store.Absent, Data: data}
	if present {
		value.Kind = store.Present
	}
	if from := degraded.Load(); from != nil && err == nil {
		err = &standIn{value, *from}
	}
	value.Data = o.tokens + data
	return []store.Value{value}, err
}

// Get returns a value and how it was come by.
func (s *Set) Get(ctx context.Context, key string, load Loader, dependencies []Dependency) (store.Value, stats.Outcome, error) {
	value, outcome, err := s.get(ctx, key, load, dependencies)
	if made, ok := errors.AsType[*standIn](err); ok {
		return made.value, stats.Outcome{Table: outcome.Table, Source: made.source}, nil
	}
	return value, outcome, err
}

func (s *Set) get(ctx context.Context, key string, load Loader, dependencies []Dependency) (store.Value, stats.Outcome, error) {
	depth, _ := ctx.Value(depthKey{}).(int)
	area := s.area(depth)
	outcome := stats.Outcome{Table: area.Name, Source: stats.Database, Reason: stats.RowBusy}
	ids := []rowkey.ID{identify(key)}
	switch e := s.pool.Engine; {
	case engine.ControlsOf(ctx).Skip:
		outcome.Reason = stats.Skipped
	case e.Closed():
		outcome.Reason = stats.Closed
	case e.Shadow:
		outcome.Reason = stats.Shadow
	}
	for attempt := 0; attempt < attempts && outcome.Reason == stats.RowBusy; attempt++ {
		entries := make([]store.Entry, 1)
		var answer readpath.Answer
		tokens, err := s.tokens(ctx, dependencies)
		if err == nil {
			answer, err = area.Fetch(ctx, &origin{load, tokens, depth}, ids, entries)
		}
		value := entries[0].Value
		lost, isUntracked := errors.AsType[untracked](err)
		switch {
		case errors.Is(err, store.ErrSchemaChanged):
			_, _ = s.pool.Source.Schema(ctx) // if this fails, so does the next attempt
		case isUntracked:
			attempt, outcome.Reason = attempts, lost.reason
		case err == nil && value.Kind == store.Opaque:
			outcome.Reason = stats.UncachedRow
		case err != nil:
			return store.Value{}, stats.Outcome{Table: area.Name, Source: stats.Database}, err
		case answer.Source <= stats.Redis && !strings.HasPrefix(value.Data, tokens):
			area.Discard(ctx, ids[0], entries[0])
		case answer.Source == stats.LastKnown && !strings.HasPrefix(value.Data, tokens):
			attempt = attempts // it may be from before a write
		default:
			value.Data = value.Data[len(tokens):]
			return value, stats.Outcome{Table: area.Name, Source: answer.Source, Reason: answer.Reason}, nil
		}
	}
	area.Counters.Misses.Add(1)
	area.Counters.Loads.Add(1)
	var value store.Value
	err := area.Limiter.Do(ctx, func() error {
		loaded, err := (&origin{load: load, depth: depth}).Load(ctx, ids, false)
		value = loaded[0]
		return err
	})
	return value, outcome, err
}

// untracked says why a dependency has no token just now, so that a value cannot be cached.
type untracked struct{ reason stats.Reason }

func (u untracked) Error() string { return "a dependency cannot be tracked: " + u.reason.String() }

// tokens returns a fixed-length digest of the dependencies' current tokens.
func (s *Set) tokens(ctx context.Context, dependencies []Dependency) (string, error) {
	var all []byte
	for _, dependency := range dependencies {
		token, err := s.token(ctx, dependency)
		if err != nil {
			return "", err
		}
		all = append(all, token...)
	}
	digest := xxh3.Hash128(all).Bytes()
	return string(digest[:]), nil
}

func (s *Set) token(ctx context.Context, dependency Dependency) (string, error) {
	_, table, err := s.pool.Source.Table(ctx, dependency.Table)
	switch {
	case errors.Is(err, source.ErrNoTable):
		return "", Mistake{err}
	case err != nil:
		return "", untracked{stats.DatabaseError}
	case table.View:
		return "", Mistake{fmt.Errorf("%q is a view: depend on the tables under it", table.Name)}
	case s.pool.Source.Tainted(): // a fill could cache an uncommitted row
		return "", untracked{stats.SessionChanged}
	case dependency.Key == nil:
		return tokenOf(ctx, s.version(table.Name), store.VersionID)
	}
	id, verdict, err := engine.Identify(table, dependency.Key)
	switch {
	case err != nil:
		return "", Mistake{err}
	case verdict != rowkey.Exact: // the table's version cannot stand in, since no lock guards it
		return "", untracked{stats.InexactKey}
	}
	rows, err := s.pool.Reader.Rows(ctx, table.Name)
	if err != nil {
		return "", untracked{stats.UnsupportedTable}
	}
	return tokenOf(ctx, rows.Area, id)
}

func tokenOf(ctx context.Context, area *readpath.Area, id rowkey.ID) (string, error) {
	entries := make([]store.Entry, 1)
	answer, err := area.Fetch(ctx, area.Origin, []rowkey.ID{id}, entries)
	switch {
	case errors.Is(err, store.ErrSchemaChanged):
		return "", err
	case err != nil || entries[0].Version == "":
		return "", untracked{cmp.Or(answer.Reason, stats.UncachedRow)}
	}
	return entries[0].Token(), nil
}

// version returns the Area of a table's version slot. It is never held locally, or every write to
// the table would wait for its holders.
func (s *Set) version(table string) *readpath.Area {
	area, ok := s.versions.Load(table)
	if !ok {
		policy := s.pool.Engine.Defaults
		policy.Bloom, policy.AuditRate, policy.KeepLastKnown, policy.StaleWhileRefresh = false, 0, 0, 0
		area, _ = s.versions.LoadOrStore(table, readpath.NewArea(readpath.Options{
			Source: s.pool.Source, Name: table, Origin: readpath.Constant{Kind: store.Present}, Policy: policy,
			Counters: stats.NewCounters(), Limiter: readpath.NewLimiter(policy.MaxLoads),
		}))
	}
	return area.(*readpath.Area)
}

// Invalidate drops values from every instance.
func (s *Set) Invalidate(ctx context.Context, keys []string) error {
	var set invalidation.Set
	for _, key := range keys {
		set.Changed(s.options.Name, identify(key))
	}
	return s.pool.Invalidator.Invalidate(ctx, &set)
}
