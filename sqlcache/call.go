package sqlcache

import (
	"context"
	"database/sql/driver"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
)

// call is one execution of one of the application's statements.
type call struct {
	conn *conn
	text *engine.Text
	stmt *stmt // nil unless the application prepared it
	args []driver.NamedValue
	// unconverted is set when the driver has not seen args: see link.CheckNamedValue.
	unconverted bool
}

func (c *conn) call(text *engine.Text, prepared *stmt, args []driver.NamedValue) call {
	return call{conn: c, text: text, stmt: prepared, args: args, unconverted: c.inner == nil}
}

func (c call) exec(ctx context.Context) (driver.Result, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	if c.writes(ctx) {
		w := &write{call: c}
		if err := w.execute(ctx); err != nil {
			return nil, err
		}
		return w.result, nil
	}
	if err := c.beforeRead(ctx); err != nil {
		return nil, err
	}
	result, err := c.sendExec(ctx)
	if err != nil && c.conn.writes != nil {
		c.conn.writes.Failed(err)
	}
	return result, err
}

func (c call) query(ctx context.Context) (driver.Rows, error) {
	if c.writes(ctx) {
		if err := c.ready(ctx); err != nil {
			return nil, err
		}
		return (&write{call: c, asQuery: true}).rows(ctx)
	}
	conn := c.conn
	read := engine.Call{Call: lookup.Call{Prepared: c.stmt != nil, Conn: &conn.link}, Bound: conn.writes != nil || conn.unsure}
	if c.text.IsLookup() {
		read.Args = valuesOf(c.args)
	}
	answer, served, err := conn.pool.Engine.Read(ctx, conn.pool, c.text, read)
	if err != nil {
		return nil, err
	} else if served == engine.ServedRows {
		return rowsOf(answer), nil
	}
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	if err := c.beforeRead(ctx); err != nil {
		return nil, err
	}
	result, err := c.sendQuery(ctx)
	switch {
	case conn.writes == nil:
	case err != nil:
		conn.writes.Failed(err)
	default:
		result = &rows{Rows: result, writes: conn.writes}
	}
	return result, err
}

// writes reports whether the call is for the invalidator to execute.
func (c *call) writes(ctx context.Context) bool {
	return !c.text.Plain && c.conn.pool.Invalidator.Notice(ctx, c.text.Statements)
}

// beforeRead must come before a call is sent other than by the invalidator.
func (c *call) beforeRead(ctx context.Context) error {
	if c.conn.writes == nil {
		return nil
	}
	return c.conn.writes.BeforeRead(ctx, c.text.Statements)
}

// ready must come before the call is sent.
func (c *call) ready(ctx context.Context) (err error) {
	if err = c.conn.ready(ctx); err == nil && c.stmt != nil {
		err = c.stmt.ready(ctx)
	}
	if err == nil && c.unconverted {
		c.args, err = c.conn.convert(c.args)
	}
	return err
}

func (c *call) sendExec(ctx context.Context) (driver.Result, error) {
	if c.stmt != nil {
		return c.stmt.inner.ExecContext(ctx, c.args)
	}
	return c.conn.exec(ctx, c.text.Text, c.args)
}

func (c *call) sendQuery(ctx context.Context) (driver.Rows, error) {
	if c.stmt != nil {
		return c.stmt.inner.QueryContext(ctx, c.args)
	}
	return c.conn.query(ctx, c.text.Text, c.args, false)
}
