package sqlfront_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/mysql/errcode"
)

func begin(t *testing.T, db instance, options *sql.TxOptions) *sql.Tx {
	tx, err := db.BeginTx(t.Context(), options)
	must(t, err)
	return tx
}

func TestTransactions(t *testing.T) {
	env := shop(t)
	writer, reader := open(env, setup{}), open(env, setup{})
	wantCached(t, reader, 1, 10)
	wantCached(t, reader, 4, absent)
	for _, commit := range []bool{false, true} {
		tx := begin(t, writer, nil)
		exec(t, tx, updatePrice, 11, 1)
		exec(t, tx, "INSERT INTO products VALUES (4, 'd', 40)")
		exec(t, tx, "SAVEPOINT s")
		exec(t, tx, updatePrice, 21, 2)
		exec(t, tx, "ROLLBACK TO s")
		if outcome := wantPrice(t, tx, 1, 11); outcome.Source != cacheplugin.Bypass {
			t.Fatalf("a read in a transaction: %v", outcome)
		}
		wantPrice(t, tx, 4, 40)
		wantPrice(t, reader, 1, 10)
		wantPrice(t, reader, 2, 20)
		wantPrice(t, reader, 4, absent)
		if commit {
			must(t, tx.Commit())
		} else {
			must(t, tx.Rollback())
		}
	}
	wantCached(t, reader, 1, 11)
	wantCached(t, reader, 2, 20)
	wantCached(t, writer, 4, 40)
}

func TestTransactionOptionsAndLocksReachTheServer(t *testing.T) {
	env := shop(t)
	db := open(env, setup{})
	wantCached(t, db, 1, 10)
	tx := begin(t, db, &sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: true})
	wantPrice(t, tx, 1, 10)
	exec(t, db, updatePrice, 11, 1)
	wantPrice(t, tx, 1, 11)
	const errReadOnly = 1792
	if _, err := tx.Exec(updatePrice, 12, 1); errcode.Of(err) != errReadOnly {
		t.Fatalf("a write in a read-only transaction: %v", err)
	}
	must(t, tx.Commit())

	wantCached(t, db, 1, 11)
	tx = begin(t, db, nil)
	wantRow(t, tx.QueryRow(selectPrice+" FOR UPDATE", 1), 11)
	if env.Plain.Exec(selectPrice+" FOR UPDATE NOWAIT", 1).Error == nil {
		t.Fatal("the row was not locked")
	}
	must(t, tx.Commit())
}

func TestATransactionBegunInSQLIsNeitherCachedNorCommitted(t *testing.T) {
	for _, opening := range []string{"BEGIN", "SET autocommit = 0", "CALL opening()"} {
		t.Run(opening, func(t *testing.T) {
			env := shop(t)
			env.Exec("CREATE PROCEDURE opening() START TRANSACTION")
			writer, reader := open(env, setup{}), open(env, setup{})
			conn, err := writer.Conn(t.Context())
			must(t, err)
			defer conn.Close()
			for _, end := range []string{"ROLLBACK", "COMMIT"} {
				wantCached(t, reader, 1, 10)
				exec(t, conn, opening)
				exec(t, conn, updatePrice, 11, 1)
				wantPrice(t, conn, 1, 11)
				wantPrice(t, reader, 1, 10)
				exec(t, conn, end)
			}
			wantCached(t, reader, 1, 11)
		})
	}
}

func TestAWriteAfterADeadlockIsInvalidatedAtOnce(t *testing.T) {
	env := shop(t)
	db := open(env, setup{})
	// The server rolls back the transaction that has written less.
	victim, winner := begin(t, db, nil), begin(t, db, nil)
	exec(t, winner, "INSERT INTO products (price) VALUES (1), (2), (3), (4)")
	exec(t, winner, updatePrice, 21, 2)
	wantRow(t, victim.QueryRow(selectPrice+" FOR UPDATE", 1), 10)
	done := make(chan error)
	go func() {
		_, err := winner.Exec(updatePrice, 11, 1)
		done <- errors.Join(err, winner.Commit())
	}()
	err := victim.QueryRow("SELECT price FROM products WHERE id > ? FOR UPDATE", 1).Scan(new(int))
	if must(t, <-done); errcode.Of(err) != errcode.Deadlock {
		t.Fatalf("no deadlock: %v", err)
	}
	wantCached(t, db, 3, 30)
	exec(t, victim, updatePrice, 31, 3) // commits by itself
	wantCached(t, db, 3, 31)
	must(t, victim.Rollback())
}

