package harm_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// recovery is how soon hits must return once the server is done with a write. The aim is two seconds,
// and the third allows for a busy machine.
const recovery = 3 * time.Second

var itemsWithProcedure = append(slices.Clone(items), "CREATE PROCEDURE bump(row_id INT) UPDATE items SET v = v + 1 WHERE id = row_id")

// wantHitsAgain fails the test unless a read is a hit on every program within the time for recovery.
func wantHitsAgain(t *testing.T, read func(*gorm.DB), programs ...*program) {
	t.Helper()
	deadline := time.Now().Add(recovery)
	for _, p := range programs {
		read(p.DB)
	}
	for _, p := range programs {
		if !harness.Eventually(time.Until(deadline), func() bool { return p.hit(read) }) {
			t.Fatalf("still no hit after %v: %v", recovery, p.instance.Observe(read))
		}
	}
}

// busy reports whether the server is running a statement that writes items.
func (w *world) busy() bool {
	var running int
	harness.Must(w.t, w.Plain.Raw(`SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()
		AND (info LIKE 'UPDATE items%' OR info LIKE 'CALL%')`).Scan(&running).Error)
	return running > 0
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// The client gives up on a write that waits for a row lock. The server does not notice, and runs the
// statement when it gets the lock, long after the call has returned.
func TestAbandonedWrite(t *testing.T) {
	t.Parallel()
	exec := func(text string) func(*gorm.DB) error {
		return func(db *gorm.DB) error { return db.Exec(text, 1).Error }
	}
	cases := []struct {
		name  string
		write func(*gorm.DB) error
		// expires is set if the context passes its deadline, rather than being cancelled.
		expires bool
		// blocked is how long readers try to cache the row after the call has returned.
		blocked time.Duration
		// timesOut is set if the lock is held until the server gives up too.
		timesOut bool
	}{
		// This one outlasts the second delete and a lease, so that neither can hide a mark that went early.
		{name: "by key", write: exec(increment), blocked: 2500 * time.Millisecond},
		{name: "by key, until the lock wait times out", write: exec(increment), timesOut: true},
		{name: "by condition", write: exec("UPDATE items SET v = v + 1 WHERE grp = ?"), blocked: 300 * time.Millisecond},
		{name: "on a pinned connection", write: func(db *gorm.DB) error { return db.Connection(exec(increment)) }, blocked: 700 * time.Millisecond},
		{name: "a CALL past its deadline", write: exec("CALL bump(?)"), expires: true, blocked: 700 * time.Millisecond},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, &cacheplugin.Config{}, itemsWithProcedure...)
			lockWait := "50"
			if c.timesOut {
				lockWait = "1"
			}
			writer, reader := w.start(variable("innodb_lock_wait_timeout", lockWait)), w.start()
			warm(itemIs(t, 1, 0), reader, writer)
			holder := begin(t, w.Plain)
			harness.Must(t, holder.Raw("SELECT * FROM items WHERE id = 1 FOR UPDATE").Scan(&Item{}).Error)

			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			if c.expires {
				ctx = expiring{ctx}
			}
			returned := make(chan error, 1)
			go func() { returned <- c.write(writer.WithContext(ctx)) }()
			if !harness.Eventually(patience, w.busy) {
				t.Fatal("the write never reached the server")
			}
			giveUp()
			if err := <-returned; !errors.Is(err, ctx.Err()) {
				t.Fatalf("the write gave error %v, want %v", err, ctx.Err())
			}

			began := time.Now()
			harness.Eventually(patience, func() bool {
				itemIs(t, 1, 0)(reader.DB)
				itemIs(t, 1, 0)(writer.DB)
				return time.Since(began) >= c.blocked && (!c.timesOut || !w.busy())
			})
			harness.Must(t, holder.Rollback().Error)
			if !harness.Eventually(patience, func() bool { return !w.busy() }) {
				t.Fatal("the server never finished the write")
			}

			// Whether the statement lands is up to the server, so the locking read asks it.
			var stored Item
			harness.Must(t, w.Plain.Raw("SELECT * FROM items WHERE id = 1 FOR UPDATE").Scan(&stored).Error)
			t.Logf("the write has left v = %d", stored.V)
			wantHitsAgain(t, itemIs(t, 1, stored.V), reader, writer)
		})
	}
}

func TestCallThatIsNeverSentLeavesTheCacheOn(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(*gorm.DB) error{
		"its deadline has passed": func(db *gorm.DB) error {
			ctx, cancel := context.WithTimeout(context.Background(), 0)
			defer cancel()
			return db.WithContext(ctx).Exec("CALL bump(?)", 1).Error
		},
		"an argument is missing":        func(db *gorm.DB) error { return db.Exec("CALL bump(? + ?)", 1).Error },
		"an argument cannot be encoded": func(db *gorm.DB) error { return db.Exec("CALL bump(?)", complex(1, 1)).Error },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, &cacheplugin.Config{}, itemsWithProcedure...)
			writer, reader := w.start(), w.start()
			warm(itemIs(t, 1, 0), reader, writer)
			if call(w.Plain) == nil || call(writer.DB) == nil {
				t.Fatal("the call succeeded")
			}
			wantHitsAgain(t, itemIs(t, 1, 0), reader, writer)
		})
	}
}

// lastLine is a log that keeps its last line.
type lastLine struct{ atomic.Pointer[string] }

func (l *lastLine) Write(line []byte) (int, error) {
	l.Store(new(string(line)))
	return len(line), nil
}

// The announcement is still waiting for Redis when its transaction is rolled back and the cache is closed.
func TestAnnouncementDoesNotOutliveClose(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, items...)
	link := harness.Proxy(t, w.Redis.Addr())
	var log lastLine
	client := w.Client(link.Addr())
	writer := w.Instance(harness.Setup{Cache: cacheplugin.Config{Redis: client, Logger: slog.New(slog.NewTextHandler(&log, nil))}})
	writer.Warm(itemIs(t, 1, 0))
	link.Freeze()
	defer link.Restore()
	tx := begin(t, writer.DB)
	harness.Must(t, errors.Join(tx.Exec(increment, 1).Error, tx.Rollback().Error, writer.Cache.Close()))
	log.Store(nil)
	harness.Must(t, client.Close())
	if harness.Eventually(recovery, func() bool { return log.Load() != nil }) {
		t.Errorf("the cache was still at work after Close: %s", *log.Load())
	}
}

func TestCancelledWriteOnAConnectionThatHasReadIsClearedWithIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, items...)
	p, blocker := w.start(), begin(t, w.Plain)
	harness.Must(t, blocker.Exec("SELECT * FROM items WHERE id = 1 FOR UPDATE").Error)
	err := p.Connection(func(conn *gorm.DB) error {
		harness.Must(t, conn.Session(&gorm.Session{}).Exec("SELECT 1").Error)
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return conn.WithContext(ctx).Exec("UPDATE items SET v = 5 WHERE grp = 1").Error
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the blocked write gave %v", err)
	}
	harness.Must(t, blocker.Rollback().Error)
	warm(itemIs(t, 3, 0), p)
}
