package invalidation

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// maxFound is the most rows that a locking read finds for one statement before the table is retired.
const maxFound = 1000

// change plans an UPDATE or a DELETE.
func (p *planner) change() (afterRun, error) {
	s, table := p.statement, p.table
	var ids []rowkey.ID
	keys, _ := predicate.FindKeys(table, table.Key, s.Where)
	named := keys != nil
	if named {
		var err error
		ids, err = keys.IDs(p.args, nil)
		named = err == nil
		if len(ids) == 1 && s.Kind == statement.Update {
			p.onlyRow = ids[0]
		}
		// Once a prepared statement has been given a number for a string, MySQL casts the strings that
		// it is given later too, and they match rows that no query of ours would find.
		if !named && keys.CastsStrings(p.args) {
			s.Recast.Store(true)
		} else if s.Recast.Load() {
			p.retireWritten(p.schema.Catalog, s.Tables[0])
			return nil, nil
		}
	}

	change := catalog.Change{Delete: true}
	if s.Kind == statement.Update {
		change = catalog.Change{Update: true}
		change.Assigned = p.movedKeys(ids)
	}
	p.RetireReach(table.Triggered(change))
	cascades := table.Cascaded(change)
	findable := p.conn != nil && s.Source != nil && s.Source.EndParam <= len(p.args.Values)
	// A delete's children can be found, once it is certain which rows go.
	if followed := change.Delete && findable && reaches(cascades); !followed {
		p.RetireReach(cascades)
		cascades = catalog.Reach{}
	}
	switch {
	case named && !reaches(cascades):
		p.Changed(table.Name, ids...)
		return nil, nil
	case !findable:
		p.Retire(table.Name)
		return nil, nil
	}
	after, err := p.findRows(change, cascades)
	if named {
		p.Changed(table.Name, ids...)
	}
	return after, err
}

// movedKeys adds the keys that an UPDATE of the rows ids may move them to, and returns the columns
// that it alters, or nil for any.
func (p *planner) movedKeys(ids []rowkey.ID) []*catalog.Column {
	table := p.table
	assigned, known := p.assigned()
	set := func(c *catalog.Column) bool { return table.TriggerMaySet(catalog.Change{Update: true}, c) }
	if !known || slices.ContainsFunc(table.Key, set) {
		p.InsertedUnknown(table.Name)
		return nil
	}
	for _, assignment := range p.statement.Set {
		column := table.Column(assignment.Column)
		if assignment.Value.Kind == statement.Unchanged || !slices.Contains(table.Key, column) {
			continue
		}
		value := p.args.Value(assignment.Value)
		id, verdict := rowkey.Of(table.Key, []driver.Value{value})
		switch {
		case verdict != rowkey.Exact || !rowkey.Fits(column, value):
			p.InsertedUnknown(table.Name)
		case column.Class == catalog.Integer && len(ids) == 1 && ids[0] == id:
			// GORM assigns a model's key to itself, which must not count as a cascade.
			at := slices.Index(assigned, column)
			assigned = slices.Delete(assigned, at, at+1)
		default:
			p.Inserted(table.Name, id)
		}
	}
	return assigned
}

