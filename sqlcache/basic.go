package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// A wrapper around the MySQL driver may have only the methods that database/sql requires. These functions
// call it as database/sql would have.

func beginOn(ctx context.Context, conn driver.Conn, options driver.TxOptions) (driver.Tx, error) {
	if modern, ok := conn.(driver.ConnBeginTx); ok {
		return modern.BeginTx(ctx, options)
	}
	switch {
	case options.Isolation != driver.IsolationLevel(sql.LevelDefault):
		return nil, errors.New("sql: driver does not support non-default isolation level")
	case options.ReadOnly:
		return nil, errors.New("sql: driver does not support read-only transactions")
	}
	return conn.Begin() //nolint:staticcheck // The driver has nothing newer.
}

func prepareOn(ctx context.Context, conn driver.Conn, text string) (driver.Stmt, error) {
	if modern, ok := conn.(driver.ConnPrepareContext); ok {
		return modern.PrepareContext(ctx, text)
	}
	return conn.Prepare(text)
}

// execOn returns driver.ErrSkip if the statement has to be prepared.
func execOn(ctx context.Context, conn driver.Conn, text string, args []driver.NamedValue) (driver.Result, error) {
	switch conn := conn.(type) {
	case driver.ExecerContext:
		return conn.ExecContext(ctx, text, args)
	case driver.Execer: //nolint:staticcheck // The driver has nothing newer.
		return withValues(ctx, args, func(values []driver.Value) (driver.Result, error) { return conn.Exec(text, values) })
	}
	return nil, driver.ErrSkip
}

// queryOn returns driver.ErrSkip if the statement has to be prepared.
func queryOn(ctx context.Context, conn driver.Conn, text string, args []driver.NamedValue) (driver.Rows, error) {
	switch conn := conn.(type) {
	case driver.QueryerContext:
		return conn.QueryContext(ctx, text, args)
	case driver.Queryer: //nolint:staticcheck // The driver has nothing newer.
		return withValues(ctx, args, func(values []driver.Value) (driver.Rows, error) { return conn.Query(text, values) })
	}
	return nil, driver.ErrSkip
}

func execPrepared(ctx context.Context, stmt driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if modern, ok := stmt.(driver.StmtExecContext); ok {
		return modern.ExecContext(ctx, args)
	}
	return withValues(ctx, args, stmt.Exec) //nolint:staticcheck // The driver has nothing newer.
}

func queryPrepared(ctx context.Context, stmt driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if modern, ok := stmt.(driver.StmtQueryContext); ok {
		return modern.QueryContext(ctx, args)
	}
	return withValues(ctx, args, stmt.Query) //nolint:staticcheck // The driver has nothing newer.
}

// withValues calls a method that takes neither a context nor names.
func withValues[T any](ctx context.Context, args []driver.NamedValue, call func([]driver.Value) (T, error)) (none T, err error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return none, errors.New("sql: driver does not support the use of Named Parameters")
		}
		values[i] = arg.Value
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	return call(values)
}
