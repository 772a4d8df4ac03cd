package lookup

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// origin loads a table's rows by primary key.
type origin struct {
	table  *table
	binary bool
	conn   rowset.Querier
}

// through returns the origin with another connection, if there is one.
func (o *origin) through(conn rowset.Querier) *origin {
	if conn == nil {
		return o
	}
	return &origin{o.table, o.binary, conn}
}

// Load implements readpath.Origin. A fill takes a shared lock and does not wait for it, so it fails
// exactly when a writer may have invalidated a row and not yet committed.
func (o *origin) Load(ctx context.Context, ids []rowkey.ID, fill bool) ([]store.Value, error) {
	if !fill {
		return o.query(ctx, "", ids, "")
	}
	lock := o.table.shareLock()
	values, err := o.query(ctx, "", ids, lock+" NOWAIT")
	if !rowset.Locked(err) || len(ids) == 1 || o.table.rules.Overlay != nil {
		return values, err
	}
	// One locked row need not keep the others out. But a row that is skipped looks like an absent one.
	values, err = o.query(ctx, "", ids, lock+" SKIP LOCKED")
	for i := range values {
		if values[i].Kind != store.Present {
			values[i], err = store.Value{}, readpath.ErrUnsettled
		}
	}
	return values, err
}

func (t *table) shareLock() string {
	if t.mariaDB {
		return " LOCK IN SHARE MODE"
	}
	return " FOR SHARE"
}

func (o *origin) query(ctx context.Context, hint string, ids []rowkey.ID, lock string) ([]store.Value, error) {
	t := o.table
	list, extra := "*", 0
	if t.rules.Overlay != nil {
		// Locked alike, so that the mark and the rows are of the same moment.
		list, extra = "*, ("+t.rules.Overlay.Mark(t.def)+lock+")", 1
	}
	// Without FORCE INDEX, a small table is scanned and every row of it locked.
	text := "SELECT " + hint + list + " FROM " + t.def.Quoted + " FORCE INDEX (PRIMARY) WHERE " + rowkey.Where(t.def.Key, ids) + lock
	set, err := o.conn.Query(ctx, text, nil, o.binary)
	switch {
	case lock != "" && rowset.ServerError(err) != 0:
		return nil, fmt.Errorf("%w: %w", readpath.ErrUnsettled, err) // if it was not the lock, the plain read will tell
	case rowset.Refused(err):
		t.reader.Source.Suspect()
		return nil, fmt.Errorf("%w: %w", readpath.ErrUnanswerable, err)
	case err != nil:
		return nil, err
	case !slices.EqualFunc(set.Columns[:len(set.Columns)-extra], t.columns, sameColumn):
		t.reader.Source.Outdate(t.reader.Source.LastSchema())
		return nil, store.ErrSchemaChanged
	}
	return t.values(ids, set.Rows), nil
}

func sameColumn(a, b rowset.Column) bool {
	return a.Name == b.Name && a.DatabaseType == b.DatabaseType && a.Precision == b.Precision && a.Scale == b.Scale
}

// values matches rows to the IDs that selected them.
func (t *table) values(ids []rowkey.ID, rows [][]driver.Value) []store.Value {
	places := make(map[rowkey.ID]int, len(ids))
	for i, id := range ids {
		places[id] = i
	}
	values, missing := make([]store.Value, len(ids)), store.Absent
	for _, row := range rows {
		id, plain := t.identify(t.def.Key, func(position int) driver.Value { return row[position] })
		data, encoded := rowcodec.Encode(row)
		if place, asked := places[id]; plain && asked && encoded {
			values[place] = store.Value{Kind: store.Present, Data: string(data)}
		} else {
			missing = store.Opaque // any ID without a row may be what selected this one
		}
	}
	for i := range values {
		if values[i].Kind == store.Empty {
			values[i].Kind = missing
		}
	}
	return values
}

// identify returns the identity of a row's values in the given columns.
func (t *table) identify(key columns, at func(position int) driver.Value) (rowkey.ID, bool) {
	values := make([]driver.Value, len(key))
	for i, column := range key {
		values[i] = at(slices.Index(t.visible, column))
	}
	return rowkey.Stored(key, values)
}
