package sqlcache

import (
	"context"
	"database/sql/driver"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// call is one execution of one of the application's statements.
type call struct {
	conn *conn
	text *engine.Text
	stmt *stmt // It is nil unless the application prepared it.
	args []driver.NamedValue
	// unconverted is set when the driver has not seen args: see link.CheckNamedValue.
	unconverted bool
}

func (c *conn) call(text *engine.Text, prepared *stmt, args []driver.NamedValue) call {
	c.pinnedStmt = prepared != nil && prepared.pinned
	return call{conn: c, text: text, stmt: prepared, args: args, unconverted: c.inner == nil}
}

func (c call) exec(ctx context.Context) (driver.Result, error) {
	writes, err := c.writes(ctx)
	if err == nil {
		err = c.ready(ctx)
	}
	if err != nil {
		return nil, err
	}
	if writes {
		return c.write(ctx)
	}
	result, err := c.sendExec(ctx)
	c.conn.session.Failed(err)
	return result, err
}

func (c call) query(ctx context.Context) (driver.Rows, error) {
	conn := c.conn
	writes, err := c.writes(ctx)
	if err != nil {
		return nil, err
	}
	if kind := conn.front.intentOf(ctx); !writes && kind != declined {
		read := engine.Call{Prepared: c.stmt != nil, Conn: &conn.link, Bound: kind == offeredBound}
		if c.text.IsLookup() {
			read.Args = valuesOf(c.args)
		}
		answer, served, err := conn.session.Read(ctx, c.text, read)
		if err != nil {
			return nil, err
		}
		if served == engine.ServedRows {
			return rowsOf(answer), nil
		}
	}
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	if writes {
		return c.writeAsQuery(ctx)
	}
	result, err := c.sendQuery(ctx)
	if err == nil && conn.inTransaction {
		return &rows{Rows: result, failed: conn.session.Failed}, nil
	}
	conn.session.Failed(err)
	return result, err
}

func (c call) writes(ctx context.Context) (bool, error) {
	if c.text.Plain {
		return false, nil
	}
	return c.conn.session.Writes(ctx, c.text, c.conn.front.sourceOf(ctx))
}

// ready must come before the call is sent.
func (c *call) ready(ctx context.Context) (err error) {
	if err = c.conn.ready(ctx); err == nil && c.stmt != nil {
		err = c.stmt.ready(ctx)
	}
	if err == nil {
		err = c.conn.session.BeforeStatement(ctx)
	}
	if err == nil && c.unconverted {
		c.args, err = c.conn.convert(c.args)
	}
	return err
}

func (c *call) sendExec(ctx context.Context) (driver.Result, error) {
	c.conn.used = true
	if c.stmt != nil {
		return execPrepared(ctx, c.stmt.inner, c.args)
	}
	return c.conn.exec(ctx, c.text.Text, c.args)
}

func (c *call) sendQuery(ctx context.Context) (driver.Rows, error) {
	c.conn.used = true
	if c.stmt != nil {
		return queryPrepared(ctx, c.stmt.inner, c.args)
	}
	return c.conn.query(ctx, c.text.Text, c.args, false)
}
