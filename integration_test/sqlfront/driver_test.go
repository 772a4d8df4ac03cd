package sqlfront_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"go.uber.org/goleak"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestAHitSendsNothingAndTheRestIsSentAndCountedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, dsn func(*mysql.Config)) {
		var spy spy
		db := open(shop(t), setup{dsn: dsn, wrap: spy.wrap})
		wantSent := func(part string, want int) {
			t.Helper()
			if got := spy.take(part); len(got) != want {
				t.Fatalf("sent %q, want %d with %q", got, want, part)
			}
		}
		wantCached(t, db, 1, 10)
		spy.take("")
		wantCached(t, db, 1, 10)
		wantSent("products", 0)

		observe(t, func(ctx context.Context) {
			wantRow(t, db.QueryRowContext(ctx, "SELECT SUM(price) FROM products WHERE id > ?", 1), 50)
		})
		wantSent("SUM", 1)
		exec(t, db, "UPDATE products SET price = price + ? WHERE id = ?", 1, 1)
		wantSent("UPDATE products", 1)
		if got := db.cache.Stats()["products"].Invalidations; got != 1 {
			t.Fatalf("%d invalidations for one write", got)
		}
		wantCached(t, db, 1, 11)

		// Only a write whose rows are not known beforehand is wrapped in a transaction.
		exec(t, db, updatePrice, 12, 1)
		wantSent("START TRANSACTION", 0)
		exec(t, db, updateCheap, 13, 15)
		wantSent("START TRANSACTION", 1)
		wantCached(t, db, 1, 13)
	})
}

func TestHitsAreServedWhileTheDatabaseIsAway(t *testing.T) {
	env := shop(t)
	proxy := harness.Proxy(t, env.MySQL.Addr())
	db := open(env, setup{dsn: func(c *mysql.Config) { c.Addr, c.Logger = proxy.Addr(), new(mysql.NopLogger) }})
	db.SetMaxIdleConns(0)
	wantCached(t, db, 1, 10)
	proxy.Cut()
	wantCached(t, db, 1, 10)
	if db.PingContext(t.Context()) == nil || db.QueryRow(selectPrice, 2).Err() == nil {
		t.Fatal("a ping or a miss succeeded without the database")
	}
	proxy.Restore()
	must(t, db.PingContext(t.Context()))
	wantCached(t, db, 2, 20)
}

func TestAConnectionThatDiedInThePoolIsReplaced(t *testing.T) {
	env, ctx := shop(t), t.Context()
	db := open(env, setup{dsn: func(c *mysql.Config) { c.Logger = new(mysql.NopLogger) }})
	db.SetMaxOpenConns(1)
	stmt, err := db.Prepare("UPDATE products SET price = price + ? WHERE id = 1")
	must(t, err)
	defer stmt.Close()
	kill := func(db handle) {
		var id, left int
		must(t, db.QueryRowContext(ctx, "SELECT CONNECTION_ID()").Scan(&id))
		env.Exec(fmt.Sprint("KILL ", id))
		harness.Eventually(10*time.Second, func() bool {
			must(t, env.Plain.Raw("SELECT COUNT(*) FROM information_schema.processlist WHERE id = ?", id).Scan(&left).Error)
			return left == 0
		})
	}
	kill(db)
	_, err = stmt.Exec(1)
	must(t, err)

	kill(db)
	conn, err := db.Conn(ctx)
	must(t, err)
	defer conn.Close()
	wantCached(t, conn, 1, 11)
	exec(t, conn, "SET @mine = 1")

	kill(conn)
	if conn.QueryRowContext(ctx, "SELECT @mine").Err() == nil {
		t.Fatal("a session was continued on another connection")
	}
}

