package sqlfront_test

import (
	"database/sql"
	"testing"

	"github.com/cacheplugin/cacheplugin"
)

// BenchmarkQuery shows what the front adds to a query. The comparisons with other caches are in bench/.
func BenchmarkQuery(b *testing.B) {
	const scan = "SELECT price FROM products WHERE id > ? LIMIT 1"
	env := shop(b)
	cached := open(env, setup{dsn: interpolating}).DB
	for _, c := range []struct {
		name, text string
		db         *sql.DB
	}{
		{"local", selectPrice, cached},
		{"redis", selectPrice, open(env, setup{cache: cacheplugin.Config{DisableLocal: true}}).DB},
		{"bypassed", scan, cached},
		{"plain", scan, openDB(b, connectorOf(env, interpolating))},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := c.db.QueryRow(c.text, 1).Scan(new(int)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
