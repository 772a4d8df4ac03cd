package harm_test

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"runtime"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// handles are the ways to the database that a program can take from GORM and keep.
type handles struct {
	session  *gorm.DB
	pool     *sql.DB
	prepared *sql.Stmt
}

const increment = "UPDATE items SET v = v + 1 WHERE id = ?"

// writesBesideGORM each add one to row 1. Those that have a transaction call pending just before they commit.
var writesBesideGORM = map[string]func(ctx context.Context, h handles, pending func()) error{
	"Exec": func(_ context.Context, h handles, _ func()) error {
		_, err := h.pool.Exec(increment, 1)
		return err
	},
	"Exec by condition": func(_ context.Context, h handles, _ func()) error {
		_, err := h.pool.Exec("UPDATE items SET v = v + 1 WHERE grp = ?", 1)
		return err
	},
	"Query": func(_ context.Context, h handles, _ func()) error {
		rows, err := h.pool.Query(increment, 1)
		if err != nil {
			return err
		}
		return rows.Close()
	},
	"a prepared statement": func(_ context.Context, h handles, _ func()) error {
		_, err := h.prepared.Exec(1)
		return err
	},
	"a sql.Conn": func(ctx context.Context, h handles, _ func()) error {
		conn, err := h.pool.Conn(ctx)
		if err != nil {
			return err
		}
		_, err = conn.ExecContext(ctx, increment, 1)
		return errors.Join(err, conn.Close())
	},
	"a sql.Tx": func(ctx context.Context, h handles, pending func()) error {
		tx, err := h.pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		_, err = tx.Stmt(h.prepared).Exec(1)
		pending()
		return errors.Join(err, tx.Commit())
	},
	"a sql.Tx lent to GORM": func(ctx context.Context, h handles, pending func()) error {
		tx, err := h.pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		db := h.session.WithContext(ctx)
		db.Statement.ConnPool = tx
		err = db.Exec(increment, 1).Error
		pending()
		return errors.Join(err, tx.Commit())
	},
	"a transaction on GORM's Connection": func(ctx context.Context, h handles, pending func()) error {
		return h.session.WithContext(ctx).Connection(func(conn *gorm.DB) error {
			return conn.Transaction(func(tx *gorm.DB) error {
				defer pending()
				return tx.Exec(increment, 1).Error
			})
		})
	},
	"the pool of GORM's transaction": func(ctx context.Context, h handles, pending func()) error {
		return h.session.Transaction(func(tx *gorm.DB) error {
			defer pending()
			statement, err := tx.Statement.ConnPool.PrepareContext(ctx, increment)
			if err != nil {
				return err
			}
			_, err = statement.Exec(1)
			return errors.Join(err, statement.Close())
		})
	},
}

func TestWritesBesideGORMAreSeen(t *testing.T) {
	t.Parallel()
	for name, write := range writesBesideGORM {
		t.Run(name, func(t *testing.T) {
			plainAndCached(t, items, func(t *testing.T, w *world) {
				writer, reader := w.open(), w.start()
				take := func() handles {
					pool, err := writer.DB.DB()
					harness.Must(t, err)
					prepared, err := pool.Prepare(increment)
					harness.Must(t, err)
					t.Cleanup(func() { _ = prepared.Close() })
					return handles{writer.WithContext(t.Context()), pool, prepared}
				}
				beforeUse := take()
				writer.install()
				afterUse := take()
				warm(itemIs(t, 1, 0), reader, writer)
				for v, h := range []handles{beforeUse, afterUse} {
					t.Logf("writing through handles taken %s db.Use", []string{"before", "after"}[v])
					harness.Must(t, write(t.Context(), h, func() { itemIs(t, 1, v)(reader.DB) }))
					fresh(itemIs(t, 1, v+1), reader, writer)
				}
			})
		})
	}
}

func TestPoolsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	plainAndCached(t, items, func(t *testing.T, w *world) {
		p := w.open()
		original := p.ConnPool
		warm(itemIs(t, 1, 0), p.install())
		if p.ConnPool != original || p.Statement.ConnPool != original {
			t.Errorf("the pools are a %T and a %T, want the application's own %T", p.ConnPool, p.Statement.ConnPool, original)
		}
		wantTx := func(db *gorm.DB) {
			if _, ok := db.Statement.ConnPool.(*sql.Tx); !ok {
				t.Errorf("a transaction's pool is a %T, want a *sql.Tx", db.Statement.ConnPool)
			}
		}
		harness.Must(t, p.Callback().Update().Before("gorm:update").Register("test:before", wantTx))
		harness.Must(t, p.Callback().Update().After("gorm:update").Before("gorm:after_update").Register("test:after", wantTx))
		harness.Must(t, p.Model(&Item{ID: 1}).Update("v", 1).Error)
		harness.Must(t, p.Transaction(func(tx *gorm.DB) error {
			err := tx.Model(&Item{ID: 1}).Update("v", 2).Error
			wantTx(tx)
			return err
		}))
		fresh(itemIs(t, 1, 2), p)
	})
}

// sharding is a plugin that sends statements on items to items_1 by wrapping each one's connection.
type sharding struct{}

func (sharding) Name() string { return "sharding" }

func (sharding) Initialize(db *gorm.DB) error {
	wrap := func(db *gorm.DB) { db.Statement.ConnPool = &shardedPool{db.Statement.ConnPool} }
	chains := db.Callback()
	return errors.Join(
		chains.Create().Before("*").Register("sharding", wrap), chains.Update().Before("*").Register("sharding", wrap),
		chains.Delete().Before("*").Register("sharding", wrap), chains.Query().Before("*").Register("sharding", wrap),
		chains.Row().Before("*").Register("sharding", wrap), chains.Raw().Before("*").Register("sharding", wrap))
}

// shardedPool relies on GORM's own types to tell a pool from a transaction, as such plugins do.
type shardedPool struct{ gorm.ConnPool }

var itemsName = regexp.MustCompile(`\bitems\b`)

func shard(query string) string { return itemsName.ReplaceAllString(query, "items_1") }

func (p *shardedPool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return p.ConnPool.ExecContext(ctx, shard(query), args...)
}

func (p *shardedPool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p.ConnPool.QueryContext(ctx, shard(query), args...)
}

func (p *shardedPool) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return p.ConnPool.QueryRowContext(ctx, shard(query), args...)
}

func (p *shardedPool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	if beginner, ok := p.ConnPool.(gorm.ConnPoolBeginner); ok {
		return beginner.BeginTx(ctx, options)
	}
	return p, nil
}

func (p *shardedPool) Commit() error   { return p.end(gorm.TxCommitter.Commit) }
func (p *shardedPool) Rollback() error { return p.end(gorm.TxCommitter.Rollback) }

// end leaves a *sql.Tx to the application, which began it.
func (p *shardedPool) end(how func(gorm.TxCommitter) error) error {
	_, applications := p.ConnPool.(*sql.Tx)
	if committer, ok := p.ConnPool.(gorm.TxCommitter); ok && !applications {
		return how(committer)
	}
	return nil
}

