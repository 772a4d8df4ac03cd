package cacheplugin

import (
	"context"
	"errors"
)

// InvalidateRow drops one row from every instance's cache, for use after an outside write has
// committed. The key has a value for each column of the primary key, in order. If only the database
// can say which row that is, the whole table is dropped.
func (c *Cache) InvalidateRow(ctx context.Context, table string, key ...any) error {
	pool, err := c.pool(ctx, table)
	if err != nil {
		return err
	}
	return pool.InvalidateRow(ctx, table, key)
}

// InvalidateTable drops all of a table's rows from every instance's cache. It takes the same time
// whatever their number.
func (c *Cache) InvalidateTable(ctx context.Context, table string) error {
	pool, err := c.pool(ctx, table)
	if err != nil {
		return err
	}
	return pool.InvalidateTable(ctx, table)
}

// InvalidateAll drops everything that is cached of the databases in use, and has every instance read
// their catalogs again.
func (c *Cache) InvalidateAll(ctx context.Context) error {
	e := c.running()
	if e == nil {
		return errNotInstalled
	}
	var errs []error
	for _, pool := range e.Pools() {
		errs = append(errs, pool.InvalidateAll(ctx))
	}
	return errors.Join(errs...)
}
