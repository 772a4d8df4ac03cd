// Command sql shows the cache under database/sql and sqlx. It starts its own MySQL and Redis, and
// fails if anything that it shows is untrue.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

type product struct {
	ID    int
	SKU   string
	Price int
}

const (
	// getProduct is as sqlc generates it.
	getProduct = "-- name: GetProduct :one\nSELECT id, sku, price FROM products WHERE id = ? LIMIT 1"
	setPrice   = "UPDATE products SET price = ? WHERE id = ?"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	mysqlServer, err := testserver.StartMySQL(ctx, testserver.MySQLOptions{})
	if err != nil {
		return err
	}
	defer mysqlServer.Close()
	redisServer, err := testserver.StartRedis(ctx, testserver.RedisOptions{})
	if err != nil {
		return err
	}
	defer redisServer.Close()
	database, err := mysqlServer.NewDatabase(ctx)
	if err != nil {
		return err
	}
	rdb := redisServer.Client()
	defer rdb.Close()

	// These settings only make the steps below the same on every run, however busy the machine.
	cache := cacheplugin.New(cacheplugin.Config{Redis: rdb, DeleteDelay: -1, RedisTimeout: 500 * time.Millisecond})
	defer cache.Close()
	inner, err := mysql.NewConnector(mysqlServer.Config(database))
	if err != nil {
		return err
	}
	connector, err := cache.Connector(ctx, inner)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	return tour(ctx, out, db)
}

func tour(ctx context.Context, out io.Writer, db *sql.DB) error {
	var (
		p       product
		outcome cacheplugin.Outcome
		errs    []error
	)
	ctx = cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { outcome = o })
	check := func(_ sql.Result, err error) { errs = append(errs, err) }
	scan := func(row *sql.Row) error { return row.Scan(&p.ID, &p.SKU, &p.Price) }
	showPrice := func(step string, err error, price int) {
		_, _ = fmt.Fprintf(out, "%-28s price %d, from %v\n", step, p.Price, outcome)
		if err != nil || p.Price != price {
			errs = append(errs, errors.Join(fmt.Errorf("%s: want price %d", step, price), err))
		}
		p = product{}
	}
	show := func(step string, err error, price int, hit bool) {
		showPrice(step, err, price)
		if outcome.Hit() != hit {
			errs = append(errs, fmt.Errorf("%s: want hit %t", step, hit))
		}
	}

	check(db.ExecContext(ctx, "CREATE TABLE products (id INT PRIMARY KEY, sku VARCHAR(20) UNIQUE, price INT)"))
	check(db.ExecContext(ctx, "INSERT INTO products VALUES (?, ?, ?)", 42, "teapot", 30))
	show("first read", scan(db.QueryRowContext(ctx, getProduct, 42)), 30, false)
	show("second read", scan(db.QueryRowContext(ctx, getProduct, 42)), 30, true)

	stmt, err := db.PrepareContext(ctx, getProduct)
	if err != nil {
		return errors.Join(append(errs, err)...)
	}
	defer stmt.Close()
	show("prepared", scan(stmt.QueryRowContext(ctx, 42)), 30, true)

	check(db.ExecContext(ctx, setPrice, 35, 42))
	show("after an update", scan(db.QueryRowContext(ctx, getProduct, 42)), 35, false)

	dbx := sqlx.NewDb(db, "mysql")
	show("sqlx, by unique key", dbx.GetContext(ctx, &p, "SELECT * FROM products WHERE sku = ?", "teapot"), 35, false)
	show("sqlx, again", dbx.GetContext(ctx, &p, "SELECT * FROM products WHERE sku = ?", "teapot"), 35, true)

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return errors.Join(append(errs, err)...)
	}
	check(tx.ExecContext(ctx, setPrice, 40, 42))
	show("inside a transaction", scan(tx.QueryRowContext(ctx, getProduct, 42)), 40, false)
	// The row leaves the cache some time between the statement and the commit, so this may or may not be a hit.
	showPrice("outside it, before commit", scan(db.QueryRowContext(ctx, getProduct, 42)), 35)
	errs = append(errs, tx.Commit())
	show("after commit", scan(db.QueryRowContext(ctx, getProduct, 42)), 40, false)
	return errors.Join(errs...)
}
