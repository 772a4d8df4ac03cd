// Package sqlfront_test checks the database/sql front against the plain driver.
package sqlfront_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must

const (
	selectPrice = "SELECT price FROM products WHERE id = ?"
	updatePrice = "UPDATE products SET price = ? WHERE id = ?"
	updateCheap = "UPDATE products SET price = ? WHERE price < ?"
	// absent is the price of a product that does not exist.
	absent = -1
)

// shop returns a database with products 1, 2 and 3, at ten times their IDs.
func shop(t testing.TB) *harness.Env {
	env := harness.New(t)
	env.Exec("CREATE TABLE products (id BIGINT PRIMARY KEY AUTO_INCREMENT, sku VARCHAR(20) UNIQUE, price INT NOT NULL)",
		"INSERT INTO products VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', 30)")
	return env
}

// setup says how an instance differs from the usual one, which has no second delete.
type setup struct {
	cache cacheplugin.Config
	dsn   func(*mysql.Config)
	wrap  func(driver.Connector) driver.Connector
}

func interpolating(c *mysql.Config) { c.InterpolateParams = true }

// eachProtocol runs a test with arguments sent apart, as by default, and inside the text.
func eachProtocol(t *testing.T, test func(t *testing.T, dsn func(*mysql.Config))) {
	t.Run("binary", func(t *testing.T) { test(t, func(c *mysql.Config) { c.InterpolateParams = false }) })
	t.Run("text", func(t *testing.T) { test(t, interpolating) })
}

type instance struct {
	*sql.DB
	cache *cacheplugin.Cache
}

func connectorOf(env *harness.Env, dsn func(*mysql.Config)) driver.Connector {
	connector, err := mysql.NewConnector(env.DSN(dsn))
	must(env.T, err)
	return connector
}

func openDB(t testing.TB, connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() }) // some tests break its connections
	return db
}

func open(env *harness.Env, s setup) instance {
	env.T.Helper()
	inner := connectorOf(env, s.dsn)
	if s.wrap != nil {
		inner = s.wrap(inner)
	}
	s.cache.DeleteDelay = -1
	cache := env.NewCache(s.cache)
	connector, err := cache.Connector(context.Background(), inner)
	must(env.T, err)
	return instance{openDB(env.T, connector), cache}
}

// handle is a *sql.DB, *sql.Conn or *sql.Tx.
type handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

func exec(t testing.TB, db handle, query string, args ...any) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), query, args...)
	must(t, err)
}

// observe runs one query and returns how it was answered.
func observe(t testing.TB, query func(context.Context)) cacheplugin.Outcome {
	t.Helper()
	var outcomes []cacheplugin.Outcome
	query(cacheplugin.WithObserver(t.Context(), func(o cacheplugin.Outcome) { outcomes = append(outcomes, o) }))
	if len(outcomes) != 1 {
		t.Fatalf("one query was observed as %v", outcomes)
	}
	return outcomes[0]
}

// untilHit repeats a query until it is a hit.
func untilHit(t testing.TB, query func(context.Context)) {
	t.Helper()
	var last cacheplugin.Outcome
	if !harness.Eventually(10*time.Second, func() bool { last = observe(t, query); return last.Hit() }) {
		t.Fatalf("never a hit: %v", last)
	}
}

func wantRow(t testing.TB, row *sql.Row, want int) {
	t.Helper()
	got := absent
	if err := row.Scan(&got); got != want || err != nil && !errors.Is(err, sql.ErrNoRows) {
		t.Fatalf("got %d and error %v, want %d", got, err, want)
	}
}

func wantPrice(t testing.TB, db handle, id, want int) cacheplugin.Outcome {
	t.Helper()
	return observe(t, func(ctx context.Context) { t.Helper(); wantRow(t, db.QueryRowContext(ctx, selectPrice, id), want) })
}

// wantCached checks a price on every read up to and including a hit.
func wantCached(t testing.TB, db handle, id, want int) {
	t.Helper()
	untilHit(t, func(ctx context.Context) { t.Helper(); wantRow(t, db.QueryRowContext(ctx, selectPrice, id), want) })
}
