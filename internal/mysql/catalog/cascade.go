package catalog

import (
	"context"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
)

// Cascaded returns the tables that a change to t's rows can alter through foreign keys, at any
// depth and by way of other databases too. It includes t when a key leads back to it.
func (t *Table) Cascaded(change Change) Reach {
	if len(t.cascades) == 0 {
		return Reach{}
	}
	var w walk
	w.cascade(t, change, true)
	return w.reach()
}

// ForeignReach returns our tables that cascades from any change to a table outside the catalog
// can alter: one of another database, or one that the account cannot see.
func (c *Catalog) ForeignReach(name statement.Name) Reach {
	if t := c.outside[c.qualify(name)]; t != nil {
		return t.Cascaded(anyChange)
	}
	return Reach{}
}

var anyChange = Change{Insert: true, Update: true, Delete: true}

// A walk gathers the effects of a write. It allocates nothing until it finds one.
type walk struct {
	changed  []*Table
	followed map[step]bool
}

// A step is a foreign key deleting the child's rows, or else updating them.
type step struct {
	key     *ForeignKey
	deletes bool
}

// cascade follows the keys that change sets off. Triggers fire for a statement, never for a cascade.
func (w *walk) cascade(t *Table, change Change, firesTriggers bool) {
	for i := range t.cascades {
		key := &t.cascades[i]
		if change.Delete && key.OnDelete != NoAction {
			w.follow(step{key, key.OnDelete == Cascade})
		}
		if change.Update && key.OnUpdate != NoAction && t.mayUpdate(key.Referenced, change.Assigned, firesTriggers) {
			w.follow(step{key, false})
		}
	}
}

func (w *walk) follow(s step) {
	if w.followed[s] {
		return
	}
	if w.followed == nil {
		w.followed = map[step]bool{}
	}
	w.followed[s] = true
	w.changed = append(w.changed, s.key.Child)
	w.cascade(s.key.Child, Change{Delete: s.deletes, Update: !s.deletes, Assigned: s.key.Columns}, false)
}

func (w *walk) reach() Reach {
	tables := slices.DeleteFunc(w.changed, func(t *Table) bool { return t.standIn })
	slices.SortFunc(tables, byName)
	return Reach{Tables: slices.Clip(slices.Compact(tables))}
}

// mayUpdate reports whether an update that assigns some columns may change any of columns.
func (t *Table) mayUpdate(columns, assigned []*Column, firesTriggers bool) bool {
	return assigned == nil || slices.ContainsFunc(columns, func(c *Column) bool {
		return c.Position < 0 || c.Generated || c.UpdatesItself || slices.Contains(assigned, c) ||
			firesTriggers && t.TriggerMaySet(Change{Update: true}, c)
	})
}

// loadForeignKeys reads our keys, then those of each database that they refer to, and so on up:
// a cascade can leave this database and come back.
func (l *loader) loadForeignKeys(ctx context.Context) error {
	databases := []string{l.Database}
	for i := 0; i < len(databases); i++ {
		columns, err := l.read(ctx, fromKeyColumns, databases[i], "TABLE_NAME", "CONSTRAINT_NAME",
			"REFERENCED_TABLE_SCHEMA", "REFERENCED_TABLE_NAME", sortable("ORDINAL_POSITION"), "COLUMN_NAME", "REFERENCED_COLUMN_NAME")
		if err != nil {
			return err
		}
		columns = slices.DeleteFunc(columns, func(row []string) bool { return row[3] == "" }) // unique keys
		if len(columns) == 0 {
			continue
		}
		rules, err := l.loadRules(ctx, databases[i])
		if err != nil {
			return err
		}
		for parts := range runs(columns, 2) {
			first := parts[0]
			keys, visible := rules[[2]string{first[0], first[1]}]
			if !visible { // It may do either.
				keys = []ForeignKey{{OnDelete: Cascade, OnUpdate: Cascade}, {OnDelete: Clear, OnUpdate: Clear}}
			}
			for _, key := range keys {
				l.link(key, databases[i], parts)
				if !slices.ContainsFunc(databases, func(d string) bool { return l.fold(d) == l.fold(first[2]) }) {
					databases = append(databases, first[2])
				}
			}
		}
	}
	return nil
}

var actions = map[string]Action{"CASCADE": Cascade, "SET NULL": Clear, "SET DEFAULT": Clear}

// loadRules returns the actions of a database's foreign keys by table and constraint name. The
// entry of a key that only restricts is empty.
func (l *loader) loadRules(ctx context.Context, database string) (map[[2]string][]ForeignKey, error) {
	rows, err := l.read(ctx, fromConstraints, database, "TABLE_NAME", "CONSTRAINT_NAME", "DELETE_RULE", "UPDATE_RULE")
	rules := map[[2]string][]ForeignKey{}
	for _, row := range rows {
		name := [2]string{row[0], row[1]}
		rules[name] = nil
		if onDelete, onUpdate := actions[row[2]], actions[row[3]]; onDelete != NoAction || onUpdate != NoAction {
			rules[name] = []ForeignKey{{OnDelete: onDelete, OnUpdate: onUpdate}}
		}
	}
	return rules, err
}

// link completes key from its rows of KEY_COLUMN_USAGE and adds it to its parent.
func (l *loader) link(key ForeignKey, database string, parts [][]string) {
	key.Child = l.tableOrStandIn(statement.Name{Database: database, Name: parts[0][0]})
	parent := l.tableOrStandIn(statement.Name{Database: parts[0][2], Name: parts[0][3]})
	for _, part := range parts {
		key.Columns = append(key.Columns, key.Child.columnOrStandIn(part[5]))
		key.Referenced = append(key.Referenced, parent.columnOrStandIn(part[6]))
	}
	parent.cascades = append(parent.cascades, key)
	if !key.Child.standIn {
		parent.Children = append(parent.Children, key)
	}
}

func (c *Catalog) qualify(name statement.Name) statement.Name {
	if name.Database == "" {
		name.Database = c.Database
	}
	return statement.Name{Database: c.fold(name.Database), Name: c.fold(name.Name)}
}

func (l *loader) tableOrStandIn(name statement.Name) *Table {
	if canonical, ours := l.Canonical(name); ours && l.tables[canonical] != nil {
		return l.tables[canonical]
	}
	name = l.qualify(name)
	if l.outside[name] == nil {
		l.outside[name] = &Table{Name: name.Name, Quoted: Quote(name.Database) + "." + Quote(name.Name), standIn: true}
	}
	return l.outside[name]
}

// columnOrStandIn makes up a column that the account cannot see: class Other, at position -1.
func (t *Table) columnOrStandIn(name string) *Column {
	if c := t.Column(name); c != nil {
		return c
	}
	return &Column{Name: name, Quoted: Quote(name), Position: -1}
}
