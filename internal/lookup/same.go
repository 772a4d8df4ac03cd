package lookup

import (
	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// Same reports whether two loads found the same row. An Overlay's position does not count, since it moves
// with writes to other rows.
func (o *origin) Same(a, b cache.Value) bool {
	return a.Kind == b.Kind && o.table.withoutPosition(a.Data) == o.table.withoutPosition(b.Data)
}

func (t *table) withoutPosition(data string) string {
	rest := rowcodec.Row(data)
	for range t.columns {
		rest = rest.Next(new(rowcodec.Cell))
	}
	return data[:len(data)-len(rest)]
}