func TestAWrappedWriteIsRetriedOnlyIfItCannotHaveBeenCommitted(t *testing.T) {
	for failing, wantErr := range map[string]error{"START TRANSACTION": nil, "UPDATE products": nil, "COMMIT": mysql.ErrInvalidConn} {
		t.Run(failing, func(t *testing.T) {
			var spy spy
			db := open(shop(t), setup{dsn: interpolating, wrap: spy.wrap})
			wantCached(t, db, 1, 10)
			spy.once(failing, func() error { return driver.ErrBadConn })
			if _, err := db.Exec("UPDATE products SET price = price + 1 WHERE price < ?", 15); !errors.Is(err, wantErr) {
				t.Fatalf("got %v, want %v", err, wantErr)
			}
			wantCached(t, db, 1, 11)
		})
	}
}

type brokenValuer struct{}

func (brokenValuer) Value() (driver.Value, error) { return nil, errors.New("no value") }

func TestArgumentsFareAsWithTheDriver(t *testing.T) {
	type productID int16
	eachProtocol(t, func(t *testing.T, dsn func(*mysql.Config)) {
		env := shop(t)
		db, plain := open(env, setup{dsn: dsn}), openDB(t, connectorOf(env, dsn))
		wantCached(t, db, 1, 10)
		for _, idle := range []int{1, 0} { // with none, every connection is yet to be dialled
			db.SetMaxIdleConns(idle)
			for _, args := range [][]any{
				{}, {1, 2}, {sql.Named("id", 1)}, {sql.Named("id", struct{}{})}, {struct{}{}}, {[]int{1}}, {brokenValuer{}}, {nil},
				{productID(1)}, {new(1)}, {"1"}, {"1x"}, {1.0}, {true}, {uint64(math.MaxUint64)}, {sql.NullInt64{Int64: 1, Valid: true}},
			} {
				for _, text := range []string{selectPrice, "SELECT price FROM products WHERE id = 1", "UPDATE products SET price = price WHERE id = ?"} {
					if got, want := query(t.Context(), db, text, args...), query(t.Context(), plain, text, args...); got != want {
						t.Errorf("%s with %#v:\n got %s\nwant %s", text, args, got, want)
					}
				}
			}
			untilHit(t, func(ctx context.Context) { wantRow(t, db.QueryRowContext(ctx, selectPrice, new(productID(1))), 10) })
		}
		if _, err := db.Prepare("SELECT nothing FROM products WHERE id = ?"); err == nil { //nolint:sqlclosecheck // there is none
			t.Error("a bad statement was prepared")
		}
	})
}

func TestRawBytesBelongToTheCaller(t *testing.T) {
	db := open(shop(t), setup{})
	scribble := func(ctx context.Context) {
		rows, err := db.QueryContext(ctx, "SELECT sku, sku FROM products WHERE id = ?", 1)
		must(t, err)
		defer rows.Close()
		var first, second sql.RawBytes
		rows.Next()
		must(t, rows.Scan(&first, &second))
		first[0] = 'x'
		if first = append(first, 'y'); string(second) != "a" {
			t.Fatalf("got %q", second)
		}
		must(t, rows.Err())
	}
	if !harness.Eventually(10*time.Second, func() bool { return observe(t, scribble).Source == cacheplugin.Local }) {
		t.Fatal("the row was never local")
	}
	untilHit(t, scribble)
}

