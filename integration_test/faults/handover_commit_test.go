package faults_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// These tests check that the query of a handover never changes what becomes of the commit.

// awaitSession waits until one of the database's sessions meets a condition on the process list.
func (w *world) awaitSession(condition string) {
	w.t.Helper()
	eventually(w.t, condition, func() (found bool) {
		query := "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE db = DATABASE() AND " + condition
		harness.Must(w.t, w.Plain.Raw(query).Scan(&found).Error)
		return found
	})
}

func TestCommitWhileAReadIsOnItsWay(t *testing.T) {
	t.Parallel()
	for name, update := range map[string]string{
		"handover":  "UPDATE items SET n = 1 WHERE id = 1",
		"follow-up": "UPDATE items SET n = 1 WHERE n = 0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			n := w.node(config{DeleteDelay: -1})
			n.crowd()
			tx := n.Begin()
			harness.Must(t, tx.Exec(update).Error)
			committed := make(chan struct{})
			read := together(1, func(int) {
				if rows, err := tx.Statement.ConnPool.QueryContext(t.Context(), "SELECT SLEEP(0.3)"); err == nil {
					<-committed
					_ = rows.Close() // the commit has closed them
				}
			})
			w.awaitSession("info = 'SELECT SLEEP(0.3)'")
			err := tx.Commit().Error
			close(committed)
			read()
			harness.Must(t, err)
			n.promote(1, 1)
		})
	}
}

// The read waits for another caller's prepare of its text, which waits for the transaction's connection.
func TestCommitDoesNotWaitForAReadThatCannotStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := node{w.Instance(harness.Setup{GORM: gorm.Config{PrepareStmt: true}}), t}
	pool, err := n.DB.DB()
	harness.Must(t, err)
	pool.SetMaxOpenConns(1)
	tx := n.Begin()
	harness.Must(t, remote.Write(tx, 1, 1))
	count := func(db *gorm.DB) (wait func()) {
		return together(1, func(int) { db.Model(&remote.Item{}).Count(new(int64)) })
	}
	waits := pool.Stats().WaitCount
	outside := count(n.DB)
	eventually(t, "the prepare waited", func() bool { return pool.Stats().WaitCount > waits })
	inside := count(tx.Session(&gorm.Session{}))
	time.Sleep(100 * time.Millisecond)
	defer time.AfterFunc(patience, func() { tx.Session(&gorm.Session{}).Rollback() }).Stop()
	harness.Must(t, tx.Session(&gorm.Session{}).Commit().Error)
	outside()
	inside()
	n.warm(1, 1)
}

// pausing calls pause when it is first asked whether it is done: by database/sql, about to take a connection.
type pausing struct {
	context.Context
	pause func()
}

func (c pausing) Done() <-chan struct{} {
	c.pause()
	return c.Context.Done()
}

// A read that began before the update is sent late and loses a deadlock, after which a COMMIT succeeds
// and does nothing. The frozen link leaves room for it after the handover's query.
func TestRowOfADeadlockVictimIsNotHandedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 64)
	n, link := w.linked(config{DeleteDelay: -1})
	n.crowd()
	tx, rival := n.Begin(), w.Plain.Begin()
	paused, resume := make(chan struct{}), make(chan struct{})
	ctx := pausing{t.Context(), sync.OnceFunc(func() { close(paused); <-resume })}
	read := together(1, func(int) {
		_, err := tx.Statement.ConnPool.ExecContext(ctx, "SELECT n FROM items WHERE id = 2 FOR UPDATE")
		equal(t, "the read lost a deadlock", err != nil, true)
	})
	<-paused
	harness.Must(t, remote.Write(tx, 1, -5))
	harness.Must(t, rival.Exec("UPDATE items SET n = 1 WHERE id IN (2, 3, 4, 5, 6, 7, 8, 9)").Error) // the heavier one wins
	rivalDone := together(1, func(int) {
		harness.Must(t, errors.Join(rival.Exec("SELECT 1 FROM items WHERE id = 1 FOR UPDATE").Error, rival.Rollback().Error))
	})
	w.awaitSession("info LIKE '% FOR UPDATE'")

	link.Freeze()
	time.AfterFunc(20*time.Millisecond, func() { close(resume); read(); link.Restore() })
	harness.Must(t, tx.Commit().Error)
	read()
	rivalDone()
	n.promote(1, 0)
}

// MySQL makes a query of the table wait for the flush, which waits for the report. A COMMIT does not wait.
func TestHandoverDoesNotWaitForAFlush(t *testing.T) {
	t.Parallel()
	for _, column := range []string{"DOUBLE", "FLOAT"} { // the second is read by a prepared statement
		t.Run(column, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 2)
			w.Exec("ALTER TABLE items ADD weight " + column)
			n := node{w.Instance(harness.Setup{Cache: config{DeleteDelay: -1}}), t}
			holder := w.Plain.Begin()
			harness.Must(t, holder.Exec("UPDATE items SET n = 1 WHERE id = 2").Error)
			report := together(1, func(int) { harness.Must(t, w.Plain.Exec("SELECT 1 FROM items WHERE id = 2 FOR UPDATE").Error) })
			w.awaitSession("info LIKE '% FOR UPDATE'")
			n.crowd()
			tx := n.Begin()
			harness.Must(t, remote.Write(tx, 1, 1))
			flush := together(1, func(int) { harness.Must(t, w.Plain.Exec("FLUSH LOCAL TABLES items").Error) })
			w.awaitSession("state LIKE 'Waiting for table%'")
			equal(t, "the commit waited", timed(func() { harness.Must(t, tx.Commit().Error) }) > patience/2, false)
			harness.Must(t, holder.Rollback().Error)
			report()
			flush()
			n.promote(1, 1)
		})
	}
}

// Rolling back to a savepoint at the start of a transaction gives up its locks.
func TestUndoneUpdateIsNotHandedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := w.node(config{DeleteDelay: -1})
	n.crowd()
	before := w.lookups.Load()
	harness.Must(t, n.Transaction(func(tx *gorm.DB) error {
		return errors.Join(tx.SavePoint("s").Error, remote.Write(tx, 1, 1), tx.RollbackTo("s").Error)
	}))
	equal(t, "queries", w.lookups.Load()-before, 0)
	n.promote(1, 0)
}

func TestCancellationDuringAHandover(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := w.node(config{DeleteDelay: -1})
	var err error
	eventually(t, "there was a handover", func() bool {
		n.crowd()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.beforeLookup.Store(new(func() { cancel(); time.Sleep(100 * time.Millisecond) }))
		defer w.beforeLookup.Store(nil)
		err = remote.Write(n.WithContext(ctx), 1, 1)
		return ctx.Err() != nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	n.promote(1, 0)
}
