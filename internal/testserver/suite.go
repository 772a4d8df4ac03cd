package testserver

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"testing"

	"github.com/go-sql-driver/mysql"
)

// Suite is the MySQL server that a package's tests share. It is ready once Main runs them.
type Suite struct{ *MySQL }

// Main starts the server, runs the tests, stops it and exits. Call it from TestMain.
func (s *Suite) Main(m *testing.M) {
	var err error
	code := 1
	if s.MySQL, err = StartMySQL(context.Background(), MySQLOptions{}); err == nil {
		code = m.Run()
		err = s.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Database creates a database, runs statements in it, and returns it as Open does, with its name.
func (s *Suite) Database(t testing.TB, statements ...string) (*sql.DB, string) {
	t.Helper()
	name, err := s.NewDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	db := Open(t, s.Config(name))
	Exec(t, db, statements...)
	return db, name
}

// Open returns a pool that is closed when the test ends. It has one connection, so that SET lasts.
func Open(t testing.TB, cfg *mysql.Config) *sql.DB {
	t.Helper()
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		t.Fatal(err)
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Exec runs statements in order, and fails the test at an error.
func Exec(t testing.TB, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}
