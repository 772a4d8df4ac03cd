package invalidation

import "github.com/cacheplugin/cacheplugin/internal/store"

// Covers reports whether the set already stands for any change to a table's rows or, with
// insertsOnly, for any insert. Working out more such rows would be wasted.
func (s *Set) Covers(table string, insertsOnly bool) bool {
	t := s.tables[table]
	return s.everything || t != nil && (t.scope == store.WholeTable || insertsOnly && t.scope == store.Absences)
}
