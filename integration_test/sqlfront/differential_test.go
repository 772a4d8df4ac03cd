package sqlfront_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the differential test")
	steps = flag.Int("steps", 700, "the number of steps in each configuration of the differential test")
)

// query returns all that a caller can learn from a query.
func query(ctx context.Context, db handle, text string, args ...any) string {
	return transcript(db.QueryContext(ctx, text, args...))
}

func transcript(rows *sql.Rows, err error) string {
	if err != nil {
		return "error " + err.Error()
	}
	defer rows.Close()
	var out strings.Builder
	for more := true; more; more = rows.NextResultSet() {
		types, _ := rows.ColumnTypes() // an error shows in rows.Err
		targets := make([]any, len(types))
		for i, c := range types {
			targets[i] = new(any)
			fmt.Fprintln(&out, c.Name(), c.DatabaseTypeName(), c.ScanType(), fmt.Sprint(c.Nullable()), fmt.Sprint(c.Length()), fmt.Sprint(c.DecimalSize()))
		}
		for rows.Next() {
			fmt.Fprint(&out, rows.Scan(targets...))
			for _, target := range targets {
				fmt.Fprintf(&out, " %T %#[1]v", *target.(*any))
			}
			fmt.Fprintln(&out)
		}
	}
	return fmt.Sprint(out.String(), "end ", rows.Err())
}

func execution(result sql.Result, err error) string {
	if err != nil {
		return "error " + err.Error()
	}
	return fmt.Sprint(fmt.Sprint(result.RowsAffected()), fmt.Sprint(result.LastInsertId()))
}

var accountTables = []string{
	`CREATE TABLE accounts (id INT PRIMARY KEY AUTO_INCREMENT, email VARCHAR(40) NOT NULL UNIQUE, name TEXT, big BIGINT UNSIGNED,
		balance DECIMAL(12,2) NOT NULL DEFAULT 0, ratio FLOAT, photo BLOB, seen DATETIME(6), born DATE DEFAULT '2001-02-03',
		active TINYINT(1) NOT NULL DEFAULT 1, kind ENUM('a','b') DEFAULT 'b', doc JSON, flags BIT(3) DEFAULT 5, span TIME DEFAULT '-1:02:03')`,
	`CREATE TABLE grants (account INT, role VARCHAR(10), level INT, PRIMARY KEY (account, role),
		CONSTRAINT owner FOREIGN KEY (account) REFERENCES accounts (id) ON DELETE CASCADE ON UPDATE CASCADE)`,
}

type account struct {
	ID      int
	Email   string
	Name    sql.NullString
	Balance string
	Photo   []byte
	Ratio   sql.Null[float32]
}

// step is one thing that an application does. It returns all that it saw.
type step func(ctx context.Context, db *sqlx.DB) string

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) id() any {
	id := 1 + g.IntN(8)
	return pick[any](g, id, id, id, uint8(id), &id, fmt.Sprint(id), sql.NullInt64{Int64: int64(id), Valid: true})
}

func (g generator) email() string {
	return fmt.Sprint(pick(g, "user", "user", "USER"), g.IntN(8), "@example.com")
}
func (g generator) role() string { return pick(g, "admin", "Admin", "it's:x") }

type call struct {
	kind, text string
	args       []any
}