func TestBesideAPluginThatRenamesTables(t *testing.T) {
	t.Parallel()
	schema := append([]string{}, items...)
	schema = append(schema, "CREATE TABLE items_1 LIKE items", "INSERT INTO items_1 VALUES (1, 1, 100)")
	for _, order := range []string{"installed first", "installed last"} {
		// start returns a program with both plugins, and one without sharding that has cached both tables.
		start := func(t *testing.T, w *world) (writer, reader *program) {
			writer, reader = w.open(), w.start()
			if order == "installed first" {
				harness.Must(t, writer.Use(sharding{}))
				writer.install()
			} else {
				harness.Must(t, writer.install().Use(sharding{}))
			}
			warm(itemIs(t, 1, 0), reader)
			warm(func(db *gorm.DB) { itemIs(t, 1, 100)(db.Table("items_1")) }, reader)
			itemIs(t, 1, 100)(writer.DB)
			return writer, reader
		}
		t.Run(order+", update", func(t *testing.T) {
			plainAndCached(t, schema, func(t *testing.T, w *world) {
				writer, reader := start(t, w)
				harness.Must(t, writer.Model(&Item{ID: 1}).Update("v", 101).Error)
				fresh(func(db *gorm.DB) { itemIs(t, 1, 101)(db.Table("items_1")) }, reader)
				fresh(itemIs(t, 1, 0), reader)
				itemIs(t, 1, 101)(writer.DB)
			})
		})
		t.Run(order+", rollback", func(t *testing.T) {
			plainAndCached(t, schema, func(t *testing.T, w *world) {
				writer, reader := start(t, w)
				tx := begin(t, writer.DB)
				harness.Must(t, tx.Create(&Item{ID: 9}).Error)
				if err := tx.Rollback().Error; err != nil {
					t.Errorf("the rollback failed: %v", err)
				}
				for _, table := range []string{"items", "items_1"} {
					fresh(func(db *gorm.DB) {
						if err := db.Table(table).Take(&Item{}, 9).Error; !errors.Is(err, gorm.ErrRecordNotFound) {
							t.Fatalf("the rollback left its row in %s, where a lookup gave error %v", table, err)
						}
					}, reader)
				}
			})
		})
	}
}

// With rejectReadOnly the driver answers a read-only server's error with driver.ErrBadConn, and
// database/sql tries again on another connection. The tap has the server give that error once.
func TestWriteIsRetriedAfterAReadOnlyServer(t *testing.T) {
	t.Parallel()
	for name, update := range map[string]string{"by key": increment, "by condition": "UPDATE items SET v = v + 1 WHERE grp = ?"} {
		t.Run(name, func(t *testing.T) {
			plainAndCached(t, items, func(t *testing.T, w *world) {
				writer := w.start(func(config *mysql.Config) { config.RejectReadOnly, config.InterpolateParams = true, true })
				reader := w.start()
				warm(itemIs(t, 1, 0), reader, writer)
				sprung := writer.sql.before(regexp.MustCompile(`^UPDATE items\b`), func(statement *sent) {
					statement.text = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290"
				})
				harness.Must(t, writer.Exec(update, 1).Error)
				if !sprung() {
					t.Fatal("the write was never refused")
				}
				fresh(itemIs(t, 1, 1), reader, writer)
			})
		})
	}
}

// The test counts the goroutines of the process, so it does not run in parallel.
func TestClosedPoolsLeaveNothingBehind(t *testing.T) {
	const pools = 20
	w := newWorld(t, &cacheplugin.Config{}, items...)
	kept := w.start()
	warm(itemIs(t, 1, 0), kept)
	goroutines := runtime.NumGoroutine()

	var closed []*program
	for range pools {
		p := w.open()
		harness.Must(t, p.Use(kept.instance.Cache))
		instance := *kept.instance
		instance.DB = p.DB
		instance.Warm(itemIs(t, 1, 0))
		harness.Must(t, p.Exec("UPDATE items SET v = v + 1 WHERE grp = 2").Error)
		pool, err := p.DB.DB()
		harness.Must(t, err)
		harness.Must(t, pool.Close())
		closed = append(closed, p)
	}
	var connections int64
	var added int
	if !harness.Eventually(patience/2, func() bool {
		connections, added = 0, runtime.NumGoroutine()-goroutines
		for _, p := range closed {
			connections += p.sql.connections.Load()
		}
		// The cache may start a few goroutines on first use, but not one for each pool.
		return connections == 0 && added < pools/2
	}) {
		t.Errorf("closing %d pools left %d connections and %d goroutines", pools, connections, added)
	}
	fresh(itemIs(t, 2, pools), kept)
}
