package invalidation

import (
	"context"
	"database/sql"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// followUp is the afterRun of a transaction's latest write. Its queries would replace what
// ROW_COUNT() and SHOW WARNINGS say of that write, so it waits for the next statement on a table, or
// the commit. The write's locks keep its rows as they are until then.
type followUp struct {
	planner *planner
	after   afterRun
	// result is nil for a write that was sent as a query. Its count and keys are then only in the
	// session, where the next statement replaces them.
	result sql.Result
}

// followUpLocked runs the follow-up that is waiting, if there is one. Unless it may query, it assumes the
// worst. An error is one that the application's next statement would have met in our query's place.
func (tx *Tx) followUpLocked(ctx context.Context, mayQuery bool) error {
	f := tx.waiting
	if f.after == nil {
		return nil
	}
	tx.waiting = followUp{}
	p := f.planner
	if p.ctx = ctx; !mayQuery || tx.unwatched || tx.ended {
		p.conn = nil
	}
	err := f.after(f.result)
	if err != nil { // the write stands, and the application may commit it
		p.retireWritten(p.schema.Catalog, p.statement.Tables[0])
		tx.failedLocked(err)
	}
	return err
}

// BeforeRead must precede each text of the transaction that does not go to Execute. After an
// error, the text is not to be sent.
func (tx *Tx) BeforeRead(ctx context.Context, statements []*statement.Statement) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.updated = updatedRow{}
	if tx.waiting.after == nil {
		return nil
	}
	asks := tx.invalidator.mayAsk(ctx, statements)
	// A read of a table replaces what the write left in the session, and leaves its own FOUND_ROWS().
	due := func(s *statement.Statement) bool { return s.Rewinds || len(s.Tables) > 0 && !asks }
	if tx.waiting.result != nil && !slices.ContainsFunc(statements, due) {
		return nil
	}
	return tx.followUpLocked(ctx, !asks)
}

// Unwatch says that the connection may be in use without our knowing. No moment is then safe for a
// follow-up's queries, so the transaction does without them.
func (tx *Tx) Unwatch() {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.unwatched = true
}

// mayAsk reports whether statements may ask about the one before them, so that none of our queries
// can come in between. What a stored program asks cannot be seen.
func (v *Invalidator) mayAsk(ctx context.Context, statements []*statement.Statement) bool {
	return slices.ContainsFunc(statements, func(s *statement.Statement) bool {
		return s.Asks || mayCommit(s) || v.callsStoredFunction(ctx, s)
	})
}
