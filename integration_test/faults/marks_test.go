package faults_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// lostClears is a go-redis hook that counts the clears of items, and reports success without sending them.
// A clear voids its rows again, which would hide an entry that the marks should have kept out.
type lostClears struct{ atomic.Int64 }

func (h *lostClears) loses(command redis.Cmder) bool {
	lost := clearsItems(command)
	if lost {
		h.Add(1)
	}
	return lost
}

func (*lostClears) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *lostClears) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if h.loses(command) {
			return nil
		}
		return next(ctx, command)
	}
}

func (h *lostClears) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		return next(ctx, slices.DeleteFunc(slices.Clone(commands), h.loses))
	}
}

// keepReading reads an item for a while, and returns the number of hits.
func (n node) keepReading(while time.Duration, id, number int64) (hits int) {
	n.t.Helper()
	for began := time.Now(); time.Since(began) < while && !n.t.Failed(); time.Sleep(5 * time.Millisecond) {
		if n.want(id, number) <= cacheplugin.Redis {
			hits++
		}
	}
	return hits
}

func TestWriteWithoutRedisWaitsForALockLongerThanTheBypass(t *testing.T) {
	t.Parallel()
	update := func(db *gorm.DB) error { return db.Exec("UPDATE items SET n = 1 WHERE id = 1").Error }
	for _, c := range []struct {
		name  string
		write func(*gorm.DB) error
		// redisReturns mends the writer's link while the write is waiting.
		redisReturns bool
		// sentUnderBypass is set if the statement waits for the bypass, where otherwise only the commit does.
		sentUnderBypass bool
	}{
		{"a transaction", func(db *gorm.DB) error { return db.Transaction(update) }, false, false},
		{"a transaction while Redis returns", func(db *gorm.DB) error { return db.Transaction(update) }, true, false},
		{"autocommit", update, false, true},
		{"autocommit while Redis returns", update, true, true},
		{"a held connection while Redis returns", func(db *gorm.DB) error { return db.Connection(update) }, true, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			writer, link := w.linked(config{DeleteDelay: -1})
			reader := w.node(config{})
			reader.promote(1, 0)
			blocker := w.Plain.Begin()
			defer blocker.Rollback()
			harness.Must(t, blocker.Exec("SELECT id FROM items WHERE id = 1 FOR UPDATE").Error)
			link.Cut()
			wait := together(1, func(int) { equal(t, "the write's error", c.write(writer.DB), nil) })
			eventually(t, "the write was waiting, with the bypass raised", func() bool {
				var waiting int
				harness.Must(t, w.Plain.Raw("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE items%'").Scan(&waiting).Error)
				time.Sleep(20 * time.Millisecond)
				return waiting == 1 && !reader.Cache.Health().Trusted
			})
			// A bypass lasts two and a half leases. While Redis is away, it is extended for ten after any write.
			blocked := 14 * lease
			if c.redisReturns {
				link.Restore()
				blocked = 4 * lease
			}
			if hits := reader.keepReading(blocked, 1, 0); c.sentUnderBypass {
				equal(t, "hits while the write could land", hits, 0)
			}
			harness.Must(t, blocker.Rollback().Error)
			eventually(t, "the write landed", func() bool {
				got, err := remote.Read(t.Context(), w.Plain, 1)
				return err == nil && got.N == 1
			})
			reader.want(1, 1)
			wait()
			link.Restore()
			reader.warm(1, 1)
			writer.warm(1, 1)
		})
	}
}

func TestFilterBuiltBesideAnInsertWhoseClearIsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	client, lost := w.Client(w.Redis.Addr()), new(lostClears)
	client.AddHook(lost)
	// The lock wait timeout decides how soon the mark lapses, and only then is the filter asked.
	writer := w.Instance(harness.Setup{Cache: config{Redis: client}, DSN: func(dsn *mysql.Config) {
		dsn.Params = map[string]string{"innodb_lock_wait_timeout": "1"}
	}})
	tx := writer.Begin()
	defer tx.Rollback()
	harness.Must(t, tx.Create(&remote.Item{ID: 2, N: 2}).Error)
	w.awaitMark(2)

	reader := w.node(config{Defaults: policy{Bloom: true}})
	reader.awaitFilter()
	built := w.filterHeader()
	equal(t, "the source before the commit", reader.want(2, absent), cacheplugin.Database)
	harness.Must(t, tx.Commit().Error)
	eventually(t, "the clear was lost", func() bool { return lost.Load() > 0 })
	eventually(t, "the mark lapsed", func() bool { return reader.keepReading(gather, 2, 2) > 0 || t.Failed() })
	reader.awaitFilter()
	equal(t, "the filter is still the one built before the commit", w.filterHeader(), built)
}

func TestFlushBetweenAnnouncementAndCommit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		// wait is the time from the flush to the commit. Nothing is filled in its first lease.
		wait time.Duration
		// sent is set if the flush comes after the writer's last look at its marks, as the COMMIT is sent.
		sent bool
		// cutOff keeps the writer from learning of the flush.
		cutOff bool
	}{
		{"the commit follows at once", lease / 10, false, false},
		{"the commit follows at once without Redis", lease / 3, false, true},
		{"the transaction stays open", 2 * lease, false, false},
		{"the transaction stays open without Redis", 2 * lease, false, true},
		{"the commit is on its way", 2 * lease, true, false},
		{"the commit is on its way without Redis", 2 * lease, true, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			link := harness.Proxy(t, w.Redis.Addr())
			client := w.Client(link.Addr())
			if !c.cutOff { // Otherwise the link holds the clear back.
				client.AddHook(new(lostClears))
			}
			writer, reader := w.node(config{Redis: client}), w.node(config{})
			reader.promote(1, 0)
			tx := writer.Begin()
			defer tx.Rollback()
			harness.Must(t, remote.Write(tx, 1, 1))
			w.awaitMark(1)
			var flushed bool
			flush := func() {
				if flushed = true; c.cutOff {
					link.Cut()
				}
				equal(t, "the flush's error", w.admin.FlushAll(t.Context()).Err(), nil)
				if reader.keepReading(c.wait, 1, 0); c.cutOff && c.wait > lease {
					reader.warm(1, 0) // The writer has an entry to get rid of.
				}
			}
			if c.sent {
				w.beforeCommit.Store(&flush)
			} else {
				flush()
			}
			harness.Must(t, tx.Commit().Error)
			equal(t, "there was a flush", flushed, true)
			reader.keepReading(3*lease/2, 1, 1)
			if c.cutOff {
				link.Restore()
				reader.warm(1, 1)
			}
		})
	}
}
