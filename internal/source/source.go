// Package source is one connection pool's view of its database: the catalog, the session's settings,
// the namespace in Redis and whether that can be trusted.
package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/statement"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/trust"
)

const (
	// reloadInterval bounds how long DDL that neither an instance nor the daemon saw goes unnoticed.
	reloadInterval = 30 * time.Second
	loadTimeout    = 30 * time.Second
	// maxMissing bounds the unknown names that may each cause a reload within one interval.
	maxMissing = 64
)

// ErrNoTable says that the account sees no table of that name.
var ErrNoTable = errors.New("no such table")

// Options configures a Source.
type Options struct {
	Store *store.Store
	// DisableWitness goes without the table of package trust.
	DisableWitness bool
	Logger         *slog.Logger
}

// Source is a database as one pool sees it.
type Source struct {
	// DB is the application's pool.
	DB     *sql.DB
	Store  *store.Store
	Trust  *trust.Monitor
	Logger *slog.Logger
	// Tasks ends with the Source. Whatever works on it in the background belongs here.
	Tasks *background.Group

	side   *side
	schema atomic.Pointer[Schema]
	// outdated counts the signs that the schema has changed.
	outdated atomic.Uint64
	// suspect asks for an early reload in the background.
	suspect atomic.Bool
	loading chan struct{}
	tainted atomic.Bool

	mu      sync.Mutex
	missing map[statement.Name]bool
}

// Schema is a catalog and the settings that were in force with it. A reload that finds no change
// keeps the Catalog pointer, so whatever is derived from either can be cached by that.
type Schema struct {
	*catalog.Catalog
	Settings Settings
	Version  store.SchemaVersion

	era      era
	outdated uint64
	loaded   time.Time
}

// era changes when DDL may have happened without a new Version: while Redis was away.
type era struct {
	space    *store.Namespace
	epoch    uint64
	bypassed bool
}

func eraOf(state *trust.State) era { return era{state.Space, state.Epoch, state.Bypassed} }

// Open reads the database's catalog and starts watching it and Redis.
func Open(ctx context.Context, db *sql.DB, options Options) (*Source, error) {
	side, err := openSide(db)
	if err != nil {
		return nil, err
	}
	s := &Source{DB: db, Store: options.Store, Logger: options.Logger, Tasks: background.New(),
		side: side, loading: make(chan struct{}, 1), missing: map[statement.Name]bool{}}
	if err := s.start(ctx, options); err != nil {
		_ = s.Close() // the first error is the cause
		return nil, err
	}
	s.Tasks.Every(time.Second, s.reloadIfDue)
	return s, nil
}

func (s *Source) start(ctx context.Context, options Options) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	// This first look refuses an unsupported server before anything is created in it.
	first, err := s.describe(ctx)
	if err != nil {
		return err
	}
	var witness *trust.Witness
	if !options.DisableWitness {
		witness = &trust.Witness{With: s.WithSidePool, Database: first.Database, Prefix: s.Store.Prefix(), ReadOnly: first.Settings.ReadOnly}
	}
	if s.Trust, err = trust.Start(ctx, s.Store, first.Database, witness, s.Logger); err != nil {
		return err
	}
	s.schema.Store(first)
	_, err = s.Schema(ctx)
	return err
}

// WithSidePool lends a few connections that are configured like the application's but not counted
// among them. The cache's own work needs them while the application holds all of its own.
func (s *Source) WithSidePool(use func(*sql.DB) error) error { return s.side.with(use) }

// Taint records that some connection of the pool is no longer as it was opened. There is no telling
// which, or for how long, so from now on no read is cached and no write is wrapped.
func (s *Source) Taint() {
	if !s.tainted.Swap(true) {
		s.Logger.Warn("cacheplugin: USE, SET, BEGIN, LOCK TABLES or a temporary table has changed a connection, "+
			"so this pool's reads are no longer cached", "database", s.LastSchema().Database)
	}
}

// Tainted reports whether the pool's connections cannot be relied on to read or commit as usual.
func (s *Source) Tainted() bool { return s.tainted.Load() || s.LastSchema().Settings.Odd != "" }

// Close ends the background work. Writers can still use the Source.
func (s *Source) Close() error {
	s.Tasks.Close()
	if s.Trust != nil {
		s.Trust.Close()
	}
	return s.side.close()
}

// Schema returns the schema, reloading it first if it may be out of date. With an error it returns
// the last one known.
func (s *Source) Schema(ctx context.Context) (*Schema, error) {
	if schema := s.schema.Load(); s.current(schema) {
		return schema, nil
	}
	return s.reload(ctx, s.current)
}

// Recovering reports whether the schema awaits a reload only because Redis has been away, and then
// starts that in the background. Until it is done, the schema may lack DDL of which Redis knows
// nothing either, so a caller that does not wait for it must not use the cache.
func (s *Source) Recovering() bool {
	if schema := s.schema.Load(); s.current(schema) || schema.outdated != s.outdated.Load() {
		return false
	}
	select {
	case s.loading <- struct{}{}:
		// A failure is tried again by the next caller.
		if s.current(s.schema.Load()) || !s.Tasks.Go(func(ctx context.Context) { _ = s.load(ctx) }) {
			<-s.loading
			return false
		}
	default:
	}
	return true
}