// findRows locks and adds the rows that the statement's condition selects.
//
// The statement may still touch others: below REPEATABLE READ a row can start to match in between,
// and a condition can depend on the time. So afterwards the locked rows are read again, and unless
// as many have changed as the server reports, the table is retired.
func (p *planner) findRows(change catalog.Change, cascades catalog.Reach) (afterRun, error) {
	s, table := p.statement, p.table
	giveUp := func() {
		p.Retire(table.Name)
		p.RetireReach(cascades)
	}
	list := "SELECT " + predicate.SelectList(table.Key)
	for _, column := range change.Assigned {
		list += ", CRC32(" + column.Quoted + ")" // a collision only undercounts
	}
	limit := int64(maxFound + 1)
	if s.Limit != nil {
		if n, ok := p.args.Count(*s.Limit); ok {
			limit = min(limit, n)
		}
	}
	args := p.args.Values[s.Source.FirstParam:s.Source.EndParam]
	rows, ok, err := p.lock(fmt.Sprintf("%s FROM %s LIMIT %d", list, s.Source.Text, limit), args)
	if !ok {
		giveUp()
		return nil, err
	}
	before, ids := fingerprints(table, rows)
	p.Changed(table.Name, ids...)
	if reaches(cascades) {
		if len(ids) < len(rows) {
			p.RetireReach(cascades)
		} else if err := p.followDelete(ids, cascades); err != nil {
			return nil, err
		}
	}
	if len(rows) == 1 && p.namesOneRow() {
		return nil, nil
	}
	return func(result sql.Result) error {
		affected, err := p.affected(result)
		if affected > 0 && affected <= int64(len(ids)) && err == nil {
			var changed int64
			changed, err = p.countChanged(list, before, ids)
			affected -= changed
		}
		if affected != 0 || err != nil {
			giveUp()
		}
		return err
	}, nil
}

// lock runs a SELECT FOR UPDATE. It returns false if the rows could not be had or are too many.
func (p *planner) lock(text string, args []any) (rows [][]driver.Value, ok bool, err error) {
	// Without gap locks, an UPDATE passes over locked rows that do not match. A SELECT would wait.
	waits := p.gapLocks || !p.schema.Settings.SafeNowait
	if text += " FOR UPDATE"; !waits {
		text += " NOWAIT"
	}
	set, err := p.query(text, args, waits)
	if set == nil || len(set.Rows) > maxFound {
		return nil, false, err
	}
	return set.Rows, true, nil
}

// fingerprints returns the rest of each row by the ID in its first columns. Rows without an ID are
// left out: they are never cached.
func fingerprints(table *catalog.Table, rows [][]driver.Value) (map[rowkey.ID]string, []rowkey.ID) {
	prints, ids := make(map[rowkey.ID]string, len(rows)), make([]rowkey.ID, 0, len(rows))
	for _, row := range rows {
		if id, ok := rowkey.Stored(table.Key, row[:len(table.Key)]); ok {
			prints[id], ids = fmt.Sprint(row[len(table.Key):]), append(ids, id)
		}
	}
	return prints, ids
}

// countChanged returns how many of the rows ids have gone or differ from before.
func (p *planner) countChanged(list string, before map[rowkey.ID]string, ids []rowkey.ID) (changed int64, err error) {
	if len(ids) == 0 {
		return 0, nil
	}
	// The locks are ours already. A plain read could see an older snapshot, or start one.
	rows, ok, err := p.lock(list+" FROM "+p.table.Quoted+" FORCE INDEX (PRIMARY) WHERE "+rowkey.Where(p.table.Key, ids), nil)
	if !ok {
		return 0, err
	}
	after, _ := fingerprints(p.table, rows)
	for id, old := range before {
		if current, exists := after[id]; !exists || current != old {
			changed++
		}
	}
	return changed, nil
}

// namesOneRow reports whether the conditions give a single value of a unique key.
func (p *planner) namesOneRow() bool {
	return slices.ContainsFunc(uniqueKeys(p.table), func(columns []*catalog.Column) bool {
		keys, _ := predicate.FindKeys(p.table, columns, p.statement.Where)
		if keys == nil || keys.Count != 1 {
			return false
		}
		values := make([]driver.Value, len(columns))
		keys.Tuple(p.args, 0, values)
		return fit(columns, values)
	})
}

// uniqueKeys returns the primary key and then each unique index, which is nil if it is not on whole columns.
func uniqueKeys(table *catalog.Table) [][]*catalog.Column {
	keys := [][]*catalog.Column{table.Key}
	for _, index := range table.Indexes {
		if index.Unique && index.Plain {
			keys = append(keys, index.Columns)
		} else if index.Unique {
			keys = append(keys, nil)
		}
	}
	return keys
}

func fit(columns []*catalog.Column, values []driver.Value) bool {
	for i, column := range columns {
		if !rowkey.Fits(column, values[i]) {
			return false
		}
	}
	return true
}
