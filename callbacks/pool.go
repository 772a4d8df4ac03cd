package callbacks

import (
	"cmp"
	"context"
	"database/sql"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// pool is a *sql.DB whose transactions tell us when they commit. Embedding forwards SetMaxOpenConns
// and its siblings, which dbresolver looks for.
type pool struct {
	*sql.DB
	front *front
}

// GetDBConn implements gorm.GetDBConnector.
func (p *pool) GetDBConn() (*sql.DB, error) { return p.DB, nil }

// BeginTx implements gorm.ConnPoolBeginner.
func (p *pool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	tx, err := p.DB.BeginTx(ctx, options)
	if err != nil {
		return tx, err // GORM keeps even a nil *sql.Tx, and expects to find that
	}
	return &transaction{Tx: tx, pool: p, ctx: ctx, options: options}, nil
}

// The methods below are for code that uses GORM's connection without its callbacks.

func (p *pool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return new(p.front.route(p)).ExecContext(ctx, query, args...)
}

func (p *pool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return new(p.front.route(p)).QueryContext(ctx, query, args...)
}

func (p *pool) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return new(p.front.route(p)).QueryRowContext(ctx, query, args...)
}

// transaction implements gorm.Tx, and invalidates its writes just before it commits.
type transaction struct {
	// Tx is a *sql.Tx, less the methods by which a statement could pass unseen.
	gorm.Tx
	pool    *pool
	ctx     context.Context
	options *sql.TxOptions
	// byHand is set once the application has a statement that it can run without our knowing.
	byHand atomic.Bool
	// sending is shared by reads until their outcome is noted. Commit sends queries of its own only
	// if it holds this alone, so that no read can come between them and the COMMIT.
	sending sync.RWMutex

	mu     sync.Mutex
	writes *invalidation.Tx // nil until needed, since the pool may be a replica's
	// rows are the latest read's, whose errors reach the application without passing through us.
	rows  *sql.Rows
	ended error
}

// watch sends a read and takes note of its outcome. A nil transaction only sends it.
func (t *transaction) watch(send func() (*sql.Rows, error)) (*sql.Rows, error) {
	if t == nil {
		return send()
	}
	t.sending.RLock()
	defer t.sending.RUnlock()
	rows, err := send()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended = t.endedLocked(); rowset.EndsTransaction(err) {
		t.ended = err
	}
	t.rows = cmp.Or(rows, t.rows)
	return rows, err
}

// endedLocked returns the error by which a read may have ended the transaction, if there was one.
func (t *transaction) endedLocked() error {
	if t.rows != nil && rowset.EndsTransaction(t.rows.Err()) {
		return t.rows.Err()
	}
	return t.ended
}

// tracker returns the transaction's writes, told of all that has happened around them. With a nil
// cache it is nil until there has been a write.
func (t *transaction) tracker(cache *engine.Pool) *invalidation.Tx {
	t.mu.Lock()
	if t.writes == nil && cache != nil {
		t.writes = cache.Invalidator.Begin(t.options)
	}
	writes, ended := t.writes, t.endedLocked()
	t.mu.Unlock()
	if writes != nil && ended != nil {
		writes.Failed(ended)
	}
	if writes != nil && t.byHand.Load() {
		writes.Unwatch()
	}
	return writes
}

// beforeRead must precede a text that is only to be sent. A nil transaction does nothing.
func (t *transaction) beforeRead(ctx context.Context, text *engine.Text) error {
	if t == nil {
		return nil
	}
	if writes := t.tracker(nil); writes != nil {
		return writes.BeforeRead(ctx, text.Statements)
	}
	return nil
}

// reading reports whether the latest read's rows are still open. Another query would break the connection.
func (t *transaction) reading() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows == nil {
		return false
	}
	_, err := t.rows.Columns()
	return err == nil
}

// GetDBConn implements gorm.GetDBConnector.
func (t *transaction) GetDBConn() (*sql.DB, error) { return t.pool.DB, nil }

func (t *transaction) Commit() error {
	// A read is not waited for: it may itself be waiting for a prepare that needs this connection.
	alone := t.sending.TryLock()
	if alone {
		defer t.sending.Unlock()
	}
	reading := !alone || t.reading() // first, so that the tracker learns how rows that have just closed ended
	if writes := t.tracker(t.pool.front.engine.Attached(t.pool.DB)); writes != nil {
		if reading {
			writes.Unwatch()
		}
		return writes.Commit(t.ctx, t.Tx)
	}
	return t.Tx.Commit()
}

func (t *transaction) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	t.byHand.Store(true)
	return t.Tx.PrepareContext(ctx, query)
}

func (t *transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	t.byHand.Store(true)
	return t.Tx.StmtContext(ctx, stmt)
}

func (t *transaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return new(t.pool.front.route(t)).ExecContext(ctx, query, args...)
}

func (t *transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return new(t.pool.front.route(t)).QueryContext(ctx, query, args...)
}

func (t *transaction) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return new(t.pool.front.route(t)).QueryRowContext(ctx, query, args...)
}

// The methods below complete those of a *sql.Tx, which query builders look for.

func (t *transaction) Exec(query string, args ...any) (sql.Result, error) {
	return t.ExecContext(context.Background(), query, args...)
}

func (t *transaction) Query(query string, args ...any) (*sql.Rows, error) {
	return t.QueryContext(context.Background(), query, args...)
}

func (t *transaction) QueryRow(query string, args ...any) *sql.Row {
	return t.QueryRowContext(context.Background(), query, args...)
}

func (t *transaction) Prepare(query string) (*sql.Stmt, error) {
	return t.PrepareContext(context.Background(), query)
}

func (t *transaction) Stmt(stmt *sql.Stmt) *sql.Stmt {
	return t.StmtContext(context.Background(), stmt)
}
