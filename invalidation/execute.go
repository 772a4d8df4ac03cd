package invalidation

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/statement"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// fenceTime outlasts InnoDB's default lock wait, after which the statement of a dead writer can land.
	fenceTime = time.Minute
	// pauseTime is how long a table is not filled after NOWAIT or SKIP LOCKED was last seen on it.
	pauseTime = 10 * time.Minute
)

// Target is a connection, with the application's statement ready to run on it.
type Target interface {
	rowset.Querier
	// Run runs the statement to its end. The result is nil if it was sent as a query.
	Run(ctx context.Context) (sql.Result, error)
}

// Ender ends a transaction.
type Ender interface {
	Commit() error
	Rollback() error
}

// Write is a call of the application's that may change rows, the schema or the session.
type Write struct {
	Statements []*statement.Statement
	Args       []any
	Target     Target
	// Last is set for a write InOtherTx if the application sends nothing more before that ends.
	Last bool
	// Pooled is set for a write in a Tx whose connection then goes back to its pool, as Begin's does, so
	// that the application cannot ask it about the last statement.
	Pooled bool

	// At most one of the following is set. With none, the connection is in an unknown state.

	// Tx is the transaction that the write is in, if we will see it commit.
	Tx *Tx
	// InOtherTx is set for a write in a transaction whose commit we will not see.
	InOtherTx bool
	// Begin starts a transaction around a write that is in none, and returns its Target.
	Begin func(ctx context.Context) (Target, Ender, error)
}

// Notice takes note of statements that are about to run, and reports whether they need Execute.
func (v *Invalidator) Notice(ctx context.Context, statements []*statement.Statement) bool {
	needed := false
	for _, s := range statements {
		if s.Kind == statement.Session {
			v.Source.Taint()
		}
		if s.Impatient {
			v.pauseFills(ctx, s.Tables)
		}
		needed = needed || !isRead(s) || v.callsStoredFunction(ctx, s)
	}
	return needed
}

func isRead(s *statement.Statement) bool {
	return s.Kind == statement.Harmless || s.Kind == statement.Lookup
}

// mayCommit reports whether a statement can end the transaction that it is in.
func mayCommit(s *statement.Statement) bool {
	return !isRead(s) && !isSingleTableWrite(s) && s.Kind != statement.Write
}

func isSingleTableWrite(s *statement.Statement) bool {
	return s.Kind == statement.Insert || s.Kind == statement.Update || s.Kind == statement.Delete
}

func (v *Invalidator) callsStoredFunction(ctx context.Context, s *statement.Statement) bool {
	return slices.ContainsFunc(s.Functions, func(name statement.Name) bool {
		schema, err := v.Source.SchemaWith(ctx, name)
		return err != nil || schema.HasFunction(name)
	})
}

// pauseFills stops every instance from filling tables on which the application does not wait for
// locks: a fill's brief lock would make NOWAIT fail and SKIP LOCKED skip.
func (v *Invalidator) pauseFills(ctx context.Context, names []statement.Name) {
	schema := v.Source.LastSchema()
	for _, name := range names {
		table, ours := schema.Canonical(name)
		if last, ok := v.paused.Load(table); !ours || schema.Table(table) == nil || ok && time.Since(last.(time.Time)) < pauseTime/100 {
			continue
		}
		if state := v.Source.Trust.State(); state.Doubt == nil {
			v.paused.Store(table, time.Now())
			// If this fails, so do the fills.
			_, _ = state.Space.Invalidate(ctx, store.Invalidation{
				Changes: []store.Change{{Table: table}}, Fence: store.SharedFence(pauseTime), EveryBucket: true})
		}
	}
}

// Execute runs a write and invalidates what it touches. It returns the write's own error, or else
// one that means that the write must not be committed.
func (v *Invalidator) Execute(ctx context.Context, w Write) error {
	switch commits := slices.ContainsFunc(w.Statements, mayCommit); {
	case w.Tx != nil:
		return w.Tx.execute(ctx, w, commits)
	case commits:
		return v.fenced(ctx, w)
	case w.InOtherTx:
		tx := v.Begin(nil)
		tx.gapLocks = false // its isolation level is not known
		err := tx.run(ctx, w, !v.mayAsk(ctx, w.Statements))
		// The follow-up cannot wait, and its query must not precede a question about the write.
		followErr := tx.followUpLocked(ctx, w.Last)
		// The application may commit whatever we return, so a cancelled context must not stop this.
		return cmp.Or(err, followErr, tx.flush(context.WithoutCancel(ctx)))
	case w.Begin != nil && len(w.Statements) == 1 && !v.Source.Tainted():
		return v.wrapped(ctx, w)
	default:
		return v.fenced(ctx, w)
	}
}

func (v *Invalidator) wrapped(ctx context.Context, w Write) error {
	target, ender, err := w.Begin(ctx)
	if err != nil {
		return err
	}
	ended := false
	defer func() {
		if !ended {
			_ = ender.Rollback() // the write's error, or its panic, is the cause
		}
	}()
	tx := v.Begin(nil)
	w.Target = target
	if err := tx.run(ctx, w, true); err != nil {
		return err
	}
	ended = true
	if err = tx.Commit(ctx, ender); errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil {
		return ctx.Err() // the caller knows of no transaction
	}
	return err
}

// fenced runs a write that may be committed by the time it returns.
func (v *Invalidator) fenced(ctx context.Context, w Write) error {
	var pending effects
	pending.plan(ctx, v, w)
	if pending.empty() {
		_, err := w.Target.Run(ctx)
		return err
	}
	fence := store.NewFence(fenceTime)
	before := pending
	before.schema = false // nobody should reload until it has happened
	if err := v.settle(ctx, &before, fence); err != nil {
		return err
	}
	pending.everything, pending.tables = before.everything, before.tables

	_, err := w.Target.Run(ctx)
	if pending.schema {
		v.Source.SchemaChanged()
	} else if pending.everything {
		v.Source.Suspect() // a procedure can run DDL, but few do
	}
	// Without the server's verdict the statement may still be running, and the fence has to stay.
	if err == nil || rowset.ServerError(err) != 0 {
		fence.Life = 0
	}
	// The write is done, so this is no reason to fail it. The fence keeps readers right for now.
	if err := v.settle(context.WithoutCancel(ctx), &pending, fence); err != nil {
		v.Source.Logger.Error("cacheplugin: cannot invalidate after a write", "cause", err)
	}
	return err
}

// settle sends effects, and widens them for as long as the schema turns out to have changed.
func (v *Invalidator) settle(ctx context.Context, e *effects, fence store.Fence) error {
	for attempt := 0; ; attempt++ {
		schema, planned := v.Source.LastSchema(), len(e.written) > 0 && !e.everything
		if planned {
			var err error
			if schema, err = v.Source.Schema(ctx); err != nil || attempt > 2 {
				e.RetireAll()
			}
			if widened := e.widen(schema); attempt > 0 && !widened && !e.everything {
				return nil
			}
		}
		request := v.request(&e.Set, schema)
		request.Fence, request.Spare = fence, e.spare
		outdated, err := v.send(ctx, request)
		if err != nil || !outdated || !planned || e.schema || e.everything {
			return err
		}
		v.Source.Outdate(schema)
	}
}
