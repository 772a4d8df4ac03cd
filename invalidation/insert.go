package invalidation

import (
	"database/sql"
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// insertion is an INSERT's rows, read by column.
type insertion struct {
	*planner
	change  catalog.Change
	columns []*catalog.Column
}

// Values that an insert stores but that its text does not give.
type (
	generated struct{} // the next auto-increment value
	opaque    struct{} // anything else
)

// insert plans an INSERT or a REPLACE.
func (p *planner) insert() afterRun {
	s, table := p.statement, p.table
	assigned, known := p.assigned()
	in := insertion{planner: p, change: catalog.Change{Insert: true, Update: len(s.Set) > 0, Delete: s.Replace, Assigned: assigned}}
	p.RetireReach(table.Triggered(in.change))
	p.RetireReach(table.Cascaded(in.change))
	// GORM's "id = id" changes nothing, unless a trigger does.
	overwrites := s.Replace || !known || len(assigned) > 0 || in.change.Update && slices.ContainsFunc(table.Columns,
		func(c *catalog.Column) bool { return table.TriggerMaySet(catalog.Change{Update: true}, c) })
	if table.Uncacheable != "" || !in.findColumns() {
		if p.InsertedUnknown(table.Name); overwrites || table.Uncacheable != "" {
			p.Retire(table.Name)
		}
		return nil
	}

	explicit, automatic, unknown := in.keys()
	var victims afterRun
	if overwrites {
		p.Changed(table.Name, explicit...)
		if victims = in.collisions(unknown); !known {
			p.Retire(table.Name)
		}
	}
	// Generated keys are evenly spaced only if every row has one.
	countable := p.conn != nil && len(automatic) == len(s.Rows)
	record := func() {
		if p.Inserted(table.Name, explicit...); unknown || len(automatic) > 0 && !countable {
			p.InsertedUnknown(table.Name)
		}
	}
	if p.conn == nil {
		record()
		return nil
	}
	return func(result sql.Result) error {
		if result != nil && !overwrites {
			if affected, err := result.RowsAffected(); affected == 0 && err == nil {
				return nil // every row was there already
			}
		}
		if record(); countable {
			if err := in.generatedKeys(automatic, result); err != nil {
				return err
			}
		}
		if victims != nil {
			return victims(result)
		}
		return nil
	}
}

// findColumns reports whether the statement lists its rows, and it is clear which column each value is for.
func (in *insertion) findColumns() bool {
	for _, name := range in.statement.Columns {
		in.columns = append(in.columns, in.table.Column(name))
	}
	if in.statement.Columns == nil {
		in.columns = slices.DeleteFunc(slices.Clone(in.table.Columns), func(c *catalog.Column) bool { return c.Invisible })
	}
	return in.statement.Rows != nil && !slices.Contains(in.columns, nil) &&
		!slices.ContainsFunc(in.statement.Rows, func(row []statement.Operand) bool { return len(row) != 0 && len(row) != len(in.columns) })
}

// tuples returns what each row stores in the given columns.
func (in *insertion) tuples(columns []*catalog.Column) [][]driver.Value {
	tuples := make([][]driver.Value, len(in.statement.Rows))
	for i := range tuples {
		tuples[i] = make([]driver.Value, len(columns))
	}
	zeroGenerates := !in.schema.Settings.KeepsZeroKeys
	for c, column := range columns {
		place, unknowable := slices.Index(in.columns, column), column.Generated || in.table.TriggerMaySet(in.change, column)
		for i, row := range in.statement.Rows {
			var value driver.Value
			if given := place >= 0 && len(row) > 0 && row[place].Kind != statement.Default; given {
				value = in.args.Value(row[place])
				if data, ok := value.([]byte); ok {
					value = slices.Clone(data) // the caller may reuse it before the follow-up
				}
			} else if !column.DefaultsToNull && !column.AutoIncrement {
				value = opaque{}
			}
			switch {
			case unknowable:
				value = opaque{}
			case column.AutoIncrement && (value == nil || zeroGenerates && (value == int64(0) || value == uint64(0))):
				value = generated{}
			case value == nil && !column.Nullable:
				value = opaque{} // an error, or the type's own default
			}
			tuples[i][c] = value
		}
	}
	return tuples
}

// keys sorts the rows' primary keys into those that are given, those with a generated part, and the rest.
func (in *insertion) keys() (explicit []rowkey.ID, automatic [][]driver.Value, unknown bool) {
	key := in.table.Key
	for _, tuple := range in.tuples(key) {
		if slices.Contains(kinds(tuple), isGenerated) {
			automatic = append(automatic, tuple)
		} else if id, verdict := rowkey.Of(key, tuple); verdict == rowkey.Exact && fit(key, tuple) {
			explicit = append(explicit, id)
		} else {
			unknown = true
		}
	}
	return explicit, automatic, unknown
}

type valueKind uint8

const (
	isValue valueKind = iota
	isNull
	isGenerated
)

func kinds(tuple []driver.Value) []valueKind {
	kinds := make([]valueKind, len(tuple))
	for i, value := range tuple {
		if _, ok := value.(generated); ok {
			kinds[i] = isGenerated
		} else if value == nil {
			kinds[i] = isNull
		}
	}
	return kinds
}

// generatedKeys adds the keys that the server made. It reserves them for all the rows at once, so
// even if some rows collide, those inserted are among the evenly spaced keys from the first.
func (in *insertion) generatedKeys(tuples [][]driver.Value, result sql.Result) (err error) {
	first, step, table := int64(0), int64(1), in.table
	if result != nil {
		first, err = result.LastInsertId()
	} else {
		first, err = in.number("LAST_INSERT_ID()")
	}
	if len(tuples) > 1 && err == nil {
		step, err = in.number("@@auto_increment_increment")
	}
	// With a second key column, it would matter which row got which value.
	if err != nil || first < 0 || step <= 0 || len(table.Key) > 1 && len(tuples) > 1 {
		in.InsertedUnknown(table.Name)
		return err
	}
	for i, tuple := range tuples {
		tuple[slices.Index(kinds(tuple), isGenerated)] = first + int64(i)*step
		if id, verdict := rowkey.Of(table.Key, tuple); verdict == rowkey.Exact && fit(table.Key, tuple) {
			in.Inserted(table.Name, id)
		} else if first > 0 {
			in.InsertedUnknown(table.Name)
		}
	}
	return nil
}

// collisions returns the step that finds the rows an upsert overwrote other than by a known primary
// key. Afterwards each still has a unique value that the statement offered, and is locked by it.
// Looking beforehand would lock the gaps of values not yet there, and deadlock with other upserts.
func (in *insertion) collisions(unknownKeys bool) afterRun {
	s, table := in.statement, in.table
	var terms []string
	var args []any
	offered := map[int]bool{} // the rows that have a term
	for i, columns := range uniqueKeys(table) {
		primary := i == 0
		if columns == nil || slices.ContainsFunc(columns, func(c *catalog.Column) bool { return in.rewrites(c, primary) }) {
			in.Retire(table.Name)
			return nil
		}
		if primary && !unknownKeys {
			continue
		}
		names := make([]string, len(columns))
		for c, column := range columns {
			names[c] = column.Quoted + " = ?"
		}
		for row, tuple := range in.tuples(columns) {
			if slices.ContainsFunc(kinds(tuple), func(kind valueKind) bool { return kind != isValue }) {
				continue // it collides with nothing
			}
			if !fit(columns, tuple) || in.conn == nil || s.Replace || len(terms) == predicate.MaxKeys {
				in.Retire(table.Name)
				return nil
			}
			terms, offered[row] = append(terms, strings.Join(names, " AND ")), true
			for _, value := range tuple {
				args = append(args, value)
			}
		}
	}
	if terms == nil {
		return nil
	}
	return func(result sql.Result) error {
		if result != nil && len(s.Rows) == 1 {
			if affected, err := result.RowsAffected(); affected == 1 && err == nil {
				return nil // it was inserted, or left as it was
			}
		}
		set, err := in.query("SELECT "+predicate.SelectList(table.Key)+" FROM "+table.Quoted+
			" WHERE "+strings.Join(terms, " OR ")+" FOR UPDATE SKIP LOCKED", args, false)
		// Older servers skip even a row of our own, if the scan wants a wider lock and somebody is waiting.
		if set == nil || len(set.Rows) < len(offered) {
			in.Retire(table.Name)
			return err
		}
		_, ids := fingerprints(table, set.Rows)
		in.Changed(table.Name, ids...)
		return nil
	}
}

// rewrites reports whether an upsert can give a unique column a value by which its row is not found again.
func (in *insertion) rewrites(column *catalog.Column, primary bool) bool {
	if column.UpdatesItself || in.change.Update && in.table.TriggerMaySet(catalog.Change{Update: true}, column) {
		return true
	}
	return slices.ContainsFunc(in.statement.Set, func(a statement.Assignment) bool {
		// A row found through another index would move to the offered primary key.
		harmless := a.Value.Kind == statement.Unchanged || a.Value.Kind == statement.Inserted && (!primary || len(uniqueKeys(in.table)) == 1)
		return in.table.Column(a.Column) == column && !harmless
	})
}
