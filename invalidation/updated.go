package invalidation

import (
	"context"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// Updated adds the effects of the cache's own UPDATE of some rows, which assigned no key column.
func (tx *Tx) Updated(ctx context.Context, name string, ids []rowkey.ID, columns []string) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	_, table := tx.pending.resolve(ctx, tx.invalidator, statement.Name{Name: name}, true)
	if table == nil {
		tx.pending.RetireAll()
		return
	}
	change := catalog.Change{Update: true, Assigned: []*catalog.Column{}}
	for _, name := range columns {
		if column := table.Column(name); column != nil {
			change.Assigned = append(change.Assigned, column)
		}
	}
	tx.pending.Changed(table.Name, ids...)
	tx.pending.RetireReach(table.Triggered(change))
	tx.pending.RetireReach(table.Cascaded(change))
}
