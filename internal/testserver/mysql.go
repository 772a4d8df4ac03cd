package testserver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/go-sql-driver/mysql"
)

// MySQLOptions chooses a MySQL server. The zero value takes any.
type MySQLOptions struct {
	// Flavor is "mysql-8.0", "mysql-8.4", "mysql-9.6" or "mariadb-10.11". The
	// default is CACHEPLUGIN_TEST_MYSQL_FLAVOR, or else "mysql-8.4" where it
	// can be had. Naming one here rules out the server in the environment.
	Flavor string
	// Args are extra mysqld flags, which override ours. They imply Private.
	Args []string
	// Private asks for a child process, which can be killed and frozen.
	Private bool
}

// MySQL is a running MySQL or MariaDB server. Those that this package starts
// have the binary log on, in row format.
type MySQL struct {
	server
	account *mysql.Config // without address or database
	mariaDB bool
	args    []string // the caller's, for replicas to inherit
	// databases holds the names from NewDatabase. Close drops them from a
	// server from the environment; any other is deleted whole.
	databases sync.Map
}

// StartMySQL returns a server that accepts connections. The caller must Close it.
func StartMySQL(ctx context.Context, opts MySQLOptions) (*MySQL, error) {
	private := opts.Private || len(opts.Args) > 0
	if dsn := mysqlFamily.address(opts.Flavor, private); dsn != "" {
		m, err := attachMySQL(ctx, dsn)
		if err != nil {
			return nil, fmt.Errorf("testserver: %s: %w", mysqlFamily.env, err)
		}
		return m, nil
	}
	flavors, err := mysqlFamily.candidates(opts.Flavor)
	if err != nil {
		return nil, err
	}
	if m := newMySQL(flavors[0]); !private && m.tryContainer(ctx, containerSpec{
		image: mysqlFamily.image(flavors[0]),
		port:  "3306/tcp",
		args:  append(mysqldSettings(flavors[0]), "--server-id=1", "--skip-name-resolve"),
		env:   map[string]string{"MYSQL_ALLOW_EMPTY_PASSWORD": "1", "MYSQL_INITDB_SKIP_TZINFO": "1"},
		ready: m.ping,
	}) {
		return m, nil
	}
	prog, err := findProgram(ctx, flavors)
	if err != nil {
		return nil, err
	}
	return startMysqld(ctx, prog, opts.Args, private)
}

func newMySQL(fl flavor) *MySQL {
	account := mysql.NewConfig()
	account.User, account.Net = "root", "tcp"
	return &MySQL{account: account, mariaDB: fl.isMariaDB()}
}

func attachMySQL(ctx context.Context, dsn string) (*MySQL, error) {
	account, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	m := &MySQL{account: account}
	m.addr, m.release = account.Addr, m.dropDatabases
	logf("using MySQL at %s", m.addr)
	return m, m.admin(func(db *sql.DB) error {
		return db.QueryRowContext(ctx, "SELECT VERSION() LIKE '%MariaDB%'").Scan(&m.mariaDB)
	})
}

// IsMariaDB reports whether the server is MariaDB rather than MySQL.
func (m *MySQL) IsMariaDB() bool { return m.mariaDB }

// Config returns the admin account's settings for a database, which may be "".
// Each call returns a new copy, for the caller to change.
func (m *MySQL) Config(database string) *mysql.Config {
	cfg := m.account.Clone()
	cfg.Addr, cfg.DBName = m.addr, database
	if cfg.Params == nil {
		cfg.Params = map[string]string{}
	}
	return cfg
}

// DSN is Config as a string. It has no parameters, unless the DSN in the
// environment has.
func (m *MySQL) DSN(database string) string { return m.Config(database).FormatDSN() }

// NewDatabase creates an empty database with a unique name. It lasts until
// DropDatabase or Close.
func (m *MySQL) NewDatabase(ctx context.Context) (name string, err error) {
	name = "cacheplugin_" + strings.ToLower(rand.Text()[:12])
	if err := m.exec(ctx, "CREATE DATABASE "+name+" CHARACTER SET utf8mb4"); err != nil {
		return "", err
	}
	m.databases.Store(name, nil)
	return name, nil
}

// DropDatabase drops a database that NewDatabase made, and refuses any other.
func (m *MySQL) DropDatabase(ctx context.Context, name string) error {
	if _, ours := m.databases.Load(name); !ours {
		return fmt.Errorf("testserver: database %q is not from NewDatabase, or is already dropped", name)
	}
	// A transaction left open by a failed test would block the drop for a year.
	if err := m.exec(ctx, "SET lock_wait_timeout = 10", "DROP DATABASE IF EXISTS "+name); err != nil {
		return err
	}
	m.databases.Delete(name)
	return nil
}

func (m *MySQL) dropDatabases() error {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	var errs []error
	for name := range m.databases.Range {
		errs = append(errs, m.DropDatabase(ctx, name.(string)))
	}
	return errors.Join(errs...)
}

func (m *MySQL) ping(ctx context.Context) error {
	return m.admin(func(db *sql.DB) error { return db.PingContext(ctx) })
}

// exec runs the statements in order, in one session.
func (m *MySQL) exec(ctx context.Context, statements ...string) error {
	return m.admin(func(db *sql.DB) error {
		for _, s := range statements {
			if _, err := db.ExecContext(ctx, s); err != nil {
				return fmt.Errorf("testserver: %s: %w", s, err)
			}
		}
		return nil
	})
}

// admin lends f a pool of its own, so that no connection or goroutine of this
// package's shows up in a test that counts them.
func (m *MySQL) admin(f func(*sql.DB) error) error {
	cfg := m.Config("")
	cfg.Logger = &mysql.NopLogger{} // failures are expected while the server starts
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	return f(db)
}