func (g generator) read() call {
	return pick(g,
		call{"primary key", "SELECT * FROM accounts WHERE id = ?", []any{g.id()}},
		call{"literal", fmt.Sprint("SELECT ratio, id, ratio FROM accounts WHERE id = ", 1+g.IntN(8)), nil},
		call{"sqlc", "-- name: GetAccount :one\nSELECT id, email, seen, doc FROM accounts\nWHERE id = ? LIMIT 1\n", []any{g.id()}},
		call{"unique key", "/* name: ByEmail :one */ SELECT * FROM accounts WHERE email = ?;", []any{g.email()}},
		call{"list", "SELECT id, big, photo FROM accounts WHERE id IN (?, ?, ?) ORDER BY id DESC", []any{g.id(), g.id(), g.id()}},
		call{"condition", "SELECT name FROM accounts WHERE id = ? AND name IS NOT NULL", []any{g.id()}},
		call{"composite key", "SELECT * FROM grants WHERE account = ? AND role = ?", []any{g.id(), g.role()}},
		call{"", "SELECT COUNT(*), MAX(balance) FROM accounts WHERE id > ?", []any{g.id()}},
		call{"", "SELECT nothing FROM accounts WHERE id = ?", []any{g.id()}},
	)
}

func (g generator) write() call {
	name, photo := pick[any](g, nil, "", "Zoë 😀"), pick[any](g, nil, []byte{}, []byte{0, 255}, []byte(strings.Repeat("x", 6000)))
	seen := time.Unix(1.7e9+g.Int64N(1e8), g.Int64N(1e6)*1000)
	return pick(g,
		call{text: "INSERT INTO accounts (id, email, name, photo, seen, ratio, big, doc) VALUES (?, ?, ?, ?, ?, ?, ?, '{\"a\": 1}')",
			args: []any{g.id(), g.email(), name, photo, seen, g.Float32(), uint64(math.MaxUint64) - g.Uint64N(9)}},
		call{text: "INSERT INTO accounts (id, email) VALUES (?, ?) ON DUPLICATE KEY UPDATE balance = balance + 1.5", args: []any{g.id(), g.email()}},
		call{text: "INSERT INTO accounts (email) VALUES (?)", args: []any{g.email()}},
		call{text: "-- name: Rename :exec\nUPDATE accounts SET name = ?, photo = ?\nWHERE id = ?\n", args: []any{name, photo, g.id()}},
		call{text: "UPDATE accounts SET email = ? WHERE id = ?", args: []any{g.email(), g.id()}},
		call{text: "UPDATE accounts SET id = ?, seen = ? WHERE email = ?", args: []any{g.id(), seen, g.email()}},
		call{text: "UPDATE accounts SET ratio = ?, active = NOT active WHERE id > ?", args: []any{g.Float32(), g.id()}},
		call{text: "DELETE FROM accounts WHERE email = ?", args: []any{g.email()}},
		call{text: "REPLACE INTO grants SELECT id, ?, ? FROM accounts WHERE id = ?", args: []any{g.role(), g.IntN(9), g.id()}},
	)
}

// send returns one of the ways to send a call.
func (g generator) send(c call, mayExec bool) func(context.Context, handle) string {
	prepare, asExec := g.IntN(3) == 0, mayExec && g.IntN(4) > 0
	return func(ctx context.Context, db handle) string {
		switch {
		case !prepare && asExec:
			return execution(db.ExecContext(ctx, c.text, c.args...))
		case !prepare:
			return query(ctx, db, c.text, c.args...)
		}
		stmt, err := db.PrepareContext(ctx, c.text)
		if err != nil {
			return "preparing: " + err.Error()
		}
		defer stmt.Close()
		if asExec {
			return execution(stmt.ExecContext(ctx, c.args...))
		}
		return transcript(stmt.QueryContext(ctx, c.args...))
	}
}

func (g generator) transaction() step {
	body := []func(context.Context, handle) string{g.send(g.write(), true), g.send(g.read(), false), g.send(g.write(), true)}
	options := &sql.TxOptions{Isolation: pick(g, sql.LevelDefault, sql.LevelReadCommitted, sql.LevelSerializable)}
	end := pick(g, (*sql.Tx).Commit, (*sql.Tx).Commit, (*sql.Tx).Rollback)
	return func(ctx context.Context, db *sqlx.DB) (saw string) {
		tx, err := db.BeginTx(ctx, options)
		if err != nil {
			return err.Error()
		}
		for _, send := range body {
			saw += send(ctx, tx)
		}
		return fmt.Sprint(saw, end(tx))
	}
}

