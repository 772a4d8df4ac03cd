package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/statement"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// write is a call that may change rows, the schema or the session. It implements invalidation.Target.
type write struct {
	call
	asQuery bool
	// Once the server has run the statement, one of these is set.
	result driver.Result
	set    *rowset.Set
}

func (w *write) execute(ctx context.Context) error {
	c := w.conn
	request := invalidation.Write{Statements: w.text.Statements, Args: valuesOf(w.args), Target: w, Tx: c.writes, Pooled: c.writes != nil && c.pooled}
	if c.writes == nil && !c.unsure && (w.stmt == nil || !w.stmt.held) && !held() {
		request.Begin = w.begin
	}
	c.unsure = c.unsure || slices.ContainsFunc(w.text.Statements, func(s *statement.Statement) bool { return s.Kind == statement.Unknown })
	err := c.pool.Execute(ctx, request)
	if errors.Is(err, driver.ErrBadConn) && (w.result != nil || w.set != nil) {
		c.abandon()
		return mysql.ErrInvalidConn // database/sql would run the write again, and it may have been committed
	}
	return err
}

// rows executes a write that returns rows. They are read to the end, since it is not over before.
func (w *write) rows(ctx context.Context) (driver.Rows, error) {
	// If the rows themselves failed, the replay fails where they did.
	if err := w.execute(ctx); err != nil && (w.set == nil || w.set.Failure() == nil) {
		return nil, err
	}
	return w.set.Cursor(), nil
}

// Run implements invalidation.Target.
func (w *write) Run(ctx context.Context) (_ sql.Result, err error) {
	if !w.asQuery {
		w.result, err = w.sendExec(ctx)
		return w.result, err
	}
	if w.set, err = drain(w.sendQuery(ctx)); err != nil {
		return nil, err
	}
	return nil, w.set.Failure()
}

// Query implements invalidation.Target.
func (w *write) Query(ctx context.Context, text string, args []any, prepare bool) (*rowset.Set, error) {
	return w.conn.Query(ctx, text, args, prepare)
}

func (w *write) begin(ctx context.Context) (invalidation.Target, invalidation.Ender, error) {
	_, err := w.conn.exec(ctx, "START TRANSACTION", nil)
	return w, wrapping{w.conn, ctx}, err
}

// wrapping is our own transaction around a write. It is not a driver.Tx, whose end would ignore the
// context that the application gave the write.
type wrapping struct {
	conn *conn
	ctx  context.Context
}

func (t wrapping) Commit() error {
	_, err := t.conn.exec(t.ctx, "COMMIT", nil)
	if err != nil {
		_ = t.Rollback() // the first error is the cause
	}
	return err
}

func (t wrapping) Rollback() error {
	_, err := t.conn.exec(t.ctx, "ROLLBACK", nil)
	if err != nil {
		t.conn.abandon()
	}
	return err
}

// abandon closes a connection whose state is not known, which ends its transaction.
func (l *link) abandon() {
	l.broken = true
	_ = l.Close() // an earlier error is the cause
}
