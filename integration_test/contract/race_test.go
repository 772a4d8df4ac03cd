package contract_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/mysql/errcode"
)

// fillText is in every query that loads rows for the cache.
const fillText = "FORCE INDEX (PRIMARY)"

// patient keeps a lease alive for as long as a test holds its reader.
func patient() harness.Setup {
	setup := steady()
	setup.Cache.Defaults.FillWait = 20 * time.Second
	return setup
}

func TestLongTransaction(t *testing.T) {
	f := newFleet(t)
	f.writer = f.Instance(harness.Setup{Cache: cacheplugin.Config{DeleteDelay: 20 * time.Millisecond}})
	f.changes(func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			must(t, tx.Model(&Item{ID: 1}).Update("qty", 11).Error)
			must(t, tx.Create(&Item{ID: 4}).Error)
			time.Sleep(60 * time.Millisecond)
			f.agree(item(1), item(4))
			return nil
		})
	}, item(1), item(4))
}

func TestRolledBackWritesAreNeverCached(t *testing.T) {
	f := newFleet(t)
	doomed := func(tx *gorm.DB) error {
		must(t, tx.Model(&Item{ID: 1}).Update("qty", 11).Error)
		must(t, tx.Create(&Item{ID: 4, Qty: 40}).Error)
		var own []Item
		if must(t, tx.Find(&own, []int{1, 4}).Error); len(own) != 2 || own[0].Qty != 11 {
			t.Errorf("the transaction read %v", own)
		}
		f.agree(item(1), item(4))
		return errRollBack
	}
	_ = f.writer.Transaction(doomed)
	f.cached(item(1), item(4))
	f.changes(func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			_ = tx.Transaction(doomed)
			return tx.Delete(&Item{}, 2).Error
		})
	}, item(2))
	f.cached(item(1), item(4))
}

// The lease check is what makes this pass.
func TestReaderPausedBeforeItsStore(t *testing.T) {
	for name, write := range map[string]struct {
		id   int
		text string
	}{
		"update":           {1, "UPDATE items SET qty = 11 WHERE id = 1"},
		"insert":           {4, "INSERT INTO items VALUES (4, 'd', 40)"},
		"unknown insert":   {4, "INSERT INTO items SELECT 4, 'd', 40"},
		"table is retired": {1, "TRUNCATE items"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			paused, tap := tapped(f.Env, patient())
			resume := tap.hold(t, fillText, true, func() { item(write.id)(paused.DB) })
			must(t, f.writer.Exec(write.text).Error)
			resume()
			must(t, paused.Cache.Close()) // waits for the store
			f.cached(item(write.id))
		})
	}
}

func TestLaterReadDoesNotJoinAnOlderLoad(t *testing.T) {
	f := newFleet(t)
	paused, tap := tapped(f.Env, patient())
	resume := tap.hold(t, fillText, true, func() { item(1)(paused.DB) })
	must(t, f.writer.Model(&Item{ID: 1}).Update("qty", 11).Error)
	paused.Warm(f.same(item(1)))
	resume()
	paused.WantHit(f.same(item(1)))
}

// The marks are what make this pass. The write is held at the last moment before it becomes visible, which
// for a write by key is before its statement, and for the others before the COMMIT that the cache adds.
func TestReadBetweenAnnouncementAndCommit(t *testing.T) {
	for name, c := range map[string]struct {
		write, lastStep string
		id              int
	}{
		"by key":        {"UPDATE items SET qty = 11 WHERE id = 1", "UPDATE items", 1},
		"given key":     {"INSERT INTO items VALUES (4, 'd', 40)", "INSERT INTO items", 4},
		"by condition":  {"DELETE FROM items WHERE qty = 10", "COMMIT of DELETE FROM items", 1},
		"generated key": {"INSERT INTO items (qty) VALUES (40)", "COMMIT of INSERT INTO items", 4},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			writer, tap := tapped(f.Env, steady())
			f.cached(item(1), item(4))
			var err error
			commit := tap.hold(t, c.lastStep, false, func() { err = writer.Exec(c.write).Error })
			for range 3 {
				f.agree(item(1), item(4))
				if outcome := f.reader.Observe(f.same(item(c.id)))[0]; outcome.Hit() {
					t.Errorf("a row that is about to change was answered by %v", outcome)
				}
			}
			commit()
			must(t, err)
			f.cached(item(1), item(4))
		})
	}
}

