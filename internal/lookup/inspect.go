package lookup

import (
	"database/sql/driver"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// Areas returns the table as each protocol reads it, which is once unless its values depend on that.
func (r Rows) Areas() []*readpath.Area {
	t := r.origin.table
	return slices.Compact([]*readpath.Area{t.text.area, t.binary.area})
}

// Decode returns the values of one of the table's cached rows, by column name.
func (r Rows) Decode(row rowcodec.Row) map[string]driver.Value {
	t := r.origin.table
	values := make(map[string]driver.Value, len(t.columns))
	for position, column := range t.columns {
		cell := row.Cell(position)
		values[column.Name] = cell.Value(t.settings.Location)
	}
	return values
}
