package sqlfront_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// A writer reads a crowded row for its readers, unless the application keeps the connection and so
// could tell.
func TestCrowdedRowIsHandedOverOnlyOnThePool(t *testing.T) {
	eachProtocol(t, func(t *testing.T, dsn func(*mysql.Config)) {
		sent := new(spy)
		db := open(shop(t), setup{dsn: dsn, wrap: sent.wrap})
		conn, err := db.Conn(t.Context())
		must(t, err)
		defer conn.Close()
		price := 10
		inTransaction := func(begin func(context.Context, *sql.TxOptions) (*sql.Tx, error)) func() {
			return func() {
				tx, err := begin(t.Context(), nil)
				must(t, err)
				exec(t, tx, updatePrice, price, 1)
				must(t, tx.Commit())
			}
		}
		handsOver := func(update func()) bool {
			for hits := 0; hits < 500; {
				if wantPrice(t, db, 1, price).Source == cacheplugin.Local {
					hits++
				}
			}
			sent.take("")
			price++
			update()
			read := len(sent.take("SKIP LOCKED")) > 0
			return wantPrice(t, db, 1, price).Source == cacheplugin.Local || read
		}
		for name, update := range map[string]func(){"autocommit": func() { exec(t, db, updatePrice, price, 1) }, "transaction": inTransaction(db.BeginTx)} {
			// A stall makes the row too quiet.
			if !harness.Eventually(30*time.Second, func() bool { return handsOver(update) }) {
				t.Errorf("%s: the row was never handed over", name)
			}
		}
		for name, update := range map[string]func(){"autocommit": func() { exec(t, conn, updatePrice, price, 1) }, "transaction": inTransaction(conn.BeginTx)} {
			if handsOver(update) {
				t.Errorf("%s: the row was handed over on a sql.Conn", name)
			}
		}
	})
}