const doomedWriter = "CACHEPLUGIN_DOOMED_WRITER"

// writeUntilKilled is the child process of TestKilledWriter. It commits once its input has a line.
func writeUntilKilled(dsn, redisURL string) error {
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return err
	}
	db, err := gorm.Open(gormmysql.Open(dsn))
	if err != nil {
		return err
	}
	if err := db.Use(cacheplugin.New(cacheplugin.Config{Redis: redis.NewClient(options), DeleteDelay: -1, RedisTimeout: 500 * time.Millisecond})); err != nil {
		return err
	}
	return db.Transaction(func(tx *gorm.DB) error {
		err := tx.Exec("UPDATE items SET qty = 11 WHERE id = 1").Error
		fmt.Println("updated")
		_, _ = fmt.Scanln()
		return err
	})
}

func TestKilledWriter(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1))
	link := harness.Proxy(t, f.MySQL.Addr())
	dsn := f.DSN(func(c *mysql.Config) {
		c.Addr, c.Params = link.Addr(), map[string]string{"innodb_lock_wait_timeout": "1"}
	})
	child := osexec.CommandContext(t.Context(), os.Args[0], dsn.FormatDSN(), f.Redis.URL())
	child.Env, child.Stderr = append(os.Environ(), doomedWriter+"=1"), os.Stderr
	input, err := child.StdinPipe()
	must(t, err)
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	_, err = fmt.Fscanln(output, new(string))
	must(t, err)

	// The announcement reaches Redis, while the COMMIT stays in the link.
	link.Freeze()
	_, err = fmt.Fprintln(input)
	must(t, err)
	if !harness.Eventually(20*time.Second, func() bool { return !f.reader.Observe(f.same(item(1)))[0].Hit() }) {
		t.Fatal("the writer did not announce its write")
	}
	time.Sleep(300 * time.Millisecond) // usually enough for the COMMIT to be sent, and it is right either way
	must(t, child.Process.Kill())
	_ = child.Wait() // it was killed
	f.agree(item(1), item(1))
	link.Restore()
	f.Exec("SELECT 1 FROM items WHERE id = 1 FOR UPDATE") // waits for the transaction's end

	// The dead writer's marks last for its lock wait timeout and ten seconds more.
	current := f.same(item(1))
	if !harness.Eventually(15*time.Second, func() bool {
		time.Sleep(20 * time.Millisecond)
		return f.reader.Observe(current)[0].Hit()
	}) {
		t.Fatal("the row was never cached again")
	}
	f.cached(item(1))
}

func TestContextExpiresWhileAWriteWaitsForALock(t *testing.T) {
	for name, way := range map[string]func(*gorm.DB, func(*gorm.DB) error) error{
		"pool":       func(db *gorm.DB, write func(*gorm.DB) error) error { return write(db) },
		"connection": (*gorm.DB).Connection,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.cached(item(1))
			blocker := f.Plain.Begin()
			defer blocker.Rollback()
			must(t, blocker.Exec("SELECT 1 FROM items WHERE id = 1 LOCK IN SHARE MODE").Error)
			ctx, cancel := context.WithCancel(t.Context())
			go func() { defer cancel(); f.awaitStatements("UPDATE items", 1) }()
			if err := way(f.writer.WithContext(ctx), exec("UPDATE items SET qty = 11 WHERE id = 1")); !errors.Is(err, context.Canceled) {
				t.Fatalf("got %v", err)
			}
			f.agree(item(1), item(1))
			must(t, blocker.Commit().Error) // an abandoned autocommit statement lands now
			f.awaitStatements("UPDATE items", 0)
			f.agree(item(1), item(1))
		})
	}
}