func TestAPausedFillStoresNothingOld(t *testing.T) {
	for _, c := range []struct {
		write      string
		id, before int
	}{{"UPDATE products SET price = 99 WHERE id = 1", 1, 10}, {"INSERT INTO products VALUES (4, 'd', 99)", 4, absent}} {
		env := shop(t)
		var spy spy
		writer, reader := open(env, setup{}), open(env, setup{dsn: interpolating, wrap: spy.wrap})
		wantCached(t, reader, 2, 20)
		paused, resume := make(chan struct{}), make(chan struct{})
		spy.once("FORCE INDEX (PRIMARY)", func() error {
			close(paused)
			<-resume
			return nil
		})
		var slow sync.WaitGroup
		got := absent
		slow.Go(func() { _ = reader.QueryRow(selectPrice, c.id).Scan(&got) })
		<-paused
		exec(t, writer, c.write)
		wantPrice(t, reader, c.id, 99) // must not join the old load
		close(resume)
		if slow.Wait(); got != c.before {
			t.Fatalf("the paused reader got %d", got)
		}
		wantCached(t, reader, c.id, 99)
		wantCached(t, writer, c.id, 99)
	}
}

func TestAFillBetweenAnnouncementAndCommitStoresNothing(t *testing.T) {
	env := shop(t)
	client, reader := env.Client(env.Redis.Addr()), open(env, setup{cache: cacheplugin.Config{DisableLocal: true}})
	var hook afterScript
	client.AddHook(&hook)
	writer := open(env, setup{cache: cacheplugin.Config{Redis: client}})
	wantCached(t, reader, 1, 10)
	var between error
	var outcome cacheplugin.Outcome
	hook.action.Store(new(func() {
		ctx := cacheplugin.WithObserver(t.Context(), func(o cacheplugin.Outcome) { outcome = o })
		between = reader.QueryRowContext(ctx, selectPrice, 1).Scan(new(int))
	}))
	exec(t, writer, updatePrice, 11, 1)
	if hook.action.Load() != nil {
		t.Fatal("the write was not announced")
	}
	if must(t, between); outcome.Reason.String() != "row_busy" {
		t.Fatalf("the read in between: %v", outcome)
	}
	wantCached(t, reader, 1, 11)
}

func TestContexts(t *testing.T) {
	env := shop(t)
	var spy spy
	db := open(env, setup{dsn: func(c *mysql.Config) { c.InterpolateParams, c.Logger = true, new(mysql.NopLogger) }, wrap: spy.wrap})
	db.SetMaxOpenConns(1)
	wantCached(t, db, 1, 10)

	ctx, cancel := context.WithCancel(t.Context())
	spy.once("UPDATE products", func() error { cancel(); return nil })
	if _, err := db.ExecContext(ctx, updateCheap, 11, 15); !errors.Is(err, context.Canceled) {
		t.Fatalf("a write cancelled before its commit: %v", err)
	}
	if err := db.QueryRowContext(ctx, selectPrice, 1).Err(); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled read: %v", err)
	}
	wantRow(t, db.QueryRow("SELECT price + 0 FROM products WHERE id = 1"), 10) // not in a leftover transaction

	abandon := func(text string, args ...any) {
		locker := env.Plain.Begin()
		must(t, locker.Exec(selectPrice+" FOR UPDATE", 1).Error)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := db.ExecContext(ctx, text, args...); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a write that waits for a lock: %v", err)
		}
		wantPrice(t, db, 1, 10)
		must(t, locker.Commit().Error)
	}
	abandon(updateCheap, 12, 15)
	wantRow(t, db.QueryRow(selectPrice+" FOR UPDATE", 1), 10) // queues behind the abandoned write
	wantCached(t, db, 1, 10)

	// A write by key has no transaction around it, so the server may still commit it, as without the cache.
	abandon(updatePrice, 12, 1)
	var stored int
	must(t, db.QueryRow(selectPrice+" FOR UPDATE", 1).Scan(&stored))
	wantCached(t, db, 1, stored)
}

func TestQueriesGoOnWithoutRedis(t *testing.T) {
	t.Parallel()
	env := shop(t)
	proxy := harness.Proxy(t, env.Redis.Addr())
	cutOff, other := open(env, setup{cache: cacheplugin.Config{Redis: env.Client(proxy.Addr())}}), open(env, setup{})
	cutOff.SetMaxOpenConns(1)
	wantCached(t, other, 1, 10)
	proxy.Cut()
	exec(t, cutOff, updatePrice, 11, 1)
	wantPrice(t, other, 1, 11)
	wantPrice(t, cutOff, 1, 11)
}

func TestNoReaderSeesAnOlderRowThanWasWritten(t *testing.T) {
	env := shop(t)
	writer, reader := open(env, setup{}), open(env, setup{})
	reader.SetMaxOpenConns(3)
	ctx, stop := context.WithCancel(t.Context())
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer stop()
	for range 4 {
		crowd.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
				if err := reader.QueryRow(selectPrice, 1).Scan(new(int)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for price := range 100 {
		exec(t, writer, updatePrice, price, 1)
		wantCached(t, reader, 1, price)
	}
}