func TestSeveralStatementsInOneString(t *testing.T) {
	env, ctx := shop(t), t.Context()
	dsn := func(c *mysql.Config) { c.MultiStatements, c.InterpolateParams = true, true }
	db, plain := open(env, setup{dsn: dsn}), openDB(t, connectorOf(env, dsn))
	wantCached(t, db, 1, 10)
	wantCached(t, db, 2, 20)

	conn, err := db.Conn(ctx)
	must(t, err)
	defer conn.Close()
	must(t, conn.Raw(func(raw any) error {
		result, err := raw.(driver.ExecerContext).ExecContext(ctx, "UPDATE products SET price = 11 WHERE id = 1; UPDATE products SET price = price + 1 WHERE id > 1", nil)
		if must(t, err); !slices.Equal(result.(mysql.Result).AllRowsAffected(), []int64{1, 2}) {
			t.Errorf("affected %v", result.(mysql.Result).AllRowsAffected())
		}
		return nil
	}))
	wantCached(t, db, 1, 11)
	wantCached(t, db, 2, 21)

	for price, text := range map[int]string{
		12: selectPrice + "; " + updatePrice + "; SELECT sku FROM products WHERE id = 2",
		13: selectPrice + "; " + updatePrice + "; SELECT nothing",
	} {
		exec(t, db, updatePrice, 0, 1)
		want := query(ctx, plain, text, 2, price, 1)
		exec(t, db, updatePrice, 0, 1)
		wantCached(t, db, 1, 0)
		if got := query(ctx, db, text, 2, price, 1); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
		wantCached(t, db, 1, price)
	}
	reads := selectPrice + "; " + selectPrice
	if got, want := query(ctx, db, reads, 1, 2), query(ctx, plain, reads, 1, 2); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

type closer struct {
	name  string
	close func(instance) error
}

func TestClosingLeavesNothingBehind(t *testing.T) {
	pool, cache := closer{"pool", func(i instance) error { return i.Close() }}, closer{"cache", func(i instance) error { return i.cache.Close() }}
	for _, order := range [][2]closer{{pool, cache}, {cache, pool}} {
		t.Run(order[0].name+" first", func(t *testing.T) {
			env := shop(t)
			client, other := env.Client(env.Redis.Addr()), open(env, setup{})
			wantCached(t, other, 1, 10)
			before := goleak.IgnoreCurrent()
			var spy spy
			db := open(env, setup{cache: cacheplugin.Config{Redis: client}, wrap: spy.wrap})
			_, err := db.cache.Warm(t.Context(), cacheplugin.Warmup{Table: "products"})
			must(t, err)
			wantCached(t, db, 2, 20)

			must(t, order[0].close(db))
			if order[0].name == "cache" {
				exec(t, db, updatePrice, 11, 1)
				wantPrice(t, db, 1, 11)
			} else if err := db.cache.InvalidateTable(t.Context(), "products"); spy.open.Load() != 0 || err == nil {
				t.Errorf("%d connections outlive the pool, and invalidating gives %v", spy.open.Load(), err)
			}
			must(t, order[1].close(db))
			must(t, db.Close())
			if spy.open.Load() != 0 || spy.closes.Load() != 1 {
				t.Errorf("%d connections are open, and the connector was closed %d times", spy.open.Load(), spy.closes.Load())
			}
			if order[0].name == "cache" {
				wantCached(t, other, 1, 11)
			}
			must(t, errors.Join(client.Close(), other.Close(), other.cache.Close()))
			goleak.VerifyNone(t, before)
		})
	}
}

func TestBadConnectorsAreRefused(t *testing.T) {
	env, ctx := shop(t), t.Context()
	cache := env.NewCache(cacheplugin.Config{})
	wrapped, err := cache.Connector(ctx, connectorOf(env, nil))
	must(t, err)
	for cause, inner := range map[string]driver.Connector{
		"nil": nil, "already": wrapped, "Unknown database": connectorOf(env, func(c *mysql.Config) { c.DBName = "nowhere" }),
	} {
		if _, err := cache.Connector(ctx, inner); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestOneCacheOnTwoDatabases(t *testing.T) {
	first, second, ctx := shop(t), shop(t), t.Context()
	second.Exec("UPDATE products SET price = 11 WHERE id = 1", "CREATE TABLE orders (id INT PRIMARY KEY)")
	db := open(first, setup{})
	connector, err := db.cache.Connector(ctx, connectorOf(second, nil))
	must(t, err)
	wantCached(t, db, 1, 10)
	wantCached(t, openDB(t, connector), 1, 11)
	must(t, db.cache.InvalidateRow(ctx, "orders", 1))
	if err := db.cache.InvalidateRow(ctx, "products", 1); err == nil || !strings.Contains(err.Error(), "cannot tell") {
		t.Fatalf("a table that both have: %v", err)
	}
}
