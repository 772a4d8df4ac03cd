package callbacks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// PrepareContext implements gorm.ConnPool.
func (r *route) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if r.tx != nil {
		r.tx.byHand.Store(true)
	}
	return r.target.PrepareContext(ctx, query)
}

// GetDBConn implements gorm.GetDBConnector.
func (r *route) GetDBConn() (*sql.DB, error) { return r.db, nil }

// ExecContext implements gorm.ConnPool.
func (r *route) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	text := r.front.engine.Recognise(query)
	cache, err := r.writesTo(ctx, text)
	if err != nil {
		return nil, err
	}
	var result sql.Result
	if cache == nil {
		_, err = r.tx.watch(func() (_ *sql.Rows, err error) {
			result, err = r.target.ExecContext(ctx, query, args...)
			return nil, err
		})
		return result, err
	}
	err = r.write(ctx, cache, text, args, func(ctx context.Context, conn gorm.ConnPool) (_ sql.Result, err error) {
		result, err = conn.ExecContext(ctx, query, args...)
		return result, err
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

// QueryContext implements gorm.ConnPool.
func (r *route) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	answer, err := r.answer(ctx, r.front.engine.Recognise(query), args, nil)
	if err != nil {
		return nil, err
	}
	return r.rows(ctx, answer, args)
}

// QueryRowContext implements gorm.ConnPool.
func (r *route) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	answer, err := r.answer(ctx, r.front.engine.Recognise(query), args, nil)
	if err != nil {
		return r.front.engine.Replayer.Row(nil, err)
	}
	if set := answer.set(); set != nil {
		return r.front.engine.Replayer.Row(set, nil)
	}
	var row *sql.Row
	_, _ = r.tx.watch(func() (*sql.Rows, error) { // the row has both
		row = r.target.QueryRowContext(ctx, query, args...)
		return hidden[sql.Rows](row, "rows"), row.Err()
	})
	return row
}

// answer is what the cache made of a query.
type answer struct {
	query  string
	served engine.Served
	result lookup.Result
	// written is the result of a query that turned out to write, and has been run.
	written *rowset.Set
}

// set returns the query's rows, or nil if it has yet to be sent.
func (a answer) set() *rowset.Set {
	if a.served == engine.ServedRows {
		return a.result.Set()
	}
	return a.written
}

func (r *route) answer(ctx context.Context, text *engine.Text, args []any, dest any) (a answer, err error) {
	e := r.front.engine
	a.query = text.Text
	cache, err := r.writesTo(ctx, text)
	if err != nil {
		return a, err
	}
	if cache != nil {
		a.written, err = r.writeAsQuery(ctx, cache, text, args)
		return a, err
	}
	if cache = e.Attached(r.source); cache == nil && r.place == onPool && text.IsLookup() {
		cache, _ = e.Attach(ctx, r.source) // a read can do without
	}
	a.result, a.served, err = e.Read(ctx, cache, text,
		engine.Call{Call: lookup.Call{Args: args, Prepared: r.prepared != nil}, Bound: r.place != onPool, Dest: dest})
	return a, err
}

func (r *route) rows(ctx context.Context, a answer, args []any) (*sql.Rows, error) {
	if set := a.set(); set != nil {
		return r.front.engine.Replayer.Rows(set)
	}
	return r.tx.watch(func() (*sql.Rows, error) { return r.target.QueryContext(ctx, a.query, args...) })
}

// scan fills a statement's destination as GORM's own query callback does.
func (r *route) scan(db *gorm.DB, a answer, args []any) {
	rows, err := r.rows(db.Statement.Context, a, args)
	if err != nil {
		_ = db.AddError(err)
		return
	}
	defer func() { _ = db.AddError(rows.Close()) }()
	gorm.Scan(rows, db, 0)
}

// writesTo returns the cache that a text must be executed by, or nil if it is only to be sent.
func (r *route) writesTo(ctx context.Context, text *engine.Text) (*engine.Pool, error) {
	if text.Plain {
		return nil, r.tx.beforeRead(ctx, text)
	}
	cache, err := r.front.engine.Attach(ctx, r.source)
	switch {
	case errors.Is(err, catalog.ErrUnsupported) || errors.Is(err, catalog.ErrNoDatabase):
		return nil, nil // nobody caches it
	case err != nil:
		return nil, fmt.Errorf("cacheplugin: %w", err)
	case !cache.Invalidator.Notice(ctx, text.Statements):
		return nil, r.tx.beforeRead(ctx, text)
	}
	return cache, nil
}

// writeAsQuery runs a write that returns rows. They are read to the end, since it is not over before.
func (r *route) writeAsQuery(ctx context.Context, cache *engine.Pool, text *engine.Text, args []any) (set *rowset.Set, err error) {
	err = r.write(ctx, cache, text, args, func(ctx context.Context, conn gorm.ConnPool) (_ sql.Result, err error) {
		if set, err = rowset.Read(conn.QueryContext(ctx, text.Text, args...)); err == nil {
			err = set.Failure()
		}
		return nil, err
	})
	if set != nil && set.Failure() != nil {
		return set, nil // the replay fails where the rows did
	}
	return set, err
}

type runner func(context.Context, gorm.ConnPool) (sql.Result, error)

// target is a write on one connection. Our own queries stay out of GORM's statement cache.
type target struct {
	rowset.SQL
	conn gorm.ConnPool
	run  runner
}

func (t *target) Run(ctx context.Context) (sql.Result, error) { return t.run(ctx, t.conn) }

func newTarget(conn gorm.ConnPool, run runner) *target {
	direct := conn
	for prepared, ok := direct.(*gorm.PreparedStmtTX); ok; prepared, ok = direct.(*gorm.PreparedStmtTX) {
		direct = new(front).route(prepared.Tx).target
	}
	return &target{rowset.SQL{Handle: direct}, conn, run}
}

func (r *route) write(ctx context.Context, cache *engine.Pool, text *engine.Text, args []any, run runner) error {
	w := invalidation.Write{Statements: text.Statements, Args: args, Target: newTarget(r.target, run)}
	switch db, prepared := r.db, r.prepared; r.place {
	case inOurTx:
		w.Tx, w.Pooled = r.tx.tracker(cache), true
	case inOtherTx:
		w.InOtherTx, w.Last = true, r.last
	case onPool:
		w.Begin = func(ctx context.Context) (invalidation.Target, invalidation.Ender, error) {
			tx, err := db.BeginTx(ctx, nil)
			if prepared != nil {
				return newTarget(&gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: prepared}, run), tx, err
			}
			return newTarget(tx, run), tx, err
		}
	}
	return cache.Execute(ctx, w)
}
