// Package callbacks is the cache's GORM front.
//
// Applications do not import this package: they use package cacheplugin.
//
// GORM has one callback in each chain that talks to the database. Each is wrapped so that, while it
// runs, the statement's connection is a route, which sees the final SQL. The pool is wrapped too, but
// only to see transactions commit: whatever escapes that wrapper is still invalidated, statement by
// statement.
package callbacks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"gorm.io/gorm"
	stock "gorm.io/gorm/callbacks"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// front is the cache as installed in one gorm.DB.
type front struct {
	engine *engine.Engine
	root   *sql.DB
	// outlines is replaced, never changed.
	outlines atomic.Pointer[outlines]
}

// Install puts the cache into db. With lazily set, the database is not looked at until it is first
// used as a source: dbresolver installs plugins in its replicas too.
func Install(db *gorm.DB, e *engine.Engine, lazily bool) error {
	if name := db.Name(); name != "mysql" {
		return fmt.Errorf("the database is %q: only MySQL and MariaDB are supported", name)
	}
	// With PrepareStmt the wrapper goes inside: outside, savepoints would be prepared, which fails.
	place := &db.ConnPool
	if prepared, ok := db.ConnPool.(*gorm.PreparedStmtDB); ok {
		place = &prepared.ConnPool
	}
	f := &front{engine: e}
	f.outlines.Store(&outlines{})
	switch inner := (*place).(type) {
	case *sql.DB:
		f.root = inner
	case *pool:
		f.root = inner.DB
	default:
		return fmt.Errorf("GORM's connection pool is a %T: only a *sql.DB is supported, since anything else may rewrite or reroute queries", inner)
	}
	if !lazily {
		if _, err := e.Attach(context.Background(), f.root); err != nil {
			return err
		}
	}
	wrapper := &pool{DB: f.root, front: f}
	if db.Statement.ConnPool == *place {
		db.Statement.ConnPool = wrapper
	}
	*place = wrapper
	return f.register(db)
}

func (f *front) register(db *gorm.DB) error {
	chains := db.Callback()
	var errs []error
	for name, processor := range map[string]processor{
		"gorm:create": chains.Create(), "gorm:update": chains.Update(), "gorm:delete": chains.Delete(),
		"gorm:raw": chains.Raw(), "gorm:row": chains.Row(), "gorm:query": chains.Query(),
	} {
		next := processor.Get(name)
		if next == nil {
			return fmt.Errorf("the callback %q has been removed, so statements cannot be seen", name)
		}
		callback := f.routed(next, chainOf(processor), name == "gorm:query" || name == "gorm:row" || name == "gorm:raw")
		// If another plugin has replaced GORM's query, it keeps its place, and hits reach it as rows.
		if reflect.ValueOf(next).Pointer() == reflect.ValueOf(stock.Query).Pointer() {
			callback = f.query
		}
		errs = append(errs, processor.Replace(name, callback))
	}
	return errors.Join(errs...)
}

// routed makes a callback send its statement through a route.
func (f *front) routed(next func(*gorm.DB), c chain, mayBeOnReplica bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if db.Error == nil && !db.DryRun {
			original := db.Statement.ConnPool
			defer func() { db.Statement.ConnPool = original }()
			r := f.routeOf(db, mayBeOnReplica)
			r.last = r.place == inOtherTx && c.endsWith(db)
			db.Statement.ConnPool = &r
		}
		next(db)
	}
}

// query stands in for GORM's own query callback, so that a hit can skip database/sql.
func (f *front) query(db *gorm.DB) {
	if db.Error != nil {
		return
	}
	if db.DryRun {
		stock.BuildQuerySQL(db)
		return
	}
	text := f.build(db)
	if text == nil {
		return
	}
	stmt, r := db.Statement, f.routeOf(db, true)
	answer, err := r.answer(stmt.Context, text, stmt.Vars, stmt.Dest)
	if err != nil {
		_ = db.AddError(err)
		return
	}
	var filled bool
	if answer.served != engine.NotServed {
		db.RowsAffected, filled = fillAnswer(stmt.Context, modelOf(db), stmt.ReflectValue, answer)
	}
	if !filled {
		r.scan(db, answer, stmt.Vars)
	} else if db.RowsAffected == 0 && stmt.RaiseErrorOnNotFound {
		_ = db.AddError(gorm.ErrRecordNotFound)
	}
	if stmt.Result != nil {
		stmt.Result.RowsAffected = db.RowsAffected
	}
}

// PoolOf returns the cache of the database to which db sends writes for a table.
func PoolOf(ctx context.Context, db *gorm.DB, e *engine.Engine, table string) (*engine.Pool, error) {
	db = db.Session(&gorm.Session{NewDB: true, Context: ctx, Initialized: true})
	db.Statement.Table = table
	r := (&front{engine: e}).routeOf(db, false)
	if source := resolvedSource(db); source != nil {
		r.source = source
	}
	if r.source == nil {
		return nil, fmt.Errorf("cannot tell which database a %T leads to", db.Statement.ConnPool)
	}
	return e.Attach(ctx, r.source)
}
