package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// write executes a call that may change rows, the schema or the session.
func (c call) write(ctx context.Context) (driver.Result, error) {
	result, err := c.execute(ctx, func(ctx context.Context) (engine.WriteResult, error) {
		result, err := c.sendExec(ctx)
		return engine.WriteResult{Result: result}, err
	})
	if err != nil {
		return nil, err
	}
	return result.Result, nil
}

// writeAsQuery is write for a call that returns rows. They are read to the end, since it is not over before.
func (c call) writeAsQuery(ctx context.Context) (driver.Rows, error) {
	result, err := c.execute(ctx, func(ctx context.Context) (engine.WriteResult, error) {
		set, err := drain(c.sendQuery(ctx))
		if err == nil {
			err = set.Failure()
		}
		return engine.WriteResult{Returned: set}, err
	})
	// If the rows themselves failed, the replay fails where they did.
	if err != nil && (result.Returned == nil || result.Returned.Failure() == nil) {
		return nil, err
	}
	return result.Returned.Cursor(), nil
}

func (c call) execute(ctx context.Context, send func(context.Context) (engine.WriteResult, error)) (result engine.WriteResult, err error) {
	ran := false
	err = c.conn.session.Write(ctx, engine.Write{
		Statements: c.text.Statements, Args: valuesOf(c.args), Prepared: c.stmt != nil,
		Run: func(ctx context.Context) (_ engine.WriteResult, err error) {
			result, err = send(ctx)
			ran = err == nil
			return result, err
		},
	})
	if ran && errors.Is(err, driver.ErrBadConn) {
		c.conn.Abandon()
		err = mysql.ErrInvalidConn // database/sql would run the write again, and it may have been committed.
	}
	return result, err
}
