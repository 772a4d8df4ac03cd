package lookup

import (
	"context"
	"database/sql/driver"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// Overlay shows lookups the writes that are queued for a table's rows and not yet in the database.
//
// Each row is loaded with a position that says how much of the queue it includes. The queued writes are
// read before the rows are, so each acknowledged write is either among them or already in the row,
// and the position tells when it is both.
type Overlay interface {
	// Position returns a SELECT of one value, which is run as a subquery of the table's loads.
	Position(table *catalog.Table) string
	// Pending returns a Patch for each of the rows that has queued writes. On failure it has none.
	Pending(ctx context.Context, table *catalog.Table, ids []rowkey.ID) map[rowkey.ID]Patch
}

// Patch applies the queued writes that position does not include to the values of a row's visible columns.
type Patch func(row []driver.Value, position driver.Value)

// patch applies patches to the reading's entries.
func (r *reading) patch(patches map[rowkey.ID]Patch) {
	width := len(r.table.columns)
	for i, id := range r.ids {
		entry, patch := &r.entries[i], patches[id]
		if patch == nil || entry.Kind != cache.Present {
			continue
		}
		values, rest := make([]driver.Value, width+1), rowcodec.Row(entry.Data)
		for c := range values {
			var cell rowcodec.Cell
			rest = rest.Next(&cell)
			values[c] = cell.Value(r.table.settings.Location)
		}
		patch(values[:width], values[width])
		if row, ok := rowcodec.Encode(values); ok {
			entry.Data = string(row)
		}
	}
}
