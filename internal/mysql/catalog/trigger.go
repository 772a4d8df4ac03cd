package catalog

import (
	"context"
	"slices"
	"strings"
)

// events is a set of the kinds of write that fire triggers.
type events uint8

const (
	onInsert events = 1 << iota
	onUpdate
	onDelete
	allEvents = onInsert | onUpdate | onDelete
)

func (c Change) events() (e events) {
	if c.Insert {
		e |= onInsert
	}
	if c.Update {
		e |= onUpdate
	}
	if c.Delete {
		e |= onDelete
	}
	return e
}

// A trigger is judged by the words of its body alone, so it is taken to write whatever it mentions.
type trigger struct {
	events    events
	before    bool
	text      string
	unbounded bool      // it runs code that we have not read
	tables    []*Table  // those it mentions
	sets      []*Column // those of its own row that it may assign
}

// Triggered returns what t's visible triggers can alter on a change, through further triggers and
// cascades too. A trigger cannot write its own table, so t is there only if a cascade leads back.
func (t *Table) Triggered(change Change) Reach { return t.triggered[change.events()] }

// TriggerMaySet reports whether a visible BEFORE trigger for a change may alter the value that is
// stored in column.
func (t *Table) TriggerMaySet(change Change, column *Column) bool {
	fired := change.events() &^ onDelete
	for _, tr := range t.triggers {
		if tr.before && tr.events&fired != 0 && (slices.Contains(tr.sets, column) || column.Generated && len(tr.sets) > 0) {
			return true
		}
	}
	return false
}

func (l *loader) loadFunctions(ctx context.Context) error {
	rows, err := l.read(ctx, fromRoutines, l.Database, "ROUTINE_NAME", "ROUTINE_TYPE")
	for _, row := range rows {
		if row[1] != "PROCEDURE" {
			l.functions = append(l.functions, row[0])
		}
	}
	return err
}

func (l *loader) loadTriggers(ctx context.Context) error {
	rows, err := l.read(ctx, fromTriggers, l.Database,
		"EVENT_OBJECT_TABLE", "EVENT_MANIPULATION", "ACTION_TIMING", "ACTION_STATEMENT", "SQL_MODE")
	if err != nil || len(rows) == 0 {
		return err
	}
	scope, err := l.newScope(ctx)
	if err != nil {
		return err
	}
	for _, row := range rows {
		t := l.tables[l.fold(row[0])]
		if t == nil {
			continue
		}
		on := func(event string) bool { return strings.Contains(row[1], event) }
		tr := &trigger{
			events: Change{Insert: on("INSERT"), Update: on("UPDATE"), Delete: on("DELETE")}.events(),
			before: row[2] == "BEFORE",
			text:   row[3],
			// In MariaDB's Oracle mode a procedure runs without CALL.
			unbounded: row[3] == "" || strings.Contains(row[4], "ORACLE"),
		}
		if err := scope.resolve(ctx, t, tr); err != nil {
			return err
		}
		t.triggers = append(t.triggers, tr)
	}
	for _, t := range l.sorted {
		for fired := onInsert; fired <= allEvents && t.triggers != nil; fired++ {
			t.triggered[fired] = t.fire(fired)
		}
	}
	return nil
}

// fire follows t's triggers for some events. A table that they mention may be changed in any way.
func (t *Table) fire(fired events) Reach {
	var w walk
	written := []*Table{t}
	seen := map[*Table]bool{t: true}
	for i := 0; i < len(written); i++ {
		for _, tr := range written[i].triggers {
			if i == 0 && tr.events&fired == 0 {
				continue
			}
			if tr.unbounded {
				return Reach{Everything: true}
			}
			for _, target := range tr.tables {
				if !seen[target] {
					seen[target] = true
					written = append(written, target)
					w.changed = append(w.changed, target)
					w.cascade(target, anyChange, true)
				}
			}
		}
	}
	return w.reach()
}

// A scope holds what the words of a trigger may refer to.
type scope struct {
	*loader
	targets []*Table            // tables and stand-ins
	others  []string            // the other databases
	opaque  map[string][]string // what opaqueNames returned, by database
}

func (l *loader) newScope(ctx context.Context) (*scope, error) {
	s := &scope{loader: l, targets: slices.Concat(l.sorted, l.standIns()), opaque: map[string][]string{}}
	rows, err := l.query(ctx, " FROM information_schema.SCHEMATA", "SCHEMA_NAME")
	for _, row := range rows {
		if l.fold(row[0]) != l.fold(l.Database) {
			s.others = append(s.others, row[0])
		}
	}
	return s, err
}

// resolve finds what a trigger of t can write.
func (s *scope) resolve(ctx context.Context, t *Table, tr *trigger) error {
	b := newBody(tr.text)
	tr.unbounded = tr.unbounded || b.has["call"] || b.mentionsAny(s.functions)
	for _, target := range s.targets {
		if b.mentions(target.Name) {
			tr.tables = append(tr.tables, target)
			tr.unbounded = tr.unbounded || target.View
		}
	}
	for _, database := range s.others {
		if b.mentions(database) {
			names, err := s.opaqueNames(ctx, database)
			if err != nil {
				return err
			}
			tr.unbounded = tr.unbounded || b.mentionsAny(names)
		}
	}
	tr.sets = b.assigned(t, tr.unbounded)
	return nil
}

// opaqueNames returns the routines, views and tables with triggers of another database: whatever
// there could write back to ours.
func (s *scope) opaqueNames(ctx context.Context, database string) ([]string, error) {
	if names, loaded := s.opaque[database]; loaded {
		return names, nil
	}
	var names []string
	for from, columns := range map[source][]string{
		fromRoutines: {"ROUTINE_NAME"},
		fromTriggers: {"EVENT_OBJECT_TABLE"},
		fromTables:   {"TABLE_NAME", "TABLE_TYPE"},
	} {
		rows, err := s.read(ctx, from, database, columns...)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if from != fromTables || isView(row[1]) {
				names = append(names, row[0])
			}
		}
	}
	s.opaque[database] = names
	return names, nil
}
