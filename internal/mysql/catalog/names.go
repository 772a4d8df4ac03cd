package catalog

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
)

// Canonical returns the one spelling of a table's name: lower case where the server ignores the
// case of table names. ours is false when the name is qualified with another database.
func (c *Catalog) Canonical(name statement.Name) (canonical string, ours bool) {
	return c.fold(name.Name), name.Database == "" || c.fold(name.Database) == c.fold(c.Database)
}

// Table returns the table or view with a canonical name, or nil if the account sees none.
func (c *Catalog) Table(canonical string) *Table { return c.tables[canonical] }

// Tables returns all tables and views, sorted by name.
func (c *Catalog) Tables() []*Table { return slices.Clone(c.sorted) }

// HasFunction reports whether a call of name may run a stored function: there is one of that name
// here, or the name is qualified with another database.
func (c *Catalog) HasFunction(name statement.Name) bool {
	_, ours := c.Canonical(name)
	return !ours || mayName(c.functions, name.Name)
}

// Column returns the column with a name, or nil. It ignores the case of ASCII letters only, so
// the server may know a spelling that it does not.
func (t *Table) Column(name string) *Column {
	for _, column := range t.Columns {
		if equalFoldASCII(column.Name, name) {
			return column
		}
	}
	return nil
}

func (c *Catalog) fold(name string) string {
	if c.foldsNames {
		return strings.ToLower(name)
	}
	return name
}

func equalFoldASCII(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

func lower(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

// mayName reports whether the server may take word for one of names. Names of routines ignore
// accents as well as case, so here a non-ASCII letter with case matches any character.
func mayName(names []string, word string) bool {
	accented := func(r rune) bool {
		return r >= utf8.RuneSelf && unicode.In(r, unicode.Upper, unicode.Lower, unicode.Title)
	}
	return slices.ContainsFunc(names, func(name string) bool {
		for _, w := range word {
			n, size := utf8.DecodeRuneInString(name)
			if size == 0 || unicode.ToLower(n) != unicode.ToLower(w) && !accented(n) && !accented(w) {
				return false
			}
			name = name[size:]
		}
		return name == ""
	})
}

// Quote returns a name for use in SQL.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
