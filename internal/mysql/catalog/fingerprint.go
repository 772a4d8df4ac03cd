package catalog

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// fingerprint sets every Definition and Fingerprint. Names are quoted and records end in a
// newline, so that no two catalogs are spelled alike.
func (c *Catalog) fingerprint() {
	whole, h := xxh3.New(), xxh3.New()
	fmt.Fprintf(whole, "%q %t %t %q\n", c.Database, c.MariaDB, c.foldsNames, c.functions)
	for _, t := range slices.Concat(c.sorted, c.standIns()) {
		h.Reset()
		t.writeDefinition(h)
		t.Definition = h.Sum64()
		t.writeEffects(h)
		t.Fingerprint = h.Sum64()
		fmt.Fprintf(whole, "%q %d\n", t.Quoted, t.Fingerprint)
	}
	c.Fingerprint = whole.Sum64()
}

func (c *Catalog) standIns() []*Table {
	return slices.SortedFunc(maps.Values(c.outside), func(a, b *Table) int { return strings.Compare(a.Quoted, b.Quoted) })
}

func (t *Table) writeDefinition(w io.Writer) {
	for _, c := range t.Columns {
		fmt.Fprintf(w, "column %q %q %q %v\n", c.Name, c.Type, c.collationName,
			[]bool{c.Nullable, c.AutoIncrement, c.Generated, c.Invisible, c.DefaultsToNull, c.UpdatesItself})
	}
	fmt.Fprintf(w, "key %q %t\n", columnNames(t.Key), t.KeyOrdered)
	for _, index := range t.Indexes {
		fmt.Fprintf(w, "index %q %q %t %t\n", index.Name, columnNames(index.Columns), index.Unique, index.Plain)
	}
}

func (t *Table) writeEffects(w io.Writer) {
	fmt.Fprintf(w, "table %t %q %q\n", t.View, t.Uncacheable, t.privileges)
	for _, key := range t.cascades {
		fmt.Fprintf(w, "child %q %q %q %d %d\n",
			key.Child.Quoted, columnNames(key.Columns), columnNames(key.Referenced), key.OnDelete, key.OnUpdate)
	}
	for _, tr := range t.triggers {
		fmt.Fprintf(w, "trigger %d %t %t %q\n", tr.events, tr.before, tr.unbounded, tr.text)
	}
}

func columnNames(columns []*Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		if c != nil {
			names[i] = c.Name
		}
	}
	return names
}
