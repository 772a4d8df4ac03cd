package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/writebehind"
)

// OpenQueue opens the write-behind queue of a table whose lookups will show it.
func (p *Pool) OpenQueue(ctx context.Context, name string, options writebehind.Options) (*writebehind.Queue, error) {
	switch {
	case p.Engine.Closed():
		return nil, ErrClosed
	case p.Engine.Shadow:
		return nil, errors.New("lookups cannot show queued writes under Config.Shadow")
	}
	rows, err := p.Reader.Rows(ctx, name)
	if err != nil {
		return nil, err
	}
	if !rows.Policy.WriteBehind {
		return nil, fmt.Errorf("the Policy of table %q does not have WriteBehind set", name)
	}
	return p.queues.Open(ctx, rows.Table.Name, options)
}

// ExactKey returns a user's primary key as a writebehind.Key.
func ExactKey(key []any) writebehind.Key {
	return func(table *catalog.Table) (rowkey.ID, error) {
		id, verdict, err := Identify(table, key)
		if err == nil && verdict != rowkey.Exact {
			err = fmt.Errorf("no row of %q can have this key, or only the database can say which does", table.Name)
		}
		return id, err
	}
}
