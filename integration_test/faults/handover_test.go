package faults_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// crowd gives item 1 the number 0 and a new copy, and reads that often enough for a handover.
func (n node) crowd() {
	n.t.Helper()
	harness.Must(n.t, n.Exec("REPLACE INTO items (id, n, body) VALUES (1, 0, '')").Error)
	for range 500 {
		n.promote(1, 0)
	}
}

// interrupt has n set item 1 to 1, with action run by a hook around the commit of its handover. It
// returns the write's error. A stall makes the row too quiet for a handover, so it may take several tries.
func (n node) interrupt(hook *atomic.Pointer[func() error], action func() error) (err error) {
	n.t.Helper()
	eventually(n.t, "there was a handover", func() bool {
		n.crowd()
		hook.Store(&action)
		err = remote.Write(n.DB, 1, 1)
		return hook.Swap(nil) == nil
	})
	return err
}

func TestCrowdedRowStaysInMemoryAcrossItsOwnUpdates(t *testing.T) {
	t.Parallel()
	const add = "UPDATE items SET n = n + 1 WHERE id = ?"
	for name, addOne := range map[string]func(*gorm.DB) error{
		"model":      func(db *gorm.DB) error { return db.Model(&remote.Item{ID: 1}).Update("n", gorm.Expr("n + 1")).Error },
		"autocommit": func(db *gorm.DB) error { return db.Exec(add, 1).Error },
		"prepared":   func(db *gorm.DB) error { return db.Session(&gorm.Session{PrepareStmt: true}).Exec(add, 1).Error },
		"savepoint": func(db *gorm.DB) error {
			return db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.SavePoint("s").Error, tx.Exec(add, 1).Error, tx.RollbackTo("s").Error, tx.Exec(add, 1).Error)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			c := config{DeleteDelay: -1}
			n, other := w.node(c), w.node(c)
			eventually(t, "three updates cost one query each, and no read left memory", func() bool {
				n.crowd()
				other.promote(1, 0)
				before, local := w.lookups.Load(), true
				for number := range int64(3) {
					harness.Must(t, addOne(n.DB))
					local = n.want(1, number+1) == cacheplugin.Local && local
				}
				queries := w.lookups.Load() - before
				other.want(1, 3)
				return local && queries == 3
			})
		})
	}
}

func TestQuietRowCostsItsWriterNoQuery(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	n := w.node(config{DeleteDelay: -1})
	n.promote(1, 0)
	before := w.lookups.Load()
	n.write(1, 1)
	n.write(2, 1)
	equal(t, "queries", w.lookups.Load()-before, 0)
}

func TestHandoverHoldsOnlyWhatWasCommitted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := w.node(config{DeleteDelay: -1})
	broken := func() error { return errors.New("the connection broke") }

	equal(t, "a commit that was not sent failed", n.interrupt(&w.beforeCommit, broken) != nil, true)
	n.promote(1, 0)
	equal(t, "a commit that was not answered failed", n.interrupt(&w.afterCommit, broken) != nil, true)
	n.promote(1, 1)

	for _, last := range []struct {
		statement string
		number    int64
	}{{"DELETE FROM items WHERE id = 1", absent}, {"UPDATE items SET n = 2 WHERE n = 1", 2}, {"UPDATE items SET id = 9 WHERE id = 1", absent}} {
		n.crowd()
		harness.Must(t, n.Transaction(func(tx *gorm.DB) error {
			return errors.Join(remote.Write(tx, 1, 1), tx.Exec(last.statement).Error)
		}))
		n.warm(1, last.number)
	}
}

// The old row is right until the commit is sent, and the new one once it has landed. Neither read may
// wait for an answer that is slow to come.
func TestReadsDuringTheCommitOfAHandover(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := w.node(config{DeleteDelay: -1, Defaults: policy{FillWait: patience}})
	for number, hook := range []*atomic.Pointer[func() error]{&w.beforeCommit, &w.afterCommit} {
		harness.Must(t, n.interrupt(hook, func() error {
			equal(t, "the read waited for the commit", timed(func() { n.want(1, int64(number)) }) > patience/2, false)
			return nil
		}))
		n.promote(1, 1)
	}
}

