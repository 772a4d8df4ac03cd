package sqlfront_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// transaction is one of either front.
type transaction interface {
	handle
	Commit() error
	Rollback() error
}

// ormTx sends statements through GORM's callbacks.
type ormTx struct {
	transaction
	db *gorm.DB
}

func (o ormTx) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	if name, ok := strings.CutPrefix(text, "SAVEPOINT "); ok { // these two cannot be prepared
		return nil, o.db.SavePoint(name).Error
	} else if name, ok := strings.CutPrefix(text, "ROLLBACK TO "); ok {
		return nil, o.db.RollbackTo(name).Error
	}
	return nil, o.db.WithContext(ctx).Exec(text, args...).Error
}

func (o ormTx) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	return o.db.WithContext(ctx).Raw(text, args...).Rows()
}

// front begins transactions with the cache and without it.
type front struct {
	cached, plain func() transaction
}

// eachFront runs a test on a shop of its own for every way to be in a transaction.
func eachFront(t *testing.T, test func(t *testing.T, env *harness.Env, f front)) {
	newShop := func(t *testing.T) *harness.Env {
		env := shop(t)
		env.Exec("ALTER TABLE products MODIFY sku VARBINARY(20)", "CREATE PROCEDURE ask() SELECT ROW_COUNT()")
		return env
	}
	bare := func(t *testing.T, db *sql.DB) transaction {
		tx, err := db.Begin()
		must(t, err)
		t.Cleanup(func() { _ = tx.Rollback() }) // for a test that fails
		return tx
	}
	t.Run("sql", func(t *testing.T) {
		env := newShop(t)
		cached, plain := open(env, setup{}), openDB(t, connectorOf(env, nil))
		test(t, env, front{func() transaction { return bare(t, cached.DB) }, func() transaction { return bare(t, plain) }})
	})
	for _, name := range []string{"gorm", "prepared", "adopted"} {
		t.Run(name, func(t *testing.T) {
			env := newShop(t)
			begin := func(db *gorm.DB) func() transaction {
				return func() transaction {
					tx := db.WithContext(t.Context())
					if name == "adopted" {
						pool, err := db.DB()
						must(t, err)
						tx.Statement.ConnPool = bare(t, pool)
					} else {
						tx = tx.Begin()
						must(t, tx.Error)
					}
					return ormTx{tx.Statement.ConnPool.(transaction), tx}
				}
			}
			s := harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1}, GORM: gorm.Config{PrepareStmt: name == "prepared"}}
			test(t, env, front{begin(env.Instance(s).DB), begin(env.Open(s))})
		})
	}
}

// restock puts the shop back as it was, and has products 1 to 5 cached.
func restock(t *testing.T, reader instance) {
	t.Helper()
	exec(t, reader, "TRUNCATE products")
	exec(t, reader, "INSERT INTO products VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', 30)")
	for i, price := range []int{10, 20, 30, absent, absent} {
		wantCached(t, reader, i+1, price)
	}
}

// wantFresh compares products 1 to 5 with the database.
func wantFresh(t *testing.T, env *harness.Env, reader instance) {
	t.Helper()
	for id := 1; id <= 5; id++ {
		price := absent
		must(t, env.Plain.Raw(selectPrice, id).Scan(&price).Error)
		wantPrice(t, reader, id, price)
	}
}

// These writes leave a warning and spare product 3. Their rows are not known beforehand.
const (
	byCondition = "UPDATE IGNORE products SET price = '7x' WHERE price < 25"
	deletion    = "DELETE IGNORE FROM products WHERE price < 25 + '0x'"
	upsert      = "INSERT IGNORE INTO products (sku, price) VALUES ('a', '7x') ON DUPLICATE KEY UPDATE price = VALUES(price)"
	batch       = "INSERT IGNORE INTO products (sku, price) VALUES ('d', '7x'), ('e', 8)"
)

func TestQuestionsInATransactionDescribeTheWrite(t *testing.T) {
	questions := [][]string{
		{},
		{"SELECT ROW_COUNT()"},
		{"SHOW WARNINGS", "SHOW COUNT(*) WARNINGS", "SHOW ERRORS", "SELECT ROW_COUNT()"},
		{"SELECT @@warning_count, @@session.error_count"},
		{"GET DIAGNOSTICS @n = NUMBER, @rows = ROW_COUNT", "SELECT @n, @rows"},
		{"SET @rows = ROW_COUNT()", "SELECT @rows"},
		{"SELECT 1", "SHOW WARNINGS"}, // MariaDB keeps warnings until a statement uses a table
		{"SELECT SQL_CALC_FOUND_ROWS id FROM products LIMIT 1", "SELECT FOUND_ROWS()"},
	}
	eachFront(t, func(t *testing.T, env *harness.Env, f front) {
		reader := open(env, setup{})
		for _, write := range []string{byCondition, deletion, upsert, batch} {
			for _, asked := range questions {
				got, want := converse(t, f, reader, func(tx transaction) (answers string) {
					exec(t, tx, write)
					for _, question := range asked {
						answers += query(t.Context(), tx, question)
					}
					return answers
				})
				if got != want {
					t.Errorf("%s; %q\n got: %s\nwant: %s", write, asked, got, want)
				}
				if outcome := wantPrice(t, reader, 3, 30); !outcome.Hit() {
					t.Errorf("%s; %q: another row was dropped: %v", write, asked, outcome)
				}
				wantFresh(t, env, reader)
			}
		}
	})
}

