package testserver

import (
	"database/sql"
	"errors"
	"strings"
	"testing"
)

func startMySQL(t *testing.T, opts MySQLOptions) *MySQL {
	t.Helper()
	m, err := StartMySQL(t.Context(), opts)
	must(t, err)
	closeAfter(t, m)
	return m
}

func wantValue(t *testing.T, m *MySQL, query, want string) {
	t.Helper()
	db, err := sql.Open("mysql", m.DSN(""))
	must(t, err)
	defer db.Close()
	var got string
	must(t, db.QueryRowContext(t.Context(), query).Scan(&got))
	if got != want {
		t.Errorf("%s: got %q, want %q", query, got, want)
	}
}

func TestMySQLFromAnySource(t *testing.T) {
	m := startMySQL(t, MySQLOptions{})
	wantValue(t, m, "SELECT CONCAT(@@binlog_format, IF(@@log_bin, ' on', ' off'))", "ROW on")
	if err := m.Kill(); !errors.Is(err, ErrNotPrivate) {
		t.Errorf("Kill: got %v, want ErrNotPrivate", err)
	}

	t.Run("named in the environment", func(t *testing.T) {
		t.Setenv(mysqlFamily.env, m.DSN(""))
		borrowed := startMySQL(t, MySQLOptions{})
		if borrowed.Addr() != m.Addr() || borrowed.IsMariaDB() != m.IsMariaDB() {
			t.Fatalf("got another server, at %s", borrowed.Addr())
		}
		theirs, err := m.NewDatabase(t.Context())
		must(t, err)
		if borrowed.DropDatabase(t.Context(), theirs) == nil {
			t.Error("dropped a database of someone else's")
		}
		ours, err := borrowed.NewDatabase(t.Context())
		must(t, err)
		must(t, borrowed.Close())
		wantValue(t, m, "SELECT GROUP_CONCAT(schema_name) FROM information_schema.schemata"+
			" WHERE schema_name IN ('"+ours+"', '"+theirs+"')", theirs)
	})
}

func TestMySQLSurvivesKillAndReplicates(t *testing.T) {
	eachFlavor(t, mysqlFamily, func(t *testing.T, flavor string) {
		ctx := t.Context()
		m := startMySQL(t, MySQLOptions{Flavor: flavor, Args: []string{"--max-connections=77"}})
		name, err := m.NewDatabase(ctx)
		must(t, err)
		must(t, m.exec(ctx, "USE "+name, "CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (7)"))
		must(t, m.Kill())
		if m.ping(ctx) == nil {
			t.Fatal("a killed server answered")
		}
		must(t, m.Restart(ctx))
		replica, err := m.StartReplica(ctx)
		must(t, err)
		closeAfter(t, replica)
		for _, s := range []*MySQL{m, replica} {
			wantValue(t, s, "SELECT CONCAT_WS(' ', id, @@max_connections, @@character_set_server) FROM "+name+".t", "7 77 utf8mb4")
		}
	})
}

func TestMySQLReportsWhyItDidNotStart(t *testing.T) {
	_, err := StartMySQL(t.Context(), MySQLOptions{Args: []string{"--binlog-format=sideways"}})
	if err == nil || !strings.Contains(err.Error(), "sideways") {
		t.Errorf("got %v, want the server's complaint", err)
	}
}
