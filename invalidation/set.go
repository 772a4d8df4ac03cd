package invalidation

import (
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/trust"
)

// Set is what some writes have made stale. Its zero value is empty. Its size is bounded: past
// predicate.MaxKeys rows of a table, it retires the table, or for inserts its absences.
type Set struct {
	everything, schema bool
	tables             map[string]*tableSet
}

type tableSet struct {
	scope             store.Scope
	changed, inserted []rowkey.ID
}

func (s *Set) table(name string) *tableSet {
	t := s.tables[name]
	if t == nil {
		if s.tables == nil {
			s.tables = map[string]*tableSet{}
		}
		t = &tableSet{}
		s.tables[name] = t
	}
	return t
}

// Changed adds rows that were updated or deleted.
func (s *Set) Changed(table string, ids ...rowkey.ID) {
	t := s.table(table)
	t.add(&t.changed, ids, store.WholeTable)
}

// Inserted adds rows that did not exist before.
func (s *Set) Inserted(table string, ids ...rowkey.ID) {
	t := s.table(table)
	t.add(&t.inserted, ids, store.Absences)
}

func (t *tableSet) add(list *[]rowkey.ID, ids []rowkey.ID, overflow store.Scope) {
	if t.scope == store.WholeTable {
		return
	}
	// Repeats are removed only now and then, which keeps adding linear.
	if *list = append(*list, ids...); len(*list) > 2*predicate.MaxKeys {
		if *list = distinct(*list); len(*list) > predicate.MaxKeys {
			*list, t.scope = nil, max(t.scope, overflow)
		}
	}
}

func distinct(ids []rowkey.ID) []rowkey.ID {
	slices.Sort(ids)
	return slices.Compact(ids)
}

// InsertedUnknown adds rows whose keys are not known, and which did not exist before.
func (s *Set) InsertedUnknown(table string) {
	t := s.table(table)
	t.scope = max(t.scope, store.Absences)
}

// Retire adds every row of a table.
func (s *Set) Retire(table string) { *s.table(table) = tableSet{scope: store.WholeTable} }

// RetireReach adds what triggers or cascades can change.
func (s *Set) RetireReach(reach catalog.Reach) {
	s.everything = s.everything || reach.Everything
	for _, table := range reach.Tables {
		s.Retire(table.Name)
	}
}

// RetireAll adds every row of every table.
func (s *Set) RetireAll() { s.everything = true }

// SchemaChanged makes every instance reload its catalog.
func (s *Set) SchemaChanged() { s.schema = true }

// Empty reports whether there is nothing to invalidate.
func (s *Set) Empty() bool { return !s.everything && !s.schema && len(s.tables) == 0 }

// Rows returns the rows that the set names one by one, by table.
func (s *Set) Rows() map[string][]rowkey.ID {
	rows := map[string][]rowkey.ID{}
	for name, t := range s.tables {
		if ids := t.ids(); len(ids) > 0 {
			rows[name] = ids
		}
	}
	return rows
}

func (t *tableSet) ids() []rowkey.ID {
	if t.scope == store.WholeTable {
		return nil
	}
	return distinct(slices.Concat(t.changed, t.inserted))
}

// changes returns the set in the store's terms.
func (s *Set) changes() []store.Change {
	if s.everything {
		return []store.Change{{Scope: store.Everything}}
	}
	if len(s.tables) == 0 {
		return []store.Change{{Table: trust.Table}} // never cached: it only carries the schema's version
	}
	changes := make([]store.Change, 0, len(s.tables))
	for name, t := range s.tables {
		changes = append(changes, store.Change{Table: name, Scope: t.scope, IDs: append(t.ids(), store.VersionID)})
	}
	return changes
}
