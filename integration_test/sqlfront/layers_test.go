package sqlfront_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"maps"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

type product struct{ ID, Price int }

func gormOver(t *testing.T, pool *sql.DB, prepare bool) *gorm.DB {
	t.Helper()
	db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard, PrepareStmt: prepare})
	must(t, err)
	return db
}

// gormPrice returns a lookup through GORM that fails the test unless product 1 has a price.
func gormPrice(t *testing.T, db *gorm.DB, want int) func(context.Context) {
	return func(ctx context.Context) {
		t.Helper()
		var got product
		if err := db.WithContext(ctx).Take(&got, 1).Error; err != nil || got.Price != want {
			t.Fatalf("GORM got %d and error %v, want %d", got.Price, err, want)
		}
	}
}

// With db.Use as well, a query passes both fronts, and only one of them may count it.
func TestGORMOverAConnector(t *testing.T) {
	for variant := range 4 {
		use, prepare := variant&1 > 0, variant&2 > 0
		t.Run(fmt.Sprintf("use=%t,prepared=%t", use, prepare), func(t *testing.T) {
			env := shop(t)
			pool, other := open(env, setup{}), open(env, setup{})
			db := gormOver(t, pool.DB, prepare)
			if use {
				must(t, db.Use(pool.cache))
			}
			counts := func() cacheplugin.TableStats { return pool.cache.Stats()["products"] }
			untilHit(t, gormPrice(t, db, 10))
			before := counts()
			if outcome := observe(t, gormPrice(t, db, 10)); !outcome.Hit() || counts().Hits() != before.Hits()+1 {
				t.Errorf("a second lookup was answered by %v, and counted as %d hits", outcome, counts().Hits()-before.Hits())
			}
			if outcome := wantPrice(t, pool, 1, 10); !outcome.Hit() {
				t.Errorf("a lookup on the pool was answered by %v", outcome)
			}

			bypasses := func() map[string]uint64 {
				all := map[string]uint64{}
				for _, table := range pool.cache.Stats() {
					for reason, n := range table.Bypasses {
						all[reason] += n
					}
				}
				return all
			}
			take := func(db *gorm.DB) error { return db.Take(&product{}, 1).Error }
			for _, c := range []struct {
				reason string
				read   func(*gorm.DB) error
			}{
				{"no_key", func(db *gorm.DB) error { return db.Find(&[]product{}, "price = ?", 10).Error }},
				{"not_lookup", func(db *gorm.DB) error { return db.Model(&product{}).Count(new(int64)).Error }},
				{"not_lookup", func(db *gorm.DB) error { return db.Raw("SELECT SUM(price) FROM products").Scan(new(int)).Error }},
				{"not_lookup", func(db *gorm.DB) error { return db.Raw("SELECT MAX(price) FROM products").Row().Scan(new(int)) }},
				{"locking_read", func(db *gorm.DB) error { return take(db.Clauses(clause.Locking{Strength: "UPDATE"})) }},
				{"skipped", func(db *gorm.DB) error { return take(cacheplugin.Skip(db)) }},
				{"transaction", func(db *gorm.DB) error { return db.Transaction(take) }},
			} {
				want := bypasses()
				want[c.reason]++
				outcome := observe(t, func(ctx context.Context) { must(t, c.read(db.WithContext(ctx))) })
				if got := bypasses(); outcome.Reason.String() != c.reason || !maps.Equal(got, want) {
					t.Errorf("a query was answered by %v and left the bypasses at %v, want %v", outcome, got, want)
				}
			}

			wantCached(t, other, 1, 10)
			must(t, db.Model(&product{ID: 1}).Update("price", 11).Error)
			wantCached(t, other, 1, 11)
			untilHit(t, gormPrice(t, db, 11))
			if got := counts().Invalidations; got != 1 {
				t.Errorf("%d invalidations for one write", got)
			}
		})
	}
}

// minimal hides every optional method of a driver's connections, statements and rows.
type (
	minimal     struct{ driver.Connector }
	minimalConn struct{ driver.Conn }
	minimalStmt struct{ driver.Stmt }
	minimalRows struct{ driver.Rows }
)

func (m minimal) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := m.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return minimalConn{conn}, nil
}

func (c minimalConn) Prepare(text string) (driver.Stmt, error) {
	stmt, err := c.Conn.Prepare(text)
	if err != nil {
		return nil, err
	}
	return minimalStmt{stmt}, nil
}

func (s minimalStmt) Query(args []driver.Value) (driver.Rows, error) {
	rows, err := s.Stmt.Query(args) //nolint:staticcheck // This is the method that a driver must have.
	if err != nil {
		return nil, err
	}
	return minimalRows{rows}, nil
}

func TestADriverWithOnlyTheRequiredMethods(t *testing.T) {
	wrap := func(inner driver.Connector) driver.Connector { return minimal{inner} }
	for name, start := range map[string]func(*testing.T, *harness.Env) (*sql.DB, *gorm.DB){
		"Connector": func(t *testing.T, env *harness.Env) (*sql.DB, *gorm.DB) {
			pool := open(env, setup{wrap: wrap}).DB
			return pool, gormOver(t, pool, false)
		},
		"db.Use": func(t *testing.T, env *harness.Env) (*sql.DB, *gorm.DB) {
			pool := openDB(t, wrap(connectorOf(env, nil)))
			return pool, env.Adopt(gormOver(t, pool, false), cacheplugin.Config{DeleteDelay: -1}).DB
		},
	} {
		t.Run(name, func(t *testing.T) {
			env, ctx := shop(t), t.Context()
			pool, db := start(t, env)
			plain, other := openDB(t, wrap(connectorOf(env, nil))), open(env, setup{})
			wantEverywhere := func(price int) {
				t.Helper()
				wantCached(t, other, 1, price)
				untilHit(t, gormPrice(t, db, price))
			}
			untilHit(t, gormPrice(t, db, 10))
			wantEverywhere(10)
			must(t, pool.Ping())
			exec(t, pool, updatePrice, 11, 1)
			wantEverywhere(11)
			exec(t, pool, updateCheap, 12, 15)
			wantEverywhere(12)
			must(t, db.Model(&product{ID: 1}).Update("price", 13).Error)
			wantEverywhere(13)
			exec(t, pool, "INSERT INTO products (sku, price) VALUES (?, 0) ON DUPLICATE KEY UPDATE price = ?", "a", 14)
			wantEverywhere(14)
			tx, err := pool.Begin()
			must(t, err)
			exec(t, tx, updatePrice, 99, 1)
			must(t, tx.Rollback())
			wantEverywhere(14)

			for _, args := range [][]any{{1}, {2}, {9}, {}, {sql.Named("id", 1)}, {struct{}{}}} {
				if got, want := query(ctx, pool, selectPrice, args...), query(ctx, plain, selectPrice, args...); got != want {
					t.Errorf("with %#v:\n got %s\nwant %s", args, got, want)
				}
			}
			for _, options := range []*sql.TxOptions{{ReadOnly: true}, {Isolation: sql.LevelSerializable}} {
				_, got := pool.BeginTx(ctx, options)
				if _, want := plain.BeginTx(ctx, options); fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("a transaction with %+v gave error %v, want %v", options, got, want)
				}
			}
		})
	}
}
