package sqlfront_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestEveryWayToWriteIsSeen(t *testing.T) {
	eachProtocol(t, func(t *testing.T, dsn func(*mysql.Config)) {
		env, ctx := shop(t), t.Context()
		env.Exec("CREATE PROCEDURE reprice(p INT) BEGIN UPDATE products SET price = p WHERE id = 1; SELECT p; END",
			"CREATE FUNCTION repriced(p INT) RETURNS INT DETERMINISTIC BEGIN UPDATE products SET price = p WHERE id = 1; RETURN p; END")
		writer, reader := open(env, setup{dsn: dsn}), open(env, setup{dsn: dsn})
		writer.SetMaxOpenConns(1) // the cache must not need a second one
		ways := map[string]func(db handle, price int){
			"exec":         func(db handle, price int) { exec(t, db, updatePrice, price, 1) },
			"by condition": func(db handle, price int) { exec(t, db, "UPDATE products SET price = ? WHERE sku < ?", price, "b") },
			"upsert": func(db handle, price int) {
				exec(t, db, "INSERT INTO products (sku, price) VALUES (?, ?) ON DUPLICATE KEY UPDATE price = VALUES(price)", "a", price)
			},
			"prepared": func(db handle, price int) {
				stmt, err := db.PrepareContext(ctx, updatePrice)
				must(t, err)
				defer stmt.Close()
				_, err = stmt.ExecContext(ctx, price, 1)
				must(t, err)
			},
			"query":     func(db handle, price int) { wantRow(t, db.QueryRowContext(ctx, updatePrice, price, 1), absent) },
			"procedure": func(db handle, price int) { wantRow(t, db.QueryRowContext(ctx, "CALL reprice(?)", price), price) },
			"function":  func(db handle, price int) { wantRow(t, db.QueryRowContext(ctx, "SELECT repriced(?)", price), price) },
		}
		places := map[string]func(write func(handle)){
			"pool": func(write func(handle)) { write(writer) },
			"conn": func(write func(handle)) {
				conn, err := writer.Conn(ctx)
				must(t, err)
				defer conn.Close()
				write(conn)
			},
			"transaction": func(write func(handle)) {
				tx, err := writer.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
				must(t, err)
				write(tx)
				must(t, tx.Commit())
			},
		}
		price := 10
		wantCached(t, reader, 1, price)
		for way, write := range ways {
			for place, in := range places {
				t.Log(way, "on", place)
				price++
				in(func(db handle) { write(db, price) })
				wantCached(t, reader, 1, price)
				wantCached(t, writer, 1, price)
			}
		}
	})
}

func TestEntriesAndInvalidationsAreSharedWithGORM(t *testing.T) {
	type Product struct{ ID, Price int }
	env := shop(t)
	db, orm := open(env, setup{}), env.Instance(harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1}})
	price := func(id, want int) func(*gorm.DB) {
		return func(db *gorm.DB) {
			var got Product
			if err := db.First(&got, id).Error; err != nil || got.Price != want {
				t.Fatalf("GORM got %d and error %v, want %d", got.Price, err, want)
			}
		}
	}
	wantCached(t, db, 1, 10)
	orm.WantHit(price(1, 10))
	orm.Warm(price(2, 20))
	if outcome := wantPrice(t, db, 2, 20); !outcome.Hit() {
		t.Fatalf("GORM's entry was not used: %v", outcome)
	}
	exec(t, db, updatePrice, 11, 1)
	orm.Warm(price(1, 11))
	must(t, orm.Model(&Product{ID: 2}).Update("price", 21).Error)
	wantCached(t, db, 2, 21)
	untilHit(t, func(ctx context.Context) {
		wantRow(t, db.QueryRowContext(ctx, "SELECT price FROM products WHERE sku = ?", "B"), 21)
	})
}

func TestAConnKeepsTheDiagnosticsOfItsLastWrite(t *testing.T) {
	const insert = "INSERT IGNORE INTO products (sku, price) VALUES ('a', 1), (?, 1)"
	db, ctx := open(shop(t), setup{}), t.Context()
	conn, err := db.Conn(ctx)
	must(t, err)
	defer conn.Close()
	stmt, err := conn.PrepareContext(ctx, insert)
	must(t, err)
	defer stmt.Close()

	exec(t, conn, insert, "d")
	wantRow(t, conn.QueryRowContext(ctx, "SELECT ROW_COUNT()"), 1)
	_, err = stmt.ExecContext(ctx, "e")
	must(t, err)
	if got := query(ctx, conn, "SHOW WARNINGS"); !strings.Contains(got, " 1062 ") {
		t.Fatalf("no warning of the duplicate in %s", got)
	}
}
