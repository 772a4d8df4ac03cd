package invalidation

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Tx collects the effects of a transaction's writes until it commits.
type Tx struct {
	invalidator *Invalidator
	// gapLocks is set when a locking read waits only for rows that the write would wait for too.
	gapLocks bool

	// mu is held through each write, so that a commit on another goroutine cannot miss one.
	mu      sync.Mutex
	pending effects
	waiting followUp
	updated updatedRow
	// unwatched is set if statements may run that we are not told of.
	unwatched bool
	// ended is set once the server may have left the transaction, so that writes commit by themselves.
	ended bool
}

// Begin returns the Tx for a transaction that was started with the given options, which may be nil.
func (v *Invalidator) Begin(options *sql.TxOptions) *Tx {
	tx := &Tx{invalidator: v, gapLocks: v.Source.LastSchema().Settings.GapLocks}
	if options != nil && options.Isolation != sql.LevelDefault {
		tx.gapLocks = options.Isolation >= sql.LevelRepeatableRead
	}
	return tx
}

func (tx *Tx) execute(ctx context.Context, w Write, commits bool) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.updated = updatedRow{}
	asks := tx.invalidator.mayAsk(ctx, w.Statements)
	if err := tx.followUpLocked(ctx, !asks); err != nil {
		return err
	}
	if tx.ended = tx.ended || commits; !tx.ended {
		return tx.run(ctx, w, !asks)
	}
	if err := tx.flush(ctx); err != nil {
		return err
	}
	return tx.invalidator.fenced(ctx, w)
}

// Failed takes note of an error from any statement of the transaction. After some, such as a deadlock,
// the server has rolled it back, whether or not the application notices.
func (tx *Tx) Failed(err error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.failedLocked(err)
}

func (tx *Tx) failedLocked(err error) { tx.ended = tx.ended || rowset.EndsTransaction(err) }

// run runs a write that cannot commit, and adds its effects, but for those that it leaves to a followUp.
func (tx *Tx) run(ctx context.Context, w Write, mayQuery bool) (err error) {
	defer func() { tx.failedLocked(err) }()
	v := tx.invalidator
	if !mayQuery || len(w.Statements) > 1 || !isSingleTableWrite(w.Statements[0]) || v.Source.Tainted() {
		tx.pending.plan(ctx, v, w)
		_, err = w.Target.Run(ctx)
		return err
	}
	p := tx.pending.planner(ctx, v, w, w.Statements[0])
	p.conn, p.gapLocks, p.alone = w.Target, tx.gapLocks, w.Begin != nil || w.Last
	after, err := p.write()
	if err != nil {
		return err
	}
	// A statement that fails is rolled back, or else loses its connection and so its transaction.
	result, err := w.Target.Run(ctx)
	if err == nil {
		tx.waiting = followUp{p, after, result}
		tx.noteUpdate(p, w, result)
	}
	return err
}

func (tx *Tx) flush(ctx context.Context) error {
	if tx.pending.empty() {
		return nil
	}
	err := tx.invalidator.settle(ctx, &tx.pending, store.Fence{})
	if err == nil {
		tx.pending = effects{}
	}
	return err
}

// Commit invalidates and then commits. If it cannot invalidate, it rolls back. The context is the
// one that the transaction was started with.
func (tx *Tx) Commit(ctx context.Context, ender Ender) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	err := tx.followUpLocked(ctx, true)
	written, v := tx.pending.Set, tx.invalidator
	var prepared Ender
	if err == nil {
		prepared, err = tx.prepare(ctx, ender)
	}
	if err != nil {
		tx.pending = effects{}
		_ = ender.Rollback() // the first error is the cause
		return err
	}
	invalidated := time.Now()
	if err := prepared.Commit(); err != nil {
		return err
	}
	// The second delete is meant to follow the commit, so a slow one has it timed anew.
	if v.Delay > 0 && time.Since(invalidated) > v.Delay/2 && !written.Empty() {
		_, _ = v.Follow(context.WithoutCancel(ctx), &written, v.Source.LastSchema()) // the rows are right without it
	}
	if v.Committed != nil && !written.Empty() {
		v.Committed(ctx, written.Rows())
	}
	return nil
}