// LastSchema returns the schema as last loaded.
func (s *Source) LastSchema() *Schema { return s.schema.Load() }

// current lets a new era wait until the cache is in use again, so that an outage costs no reloads.
func (s *Source) current(schema *Schema) bool {
	state := s.Trust.State()
	return schema.outdated == s.outdated.Load() && (schema.era == eraOf(state) || state.Doubt != nil)
}

// Outdate makes the next call of Schema reload, unless that has happened since schema was returned.
func (s *Source) Outdate(schema *Schema) {
	if s.schema.Load() == schema {
		s.outdated.CompareAndSwap(schema.outdated, schema.outdated+1)
	}
}

// SchemaChanged makes the next call of Schema reload, even if a reload is under way.
func (s *Source) SchemaChanged() { s.outdated.Add(1) }

// Suspect has the schema reloaded within a second, without making anybody wait for it.
func (s *Source) Suspect() { s.suspect.Store(true) }

// SchemaWith is Schema for a caller that did not find a name. The table or function may be newer
// than the catalog, so each name is worth one reload.
func (s *Source) SchemaWith(ctx context.Context, name statement.Name) (*Schema, error) {
	s.mu.Lock()
	if !s.missing[name] && len(s.missing) < maxMissing {
		s.missing[name] = true
		s.SchemaChanged()
	}
	s.mu.Unlock()
	return s.Schema(ctx)
}

func (s *Source) reloadIfDue(ctx context.Context) {
	old := s.schema.Load()
	due := time.Since(old.loaded) >= reloadInterval
	if !s.suspect.Swap(false) && !due {
		_, _ = s.Schema(ctx) // so that the next caller need not wait for it
		return
	}
	fresh, err := s.reload(ctx, func(*Schema) bool { return false })
	if err != nil {
		return
	}
	if due {
		s.mu.Lock()
		clear(s.missing)
		s.mu.Unlock()
	}
	if fresh.Fingerprint != old.Fingerprint {
		// Nobody may have announced this. If Redis fails, the others find it by their own reloads.
		_, _ = s.Trust.State().Space.Invalidate(ctx, store.Invalidation{Changes: []store.Change{{Table: trust.Table}}, SchemaChanged: true})
	}
}

// reload loads the schema, unless the one there is good enough once it is this caller's turn. The
// load outlives ctx, or callers with deadlines shorter than a load would never see one finish.
func (s *Source) reload(ctx context.Context, good func(*Schema) bool) (*Schema, error) {
	select {
	case s.loading <- struct{}{}:
	case <-ctx.Done():
		return s.schema.Load(), ctx.Err()
	}
	if old := s.schema.Load(); good(old) {
		<-s.loading
		return old, nil
	}
	done := make(chan error, 1)
	if !s.Tasks.Go(func(ctx context.Context) { done <- s.load(ctx) }) {
		err := s.load(ctx)
		return s.schema.Load(), err
	}
	select {
	case err := <-done:
		if err != nil && s.Tasks.Closed() { // Close cut it short
			return s.reload(ctx, good)
		}
		return s.schema.Load(), err
	case <-ctx.Done():
		return s.schema.Load(), ctx.Err()
	}
}

// load replaces the schema, and ends the turn that its caller has taken in s.loading.
func (s *Source) load(ctx context.Context) error {
	defer func() { <-s.loading }()
	old := s.schema.Load()
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	state, outdated := s.Trust.State(), s.outdated.Load()
	version, _ := state.Space.SchemaVersion(ctx) // without one, the next script asks for a reload
	fresh, err := s.describe(ctx)
	if err != nil {
		return err
	}
	if fresh.Fingerprint == old.Fingerprint && fresh.Settings == old.Settings {
		fresh.Catalog = old.Catalog
	}
	fresh.Version, fresh.era, fresh.outdated = version, eraOf(state), outdated
	s.schema.Store(fresh)
	return nil
}

func (s *Source) describe(ctx context.Context) (*Schema, error) {
	schema := &Schema{loaded: time.Now()}
	err := s.WithSidePool(func(db *sql.DB) (err error) {
		if schema.Catalog, err = catalog.Load(ctx, db); err == nil {
			schema.Settings, err = probe(ctx, db, schema.MariaDB)
		}
		return err
	})
	return schema, err
}

// Table returns the table that a user has named, with the schema that it is from.
func (s *Source) Table(ctx context.Context, name string) (*Schema, *catalog.Table, error) {
	for reloaded := false; ; reloaded = true {
		schema, err := s.Schema(ctx)
		if err != nil {
			return nil, nil, err
		}
		canonical, _ := schema.Canonical(statement.Name{Name: name})
		if table := schema.Table(canonical); table != nil {
			return schema, table, nil
		}
		if reloaded {
			return nil, nil, fmt.Errorf("%w: %q in database %q", ErrNoTable, name, schema.Database)
		}
		s.Outdate(schema)
	}
}
