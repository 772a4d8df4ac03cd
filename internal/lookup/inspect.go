package lookup

import (
	"database/sql/driver"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// Caches returns the table as each protocol reads it, which is once unless its values depend on that.
func (r Rows) Caches() []*cache.TableCache {
	t := r.origin.table
	return slices.Compact([]*cache.TableCache{t.text.cache, t.binary.cache})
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
