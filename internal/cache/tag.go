package cache

import (
	"net/url"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// Scope is how much a Tag covers.
type Scope uint8

// The scopes.
const (
	// Row is the slot of one ID.
	Row Scope = iota
	// Absences is every "not found" of a table, and its Bloom filter.
	Absences
	// WholeTable is every entry of a table.
	WholeTable
	// Everything is every entry of the namespace.
	Everything
	// standing is WholeTable for a table that gains nothing from the cache: see usage.go.
	standing
)

// Tag names something that a write can change. Table is empty for Everything, and ID unless the scope is Row.
type Tag struct {
	Table string   `json:"t,omitempty"`
	Scope Scope    `json:"s,omitempty"`
	ID    rowid.ID `json:"i,omitempty"`
}

// VersionID names a slot in each table that no row has and every write to the table voids. Whatever
// depends on the table as a whole depends on that slot.
const VersionID rowid.ID = "|version"

// name returns the tag as the scripts know it. A row's is the end of its slot's key.
func (t Tag) name() string {
	table := url.QueryEscape(t.Table)
	switch t.Scope {
	case Row:
		return table + ":" + string(t.ID)
	case Absences:
		return table + "|absences"
	case Everything:
		return "|all"
	default:
		return table
	}
}
