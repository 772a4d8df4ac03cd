package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// conn is a connection as database/sql sees it, which never makes two calls on one at a time.
type conn struct {
	link
	pool *engine.Pool
	// writes is set during a transaction.
	writes *invalidation.Tx
	// pooled is set if that transaction was not begun on a sql.Conn.
	pooled bool
	// unsure is set from a CALL or the like until the next checkout: it may have begun a transaction.
	unsure bool
}

// ResetSession implements driver.SessionResetter. The MySQL driver's costs a system call, which a hit
// can do without: see link.ready.
func (c *conn) ResetSession(context.Context) error {
	c.resetDue, c.unsure = true, false
	return nil
}

// ExecContext implements driver.ExecerContext.
func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.call(c.pool.Engine.Recognise(query), nil, args).exec(ctx)
}

// QueryContext implements driver.QueryerContext.
func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.call(c.pool.Engine.Recognise(query), nil, args).query(ctx)
}

// Prepare implements driver.Conn.
func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

// PrepareContext implements driver.ConnPrepareContext. It asks the server at once, since that is
// when the application expects to hear of a bad statement.
func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	s := &stmt{conn: c, text: c.pool.Engine.Recognise(query)}
	s.held = !s.text.Plain && c.writes == nil && held()
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Begin implements driver.Conn.
func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx implements driver.ConnBeginTx.
func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	inner, err := c.inner.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	c.writes = c.pool.Invalidator.Begin(&sql.TxOptions{Isolation: sql.IsolationLevel(options.Isolation)})
	c.pooled = !held()
	return &transaction{conn: c, ctx: ctx, inner: inner, writes: c.writes}, nil
}

// transaction invalidates its writes just before it commits.
type transaction struct {
	conn   *conn
	ctx    context.Context
	inner  driver.Tx
	writes *invalidation.Tx
}

func (t *transaction) Commit() error {
	t.conn.writes = nil
	return t.writes.Commit(t.ctx, t.inner)
}

func (t *transaction) Rollback() error {
	t.conn.writes = nil
	return t.inner.Rollback()
}
