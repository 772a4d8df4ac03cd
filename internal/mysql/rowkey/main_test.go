package rowkey

import (
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var server testserver.Suite

func TestMain(m *testing.M) { server.Main(m) }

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