// converse runs a script without the cache and rolls it back, then with the cache and commits it.
func converse(t *testing.T, f front, reader instance, script func(transaction) string) (got, want string) {
	t.Helper()
	restock(t, reader)
	tx := f.plain()
	want = script(tx)
	must(t, tx.Rollback())
	restock(t, reader) // a rollback does not give back generated keys
	tx = f.cached()
	got = script(tx)
	must(t, tx.Commit())
	return got, want
}

func TestFoundRowsOutlastsARollbackToASavepoint(t *testing.T) {
	eachFront(t, func(t *testing.T, env *harness.Env, f front) {
		reader := open(env, setup{})
		got, want := converse(t, f, reader, func(tx transaction) string {
			exec(t, tx, "SAVEPOINT s")
			exec(t, tx, byCondition)
			query(t.Context(), tx, "SELECT SQL_CALC_FOUND_ROWS id FROM products LIMIT 1")
			exec(t, tx, "ROLLBACK TO s")
			return query(t.Context(), tx, "SELECT FOUND_ROWS()")
		})
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestStatementsThatDependOnTheOneBefore(t *testing.T) {
	const third = "SELECT price FROM products WHERE id = 3"
	eachFront(t, func(t *testing.T, env *harness.Env, f front) {
		reader := open(env, setup{})
		// A leading "?" sends a statement as a query, and keeps its answer.
		for _, script := range [][]string{
			{byCondition, "UPDATE products SET price = ROW_COUNT() WHERE price = 30", "?" + third},
			{upsert, "UPDATE products SET price = ROW_COUNT() WHERE id = 3", "?" + third},
			{byCondition, "?CALL ask()"},
			{"?" + byCondition, "?SELECT ROW_COUNT()"},
			{"?" + batch, "?SELECT ROW_COUNT(), LAST_INSERT_ID(40)"},
			{"?" + batch, "?SELECT LAST_INSERT_ID(40)"},
			{"?SELECT id FROM products", batch, "?SELECT FOUND_ROWS()"},
			{"?SELECT id FROM products", upsert, "?SELECT FOUND_ROWS()"},
		} {
			got, want := converse(t, f, reader, func(tx transaction) (answers string) {
				for _, text := range script {
					if text, asQuery := strings.CutPrefix(text, "?"); asQuery {
						answers += query(t.Context(), tx, text)
					} else {
						exec(t, tx, text)
					}
				}
				return answers
			})
			if got != want {
				t.Errorf("%q\n got: %s\nwant: %s", script, got, want)
			}
			wantFresh(t, env, reader)
		}
	})
}

func TestWhatComesBetweenAWriteAndItsCommit(t *testing.T) {
	eachFront(t, func(t *testing.T, env *harness.Env, f front) {
		reader, ctx := open(env, setup{}), t.Context()
		for name, script := range map[string]func(tx transaction){
			"another write": func(tx transaction) {
				exec(t, tx, upsert)
				exec(t, tx, "UPDATE products SET price = 21 WHERE price = 20")
				exec(t, tx, batch)
			},
			"a rollback to a savepoint": func(tx transaction) {
				exec(t, tx, "SAVEPOINT s")
				exec(t, tx, byCondition)
				exec(t, tx, "ROLLBACK TO s")
			},
			"the end of the write's context": func(tx transaction) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				_, err := tx.ExecContext(ctx, byCondition)
				must(t, err)
			},
			"reuse of an argument": func(tx transaction) {
				sku := []byte("a")
				exec(t, tx, "INSERT INTO products VALUES (9, ?, 1) ON DUPLICATE KEY UPDATE price = 7", sku)
				sku[0] = 'x'
			},
			"rows that are left open": func(tx transaction) {
				exec(t, tx, byCondition)
				_, err := tx.QueryContext(ctx, "SELECT ROW_COUNT()") // the commit closes them
				must(t, err)
			},
			"a statement prepared by hand": func(tx transaction) {
				stmt, err := tx.PrepareContext(ctx, "DO LAST_INSERT_ID(40)")
				must(t, err)
				defer stmt.Close()
				query(ctx, tx, batch)
				_, err = stmt.ExecContext(ctx)
				must(t, err)
			},
		} {
			t.Log(name)
			restock(t, reader)
			tx := f.cached()
			script(tx)
			must(t, tx.Commit())
			if outcome := wantPrice(t, reader, 3, 30); !outcome.Hit() {
				t.Errorf("%s: another row was dropped: %v", name, outcome)
			}
			wantFresh(t, env, reader)
		}
	})
}

func TestACommitAfterARollbackFails(t *testing.T) {
	eachFront(t, func(t *testing.T, _ *harness.Env, f front) {
		tx := f.cached()
		exec(t, tx, byCondition)
		must(t, tx.Rollback())
		if err := tx.Commit(); !errors.Is(err, sql.ErrTxDone) {
			t.Fatalf("got %v, want sql.ErrTxDone", err)
		}
	})
}
