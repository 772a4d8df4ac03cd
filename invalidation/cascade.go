package invalidation

import (
	"fmt"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// followDelete adds the rows that deleting ids changes through foreign keys. The parents are locked,
// so they can gain no children. Where the keys cannot be followed, all of reach is retired.
func (p *planner) followDelete(ids []rowkey.ID, reach catalog.Reach) error {
	type deletion struct {
		table *catalog.Table
		ids   []rowkey.ID
	}
	linked := linkedTables(p.table, map[*catalog.Table]bool{})
	if reach.Everything || slices.ContainsFunc(reach.Tables, func(t *catalog.Table) bool { return !linked[t] }) {
		p.RetireReach(reach) // a cascade passes through another database
		return nil
	}
	budget := maxFound // also what ends a cycle
	for queue := []deletion{{p.table, ids}}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for _, fk := range parent.table.Children {
			if fk.OnDelete == catalog.NoAction || len(parent.ids) == 0 {
				continue
			}
			children, ok, err := p.children(parent.table, fk, parent.ids)
			if budget -= len(children); !ok || budget < 0 {
				p.RetireReach(reach)
				return err
			}
			if len(children) == 0 {
				continue
			}
			p.Changed(fk.Child.Name, children...)
			if fk.OnDelete == catalog.Cascade {
				queue = append(queue, deletion{fk.Child, children})
			} else {
				p.RetireReach(fk.Child.Cascaded(catalog.Change{Update: true, Assigned: fk.Columns}))
			}
		}
	}
	return nil
}

// children locks the rows that refer to parents, and returns their IDs if it can name them all.
func (p *planner) children(parent *catalog.Table, fk catalog.ForeignKey, parents []rowkey.ID) ([]rowkey.ID, bool, error) {
	child := fk.Child
	sameKind := func(a, b *catalog.Column) bool {
		return a.Class == b.Class && a.Collation == b.Collation && a.Fixed == b.Fixed
	}
	if child.Uncacheable != "" || !slices.Equal(fk.Referenced, parent.Key) || !slices.EqualFunc(fk.Columns, parent.Key, sameKind) {
		return nil, false, nil
	}
	rows, ok, err := p.lock(fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d",
		predicate.SelectList(child.Key), child.Quoted, rowkey.Where(fk.Columns, parents), maxFound+1), nil)
	_, ids := fingerprints(child, rows)
	return ids, ok && len(ids) == len(rows), err
}

// linkedTables adds to linked the tables that the catalog's foreign keys lead to from table.
func linkedTables(table *catalog.Table, linked map[*catalog.Table]bool) map[*catalog.Table]bool {
	for _, fk := range table.Children {
		if !linked[fk.Child] {
			linked[fk.Child] = true
			linkedTables(fk.Child, linked)
		}
	}
	return linked
}