// The row changes again after the commit, and before the writer has heard of that.
func TestWriteOvertakesAHandover(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(w *world, other, holder node) error{
		"another instance": func(_ *world, other, _ node) error { return remote.Write(other.DB, 1, 2) },
		"the same":         func(_ *world, _, holder node) error { return remote.Write(holder.DB, 1, 2) },
		"table": func(w *world, other, _ node) error {
			w.Exec("UPDATE items SET n = 2")
			return other.Cache.InvalidateTable(w.t.Context(), "items")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			c := config{DeleteDelay: -1}
			other, holder := w.node(c), w.node(c)
			harness.Must(t, holder.interrupt(&w.afterCommit, func() error { return change(w, other, holder) }))
			holder.promote(1, 2)
		})
	}
}

// A write on a pinned connection invalidates first, and lands whenever it gets the lock.
func TestRevokedCopyIsNotHandedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: -1}
	other, holder := w.node(c), w.node(c)
	eventually(t, "there was a handover", func() bool {
		holder.crowd()
		revoked := false
		w.afterLookup.Store(new(func() { revoked = other.Cache.InvalidateRow(t.Context(), "items", 1) == nil }))
		defer w.afterLookup.Store(nil)
		holder.write(1, 1)
		return revoked
	})
	w.Exec("UPDATE items SET n = 2")
	holder.promote(1, 2)
}

// The holder hears nothing, so only the end of the lease that it began with keeps it right.
func TestHandoverDoesNotLengthenTheLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: -1}
	other := w.node(c)
	holder, link := w.linked(c)
	harness.Must(t, holder.interrupt(&w.afterCommit, func() error { return nil }))
	for began := time.Now(); time.Since(began) < 2*lease/3; time.Sleep(10 * time.Millisecond) {
		for range 100 {
			holder.want(1, 1)
		}
		holder.write(1, 0)
		holder.write(1, 1)
	}
	link.Freeze()
	defer link.Restore()
	other.write(1, 2)
	holder.want(1, 2)
}

func TestSecondDeleteReachesAHandedOverCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const delay = lease / 5
	n := w.node(config{DeleteDelay: delay})
	eventually(t, "a copy with a long lease was handed over", func() bool {
		w.Exec("UPDATE items SET n = 0")
		harness.Must(t, n.Cache.InvalidateRow(t.Context(), "items", 1))
		time.Sleep(2 * delay)
		for range 500 {
			n.promote(1, 0)
		}
		n.write(1, 1)
		return n.want(1, 1) == cacheplugin.Local
	})
	w.Exec("UPDATE items SET n = -5")
	time.Sleep(delay + 50*time.Millisecond)
	n.want(1, -5)
}

// The update matches the row without changing it, so the transaction's snapshot goes on showing an older one.
func TestHandoverReadsPastTheSnapshot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := node{w.Instance(harness.Setup{Cache: config{DeleteDelay: -1}, DSN: func(dsn *mysql.Config) { dsn.ClientFoundRows = true }}), t}
	eventually(t, "there was a handover", func() bool {
		n.write(1, -5)
		harness.Must(t, n.Transaction(func(tx *gorm.DB) error {
			harness.Must(t, tx.First(new(remote.Item), 1).Error)
			n.crowd()
			return remote.Write(tx, 1, 0)
		}))
		return n.want(1, 0) == cacheplugin.Local
	})
}

func TestRowThatOutgrowsTheLimitIsNotHandedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const limit = 1000
	n := w.node(config{DeleteDelay: -1, Defaults: policy{MaxRowBytes: limit}})
	eventually(t, "the writer read the row", func() bool {
		n.crowd()
		before := w.lookups.Load()
		harness.Must(t, n.Exec(fmt.Sprintf("UPDATE items SET n = 1, body = '%s' WHERE id = 1", strings.Repeat("a", 2*limit))).Error)
		return w.lookups.Load() > before
	})
	equal(t, "it is held", n.want(1, 1) == cacheplugin.Local, false)
}
