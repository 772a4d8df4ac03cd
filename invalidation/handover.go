package invalidation

import (
	"context"
	"database/sql"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Handover replaces this instance's copy of a row at the commit of an update, instead of dropping it.
type Handover interface {
	// Old returns the version of the copy, which the invalidation is to spare.
	Old() string
	// Read loads the row inside the transaction.
	Read(ctx context.Context) error
	// Commit ends the old copy, calls commit, and holds what was read for at most life.
	Commit(life time.Duration, commit func() error) error
}

// updatedRow is a row that a transaction's latest statement has updated by its key, and so has locked.
// Any later statement forgets it, since a ROLLBACK TO can give up the lock.
type updatedRow struct {
	table string
	id    rowkey.ID
	conn  rowset.Querier
}

// noteUpdate remembers a row for a handover.
func (tx *Tx) noteUpdate(p *planner, w Write, result sql.Result) {
	if p.onlyRow == "" || result == nil || w.Begin == nil && !w.Pooled {
		return
	}
	if rows, err := result.RowsAffected(); rows == 1 && err == nil {
		tx.updated = updatedRow{p.table.Name, p.onlyRow, w.Target}
	}
}

// handover returns nil if there is none to make, or the connection may not be queried.
func (tx *Tx) handover() Handover {
	v, row := tx.invalidator, tx.updated
	if v.Handover == nil || row.conn == nil || tx.unwatched || tx.ended || v.Source.Tainted() || tx.pending.Covers(row.table, false) {
		return nil
	}
	return v.Handover(row.table, row.id, row.conn)
}

// prepare invalidates, and returns what is to commit.
func (tx *Tx) prepare(ctx context.Context, ender Ender) (Ender, error) {
	h := tx.handover()
	if h == nil {
		return ender, tx.flush(ctx)
	}
	// Side by side, so that the row stays locked no longer for being read.
	tx.pending.spare = h.Old()
	flushed := make(chan error, 1)
	go func() { flushed <- tx.flush(ctx) }()
	err := h.Read(ctx)
	switch flushErr := <-flushed; {
	case flushErr != nil:
		return nil, flushErr
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case rowset.EndsTransaction(err):
		return nil, err // after any other error, the commit is no worse off
	}
	life := store.Lease
	if delay := tx.invalidator.Delay; delay > 0 {
		life = delay // the second delete
	}
	return handingOver{ender, h, life}, nil
}

// handingOver is an Ender that commits by way of a Handover.
type handingOver struct {
	Ender
	handover Handover
	life     time.Duration
}

func (h handingOver) Commit() error { return h.handover.Commit(h.life, h.Ender.Commit) }