func (g generator) sqlx() (kind string, _ step) {
	const columns = "SELECT id, email, name, balance, photo, ratio FROM accounts "
	id, email, ids := 1+g.IntN(8), g.email(), []int{1 + g.IntN(8), 1 + g.IntN(8)}
	switch g.IntN(7) {
	case 0, 1, 2:
		return "sqlx.Get", func(ctx context.Context, db *sqlx.DB) string {
			var got account
			err := db.GetContext(ctx, &got, columns+"WHERE email = ?", email)
			return fmt.Sprintf("%#v %v", got, err)
		}
	case 3, 4, 5:
		return "sqlx.In", func(ctx context.Context, db *sqlx.DB) string {
			var got []account
			text, args, err := sqlx.In(columns+"WHERE id IN (?) ORDER BY id", ids)
			if err == nil {
				err = db.SelectContext(ctx, &got, text, args...)
			}
			return fmt.Sprintf("%#v %v", got, err)
		}
	default:
		return "", func(ctx context.Context, db *sqlx.DB) string {
			return execution(db.NamedExecContext(ctx, "UPDATE accounts SET name = :email WHERE id = :id", account{ID: id, Email: email}))
		}
	}
}

// step returns a step, and the kind of lookup that it is, if it is one.
func (g generator) step() (kind string, _ step) {
	switch n := g.IntN(100); {
	case n < 4:
		return "", g.transaction()
	case n < 20:
		return g.sqlx()
	default:
		c, writes := g.read(), n < 32
		if writes {
			c = g.write()
		}
		send := g.send(c, writes)
		return c.kind, func(ctx context.Context, db *sqlx.DB) string { return send(ctx, db) }
	}
}

// TestDifferential runs one workload on two databases: on one through two caches, and on the other without.
func TestDifferential(t *testing.T) {
	zone := time.FixedZone("east", 5*3600+1800)
	for name, dsn := range map[string]func(*mysql.Config){
		"default":      func(c *mysql.Config) { c.InterpolateParams, c.ParseTime = false, false },
		"interpolated": func(c *mysql.Config) { c.InterpolateParams, c.Loc = true, zone },
		"found rows":   func(c *mysql.Config) { c.InterpolateParams, c.ClientFoundRows, c.MultiStatements = false, true, true },
	} {
		t.Run(name, func(t *testing.T) {
			env, twin := harness.New(t), harness.New(t)
			env.Exec(accountTables...)
			twin.Exec(accountTables...)
			plain := sqlx.NewDb(openDB(t, connectorOf(twin, dsn)), "mysql")
			cached := []*sqlx.DB{
				sqlx.NewDb(open(env, setup{dsn: dsn}).DB, "mysql"),
				sqlx.NewDb(open(env, setup{dsn: dsn, cache: cacheplugin.Config{DisableLocal: true}}).DB, "mysql"),
			}
			cached[1].SetMaxIdleConns(0)
			g, hits := generator{rand.New(rand.NewPCG(*seed, uint64(len(name))))}, map[string]int{}
			for i := range *steps {
				kind, step := g.step()
				hits[kind] += 0
				ctx := cacheplugin.WithObserver(t.Context(), func(o cacheplugin.Outcome) {
					if o.Hit() {
						hits[kind]++
					}
				})
				got := strings.ReplaceAll(step(ctx, pick(g, cached[0], cached[0], cached[1])), env.Database, twin.Database)
				if want := step(ctx, plain); got != want {
					t.Fatalf("seed %d, step %d (%s):\n got %.2000s\nwant %.2000s", *seed, i, kind, got, want)
				}
			}
			t.Log("hits:", hits)
			for kind, n := range hits {
				if (n == 0) != (kind == "") {
					t.Errorf("%d hits on lookups of kind %q", n, kind)
				}
			}
		})
	}
}