// awaitStatements waits until the server is running n statements that start with a text.
func (f fleet) awaitStatements(text string, n int) {
	if !harness.Eventually(20*time.Second, func() bool {
		var running int
		f.Plain.Raw("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE ?", text+"%").Scan(&running)
		return running == n
	}) {
		f.T.Errorf("there were never %d of %q", n, text)
	}
}

// After a deadlock the server has left the transaction, so later statements commit one by one.
func TestWritesAfterAnIgnoredDeadlock(t *testing.T) {
	scan := func(text string) func(*gorm.DB) error {
		return func(tx *gorm.DB) error { return tx.Raw(text).Scan(&[]Item{}).Error }
	}
	// A range sends its columns before it meets the lock, so the error comes among the rows.
	const ranged = "SELECT id FROM items WHERE id BETWEEN 2 AND 3 AND qty > 0 FOR UPDATE"
	for name, victim := range map[string]func(*gorm.DB) error{
		"write":     scan("UPDATE items SET qty = 0 WHERE id = 2"),
		"condition": scan("UPDATE items SET qty = 0 WHERE sku = 'b'"),
		"read":      scan("SELECT * FROM items WHERE id = 2 FOR UPDATE"),
		"rows":      scan(ranged),
		"row":       func(tx *gorm.DB) error { return tx.Raw(ranged).Row().Scan(new(int)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			tx, heavier := f.writer.Begin(), f.Plain.Begin()
			defer tx.Rollback()
			must(t, tx.Exec("UPDATE items SET qty = 0 WHERE id = 1").Error)
			must(t, heavier.Exec("UPDATE items SET qty = 21 WHERE id = 2").Error)
			must(t, heavier.Exec("INSERT INTO items (qty) VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9)").Error)
			done := make(chan error)
			go func() {
				done <- errors.Join(heavier.Exec("UPDATE items SET qty = 12 WHERE id = 1").Error, heavier.Commit().Error)
			}()
			err := victim(tx)
			if must(t, <-done); errcode.Of(err) != errcode.Deadlock {
				t.Fatalf("got %v, want a deadlock", err)
			}
			f.changes(func(*gorm.DB) error { return tx.Exec("UPDATE items SET qty = 31 WHERE id = 3").Error }, item(3))
		})
	}
}

func TestPhantomAtReadCommitted(t *testing.T) {
	for _, text := range []string{"UPDATE items SET sku = NULL WHERE qty = 10", "DELETE FROM items WHERE qty = 10"} {
		t.Run(text[:6], func(t *testing.T) {
			f := newFleet(t)
			writer, tap := tapped(f.Env, steady())
			var err error
			resume := tap.hold(t, text, false, func() {
				err = writer.Transaction(exec(text), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
			})
			// Row 2 starts to match after the write has been planned, and just before it is sent.
			f.changes(exec("UPDATE items SET qty = 10 WHERE id = 2"), item(2))
			f.changes(func(*gorm.DB) error { resume(); return err }, item(2))
		})
	}
}

func TestSecondDelete(t *testing.T) {
	f := newFleet(t)
	const delay = 2 * time.Second
	writer := f.Instance(harness.Setup{Cache: cacheplugin.Config{DeleteDelay: delay}})
	began := time.Now()
	must(t, writer.Model(&Item{ID: 1}).Update("qty", 11).Error)
	ended := time.Now()
	f.cached(item(1), item(2))
	if time.Since(began) > delay {
		t.Log("the row was cached too late to be subject to the second delete")
		return
	}
	// Now the entry is as wrong as one that was filled from a lagging replica.
	f.Exec("UPDATE items SET qty = 12 WHERE id = 1")
	time.Sleep(time.Until(ended.Add(delay + 50*time.Millisecond)))
	f.cached(item(1))
	f.reader.WantHit(f.same(item(2)))
}
