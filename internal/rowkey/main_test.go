package rowkey

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var server *testserver.MySQL

func TestMain(m *testing.M) {
	var err error
	if server, err = testserver.StartMySQL(context.Background(), testserver.MySQLOptions{}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := server.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func open(t *testing.T, cfg *mysql.Config) *sql.DB {
	t.Helper()
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		t.Fatal(err)
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(1) // so that SET lasts
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func newDatabase(t *testing.T, statements ...string) (*sql.DB, string) {
	t.Helper()
	name, err := server.NewDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	db := open(t, server.Config(name))
	exec(t, db, statements...)
	return db, name
}

func exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}

func load(t *testing.T, db *sql.DB) *catalog.Catalog {
	t.Helper()
	c, err := catalog.Load(t.Context(), db)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// query returns all rows as the driver gives them.
func query(t *testing.T, db *sql.DB, text string, args ...driver.Value) (result [][]driver.Value) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), text, anys(args)...)
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	defer rows.Close()
	names, _ := rows.Columns()
	for rows.Next() {
		row, targets := make([]driver.Value, len(names)), make([]any, len(names))
		for i := range row {
			targets[i] = (*any)(&row[i])
		}
		if err := rows.Scan(targets...); err != nil {
			t.Fatal(err)
		}
		result = append(result, row)
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
	return result
}

func anys(values []driver.Value) []any {
	result := make([]any, len(values))
	for i, v := range values {
		result[i] = v
	}
	return result
}
