package lookup

import (
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Same reports whether two loads found the same row. An Overlay's mark does not count, since it moves
// with writes to other rows.
func (o *origin) Same(a, b store.Value) bool {
	return a.Kind == b.Kind && o.table.withoutMark(a.Data) == o.table.withoutMark(b.Data)
}

func (t *table) withoutMark(data string) string {
	rest := rowcodec.Row(data)
	for range t.columns {
		rest = rest.Next(new(rowcodec.Cell))
	}
	return data[:len(data)-len(rest)]
}
