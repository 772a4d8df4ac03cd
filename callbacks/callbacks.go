// Package callbacks is the cache's GORM front.
//
// Applications do not import this package: they use package cacheplugin.
//
// It is the fast path for reads, by which a hit skips database/sql. Writes are followed in the driver
// (package sqlcache), so here it only makes sure that a statement's pool is one that the driver watches.
package callbacks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm"
	stock "gorm.io/gorm/callbacks"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/memo"
	"github.com/cacheplugin/cacheplugin/sqlcache"
)

// Front is one cache, as installed in any number of gorm.DBs.
type Front struct {
	engine     *engine.Engine
	connectors memo.Map[*sql.DB, *sqlcache.Connector]
	adopting   sync.Mutex
}

// New returns the Front of an Engine.
func New(e *engine.Engine) *Front { return &Front{engine: e} }

// Install puts the cache into db. With lazily set, the database is not looked at until it is first
// used as a source: dbresolver installs plugins in its replicas too.
func (f *Front) Install(db *gorm.DB, lazily bool) error {
	if name := db.Name(); name != "mysql" {
		return fmt.Errorf("the database is %q: only MySQL and MariaDB are supported", name)
	}
	root := poolBehind(db.ConnPool)
	if root == nil {
		return fmt.Errorf("GORM's connection pool is a %T, which does not lead to a *sql.DB: give it a GetDBConn method", db.ConnPool)
	}
	open := func(a *engine.Attachment) (err error) {
		if !lazily {
			_, err = a.Open(context.Background())
		}
		return err
	}
	connector, err := f.adopt(root, open)
	if err == nil {
		err = open(connector.Attachment) // The pool may have been adopted earlier, and lazily.
	}
	if err == nil && !lazily {
		connector.Source.Store(true)
	}
	// A dbresolver that came first has its pools already.
	if resolver, ok := db.Plugins["gorm:db_resolver"].(resolver); ok && err == nil && !lazily {
		err = resolver.Call(func(conn gorm.ConnPool) (err error) {
			if pool := poolBehind(conn); pool != nil {
				_, err = f.adopt(pool, nil)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return f.register(db)
}

// resolver is dbresolver's plugin.
type resolver interface {
	Call(visit func(gorm.ConnPool) error) error
}

// adopt returns the Connector under a pool, and puts one there if need be.
func (f *Front) adopt(db *sql.DB, check func(*engine.Attachment) error) (*sqlcache.Connector, error) {
	if connector, ok := f.connectors.Load(db); ok {
		return connector, nil
	}
	f.adopting.Lock()
	defer f.adopting.Unlock()
	connector, err := sqlcache.Adopt(f.engine, db, check)
	if err == nil {
		f.connectors.Store(db, connector)
		connector.OnClose(func() { f.connectors.Delete(db) })
	}
	return connector, err
}

func (f *Front) register(db *gorm.DB) error {
	chains := db.Callback()
	var errs []error
	wrap := func(p processor, name string, wrapper func(next func(*gorm.DB)) func(*gorm.DB)) {
		if next := p.Get(name); next != nil {
			errs = append(errs, p.Replace(name, wrapper(next)))
		}
	}
	wrap(chains.Create(), "gorm:create", f.watching)
	wrap(chains.Update(), "gorm:update", f.watching)
	wrap(chains.Delete(), "gorm:delete", f.watching)
	wrap(chains.Raw(), "gorm:raw", f.reading)
	wrap(chains.Row(), "gorm:row", f.reading)
	wrap(chains.Query(), "gorm:query", func(next func(*gorm.DB)) func(*gorm.DB) {
		if reflect.ValueOf(next).Pointer() == reflect.ValueOf(stock.Query).Pointer() {
			return f.query
		}
		return f.reading(next) // Another plugin's query keeps its place, and hits reach it as rows.
	})
	return errors.Join(errs...)
}

// watching makes sure that a callback's statement passes through the driver front.
func (f *Front) watching(next func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if db.Error == nil && !db.DryRun {
			_ = db.AddError(f.watch(db.Statement.ConnPool))
		}
		next(db)
	}
}

// reading makes a callback send its statement through a route.
func (f *Front) reading(next func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if db.Error == nil && !db.DryRun {
			stmt, r := db.Statement, f.routeOf(db)
			conn, ctx := stmt.ConnPool, stmt.Context
			defer func() { stmt.ConnPool, stmt.Context = conn, ctx }()
			if r.place == onPool {
				stmt.ConnPool = &r
			} else { // The callback may count on finding a transaction.
				stmt.Context = r.offer(ctx)
				_ = db.AddError(f.watch(conn))
			}
		}
		next(db)
	}
}

// query stands in for GORM's own query callback.
func (f *Front) query(db *gorm.DB) {
	if db.Error != nil {
		return
	}
	stock.BuildQuerySQL(db)
	if db.DryRun || db.Error != nil {
		return
	}
	stmt, r := db.Statement, f.routeOf(db)
	answer, err := r.answer(stmt.Context, f.engine.Recognise(stmt.SQL.String()), stmt.Vars, stmt.Dest)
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
func (f *Front) PoolOf(ctx context.Context, db *gorm.DB, table string) (*engine.Pool, error) {
	db = db.Session(&gorm.Session{NewDB: true, Context: ctx, Initialized: true})
	db.Statement.Table = table
	source := resolvedSource(db)
	if source == nil {
		source = poolBehind(db.ConnPool)
	}
	connector, err := f.adopt(source, nil)
	if err != nil {
		return nil, err
	}
	return connector.Attachment.Open(ctx)
}
