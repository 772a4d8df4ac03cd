package rowset

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"sync"
)

// Replayer turns Sets into *sql.Rows, which only a driver can make. Scanning them goes through
// database/sql's own conversions, so a replay cannot differ from the original.
type Replayer struct {
	mu sync.RWMutex
	db *sql.DB // nil once closed
}

// NewReplayer returns a Replayer, whose goroutine Close ends.
func NewReplayer() *Replayer {
	db := sql.OpenDB(replayDriver{})
	db.SetMaxIdleConns(256)
	return &Replayer{db: db}
}

// Rows returns set as rows.
func (r *Replayer) Rows(set *Set) (rows *sql.Rows, err error) {
	r.with(func(db *sql.DB) { rows, err = db.Query("", replay{set: set}) })
	return rows, err
}

// Row returns the first row of set, or else a Row that fails with err.
func (r *Replayer) Row(set *Set, err error) (row *sql.Row) {
	r.with(func(db *sql.DB) { row = db.QueryRow("", replay{set, err}) })
	return row
}

func (r *Replayer) with(use func(*sql.DB)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	db := r.db
	if db == nil {
		db = sql.OpenDB(replayDriver{})
		defer db.Close() // open rows outlive their DB
	}
	use(db)
}

// Close releases the Replayer's goroutine. It still works afterwards, more slowly.
func (r *Replayer) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	db := r.db
	r.db = nil
	if db == nil {
		return nil
	}
	return db.Close()
}

type replay struct {
	set *Set
	err error
}

// replayDriver is a driver, connector and connection in one. Its queries return their argument.
type replayDriver struct{}

func (d replayDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d replayDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (d replayDriver) Driver() driver.Driver                        { return d }
func (replayDriver) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (replayDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (replayDriver) Close() error                                   { return nil }
func (replayDriver) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (replayDriver) QueryContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	r := args[0].Value.(replay)
	if r.err != nil {
		return nil, r.err
	}
	return r.set.Cursor(), nil
}

// Cursor returns the set as a driver's rows.
func (s *Set) Cursor() driver.Rows { return &cursor{set: s} }

type cursor struct {
	set  *Set
	next int
}

func (c *cursor) Columns() []string {
	names := make([]string, len(c.set.Columns))
	for i := range names {
		names[i] = c.set.Columns[i].Name
	}
	return names
}

func (c *cursor) Next(dest []driver.Value) error {
	if c.next < len(c.set.Rows) {
		copy(dest, c.set.Rows[c.next])
		c.next++
		return nil
	}
	if c.set.Err != nil {
		return c.set.Err
	}
	return io.EOF
}

func (c *cursor) Close() error           { return c.set.Failure() }
func (c *cursor) HasNextResultSet() bool { return c.set.Next != nil }

func (c *cursor) NextResultSet() error {
	if c.set.Next == nil {
		return io.EOF
	}
	c.set, c.next = c.set.Next, 0
	return nil
}

func (c *cursor) ColumnTypeScanType(i int) reflect.Type   { return c.set.Columns[i].ScanType }
func (c *cursor) ColumnTypeDatabaseTypeName(i int) string { return c.set.Columns[i].DatabaseType }

func (c *cursor) ColumnTypeLength(i int) (int64, bool) {
	return c.set.Columns[i].Length, c.set.Columns[i].HasLength
}

func (c *cursor) ColumnTypeNullable(i int) (nullable, ok bool) {
	return c.set.Columns[i].Nullable, c.set.Columns[i].HasNullable
}

func (c *cursor) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	column := &c.set.Columns[i]
	return column.Precision, column.Scale, column.HasPrecision
}
