package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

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

func load(t *testing.T, db *sql.DB) *Catalog {
	t.Helper()
	c, err := Load(t.Context(), db)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// spell gives a Reach as "a b c", or "*" for everything.
func spell(r Reach) string {
	if r.Everything {
		return "*"
	}
	var names []string
	for _, t := range r.Tables {
		names = append(names, t.Name)
	}
	return strings.Join(names, " ")
}
