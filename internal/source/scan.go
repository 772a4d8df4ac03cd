package source

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// scanPage is the number of keys that one query of a scan reads.
const scanPage = 10_000

// ScanKeys visits a table's primary keys in order, a page at a time. Each page is a short transaction
// of its own that starts after the last key seen. unnamed counts the page's rows that have no ID.
func (s *Source) ScanKeys(ctx context.Context, table *catalog.Table, isolation sql.IsolationLevel, visit func(ids []rowkey.ID, unnamed int) error) error {
	order := make([]string, len(table.Key))
	for i, column := range table.Key {
		order[i] = table.Quoted + "." + column.Quoted
	}
	for where := "TRUE"; ; {
		set, err := s.QueryPrimary(ctx, isolation, fmt.Sprintf("SELECT %s FROM %s FORCE INDEX (PRIMARY) WHERE %s ORDER BY %s LIMIT %d",
			predicate.SelectList(table.Key), table.Quoted, where, strings.Join(order, ", "), scanPage), false)
		if err != nil {
			return err
		}
		ids := make([]rowkey.ID, 0, len(set.Rows))
		for _, row := range set.Rows {
			if id, ok := rowkey.Stored(table.Key, row); ok {
				ids = append(ids, id)
			}
		}
		if err := visit(ids, len(set.Rows)-len(ids)); err != nil || len(set.Rows) < scanPage {
			return err
		}
		where = after(table.Key, set.Rows[len(set.Rows)-1])
	}
}

// after returns the predicate for keys greater than one, in the form that both servers read as a range.
func after(key []*catalog.Column, values []driver.Value) string {
	var literal string
	switch column := key[0]; column.Class {
	case catalog.Text:
		literal = fmt.Sprintf("_utf8mb4 X'%x'", values[0])
	case catalog.Binary:
		literal = fmt.Sprintf("X'%x'", values[0])
	default:
		id, _ := rowkey.Stored(key[:1], values[:1]) // an integer always has one
		literal = string(id)
	}
	if len(key) == 1 {
		return key[0].Quoted + " > " + literal
	}
	return fmt.Sprintf("(%s > %s OR %[1]s = %[2]s AND %s)", key[0].Quoted, literal, after(key[1:], values[1:]))
}

// QueryPrimary runs a query in a transaction, which no proxy sends to a replica.
func (s *Source) QueryPrimary(ctx context.Context, isolation sql.IsolationLevel, text string, prepare bool) (*rowset.Set, error) {
	tx, err := s.DB.BeginTx(ctx, &sql.TxOptions{Isolation: isolation})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // it only read
	return rowset.SQL{Handle: tx}.Query(ctx, text, nil, prepare)
}
