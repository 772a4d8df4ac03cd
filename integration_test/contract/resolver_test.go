package contract_test

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// resolving starts an instance with dbresolver, which is installed before the cache or after it.
func resolving(env *harness.Env, setup harness.Setup, before bool, resolver *dbresolver.DBResolver) *harness.Instance {
	if before {
		db := env.Open(setup)
		must(env.T, db.Use(resolver))
		return env.Adopt(db, setup.Cache)
	}
	instance := env.Instance(setup)
	must(env.T, instance.Use(resolver))
	return instance
}

func dialectors(env *harness.Env) []gorm.Dialector {
	pool, err := env.Open(harness.Setup{}).DB()
	must(env.T, err)
	return []gorm.Dialector{mysql.New(mysql.Config{Conn: pool})}
}

func TestResolverWithAPausedReplica(t *testing.T) {
	t.Parallel()
	primary := harness.PrivateMySQL(t)
	replica, err := primary.StartReplica(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = replica.Close() })
	for variant := range 8 {
		before, prepared, sources := variant&1 > 0, variant&2 > 0, variant&4 > 0
		t.Run(fmt.Sprintf("before=%t,prepared=%t,sources=%t", before, prepared, sources), func(t *testing.T) {
			env := harness.NewOn(t, primary, nil)
			env.Exec(items...)
			lagging := &harness.Env{T: t, MySQL: replica, Database: env.Database}
			control := (&harness.Env{T: t, MySQL: replica}).Open(harness.Setup{})
			if !harness.Eventually(30*time.Second, func() bool { return control.Table(env.Database+".items").Take(&Item{}, 3).Error == nil }) {
				t.Fatal("the replica did not catch up")
			}
			must(t, control.Exec("STOP REPLICA").Error)
			defer control.Exec("START REPLICA")

			start := func() *harness.Instance {
				config := dbresolver.Config{Replicas: dialectors(lagging)}
				if sources {
					config.Sources = dialectors(env)
				}
				setup := harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1}, GORM: gorm.Config{PrepareStmt: prepared}}
				return resolving(env, setup, before, dbresolver.Register(config).SetMaxOpenConns(8))
			}
			f := fleet{env, start(), start()}
			f.changes(func(db *gorm.DB) error { return db.Model(&Item{ID: 1}).Update("qty", 11).Error }, item(1))
			f.changes(exec("DELETE FROM items WHERE qty = ?", 20), item(2))
			f.changes(func(db *gorm.DB) error { return db.Create(&Item{Qty: 40}).Error }, item(4))
			f.changes(func(db *gorm.DB) error {
				return db.Clauses(dbresolver.Write).Transaction(exec("UPDATE items SET qty = 41 WHERE id = 4"))
			}, item(4))
			f.changes(func(db *gorm.DB) error {
				return db.Transaction(func(tx *gorm.DB) error {
					_ = tx.Transaction(func(tx *gorm.DB) error { tx.Delete(&Item{}, 1); return errRollBack })
					return tx.Save(&Item{ID: 3, Qty: 31}).Error
				})
			}, item(3))
			_ = f.writer.Transaction(func(tx *gorm.DB) error { tx.Delete(&Item{}, 1); return errRollBack })
			f.cached(item(1))

			var stale Item
			if must(t, f.reader.Where("qty < 15").Take(&stale).Error); stale.Qty != 10 {
				t.Errorf("a query that is not a lookup read %v, so it did not go to the paused replica", stale)
			}
			pool, err := f.writer.DB.DB()
			must(t, err)
			must(t, pool.Ping())
		})
	}
}

func TestResolverWithAnotherDatabase(t *testing.T) {
	for _, before := range []bool{false, true} {
		t.Run(fmt.Sprint("before=", before), func(t *testing.T) {
			root, env := newFleet(t), harness.New(t)
			env.Exec(items[0], "INSERT INTO items VALUES (1, 'other', 0)")
			root.cached(item(1))
			routed := resolving(root.Env, steady(), before, dbresolver.Register(dbresolver.Config{Sources: dialectors(env)}, "items"))
			f := fleet{env, routed, env.Instance(steady())}
			f.changes(func(db *gorm.DB) error { return db.Model(&Item{ID: 1}).Update("qty", 1).Error }, item(1))
			f.changes(exec("UPDATE items SET qty = 2 WHERE id = 1"), item(1))
			f.Exec("UPDATE items SET qty = 3 WHERE id = 1")
			must(t, routed.Cache.InvalidateRow(t.Context(), "items", 1))
			f.cached(item(1))
			root.reader.WantHit(root.same(item(1)))
		})
	}
}

func TestResolverRetiresNoTable(t *testing.T) {
	for _, first := range []bool{false, true} {
		for _, sources := range []bool{false, true} {
			t.Run(fmt.Sprint("first=", first, " sources=", sources), func(t *testing.T) {
				f := newFleet(t)
				config := dbresolver.Config{Replicas: dialectors(f.Env)}
				if sources {
					config.Sources = dialectors(f.Env)
				}
				f.writer = resolving(f.Env, steady(), first, dbresolver.Register(config))
				f.cached(item(3))
				f.changes(func(db *gorm.DB) error { return db.Model(&Item{}).Where("qty < 25").Update("qty", 1).Error }, item(1), item(2))
				f.reader.WantHit(f.same(item(3)))
			})
		}
	}
}

func TestCallbackUnderResolverSeesItsOwnRowCount(t *testing.T) {
	f := newFleet(t)
	f.writer = resolving(f.Env, steady(), true, dbresolver.Register(dbresolver.Config{Sources: dialectors(f.Env)}))
	var counted int
	must(t, f.writer.Callback().Update().After("gorm:update").Before("gorm:commit_or_rollback_transaction").Register("count", func(db *gorm.DB) {
		must(t, db.Statement.ConnPool.QueryRowContext(t.Context(), "SELECT ROW_COUNT()").Scan(&counted))
	}))
	f.changes(func(db *gorm.DB) error { return db.Model(&Item{}).Where("qty < 25").Update("qty", 1).Error }, item(1), item(2))
	if counted != 2 {
		t.Errorf("ROW_COUNT() was %d, not 2", counted)
	}
}

func TestQueryBuildersCanUseTheTransaction(t *testing.T) {
	f := newFleet(t)
	f.changes(func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			_, err := tx.Statement.ConnPool.(interface {
				Exec(string, ...any) (sql.Result, error)
			}).Exec("UPDATE items SET qty = 1 WHERE id = ?", 1)
			return err
		})
	}, item(1))
}

// A function that the recogniser does not know may be a stored one, which takes a catalog to tell.
func TestReplicaNeedsNoCacheOfItsOwn(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	env.Exec(items...)
	account := env.Database
	env.Exec("CREATE USER "+account, "GRANT SELECT ON "+env.Database+".* TO "+account)
	t.Cleanup(func() { env.Exec("DROP USER " + account) })
	for _, before := range []bool{false, true} {
		pool, err := env.Open(harness.Setup{DSN: func(c *mysqldriver.Config) { c.User, c.Passwd = account, "" }}).DB()
		must(t, err)
		instance := resolving(env, steady(), before, dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{mysql.New(mysql.Config{Conn: pool})}}))
		const unlisted = "SELECT COUNT(*) FROM items WHERE JSON_DEPTH('[]') = 1"
		must(t, instance.Raw(unlisted).Scan(new(int)).Error)
		must(t, instance.Exec(unlisted).Error)
		fleet{env, instance, instance}.cached(item(1))
	}
}
