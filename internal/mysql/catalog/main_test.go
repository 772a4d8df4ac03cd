package catalog

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var server testserver.Suite

func TestMain(m *testing.M) { server.Main(m) }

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
