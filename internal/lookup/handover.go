package lookup

import (
	"context"

	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Handover returns the handover of a row that the transaction on conn has updated, or nil if the row
// is not worth one.
func (r *Reader) Handover(name string, id rowkey.ID, conn rowset.Querier) *readpath.Handover {
	r.mu.Lock()
	t := r.tables[name]
	r.mu.Unlock()
	if t == nil || !t.described.Load() || t.rules.Overlay != nil {
		return nil
	}
	view := t.usual()
	if view.origin.binary { // its query is prepared first, and no time limit covers that
		return nil
	}
	return view.area.Handover(id, func() readpath.Origin { return inWriter{view.origin.through(conn)} })
}

// inWriter is an origin on a writer's transaction.
type inWriter struct{ *origin }

// Load implements readpath.Origin. A plain read could see an older snapshot, and a NOWAIT that
// failed could end the transaction. The time limit is for MySQL's wait behind a FLUSH TABLES.
func (o inWriter) Load(ctx context.Context, ids []rowkey.ID, _ bool) ([]store.Value, error) {
	return o.query(ctx, "/*+ MAX_EXECUTION_TIME(50) */ ", ids, o.table.shareLock()+" SKIP LOCKED")
}
