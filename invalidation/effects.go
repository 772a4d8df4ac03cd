package invalidation

import (
	"context"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/schema"
)

var anyChange = catalog.Change{Insert: true, Update: true, Delete: true}

// effects is a Set, with what is needed to redo it if the catalog behind it was out of date.
type effects struct {
	Set
	// written has the catalog under which each table's first write was planned.
	written map[statement.Name]*catalog.Catalog
}

func (e *effects) empty() bool { return e.Empty() && len(e.written) == 0 }

func (e *effects) merge(other *effects) {
	e.Merge(&other.Set)
	for name, c := range other.written {
		e.plannedUnder(name, c)
	}
}

func (e *effects) plannedUnder(name statement.Name, c *catalog.Catalog) {
	if e.written == nil {
		e.written = map[statement.Name]*catalog.Catalog{}
	}
	if e.written[name] == nil {
		e.written[name] = c
	}
}

// addTables adds the effects of a statement whose rows cannot be told.
func (e *effects) addTables(ctx context.Context, v *Invalidator, s *statement.Statement) {
	if s.Kind != statement.Write {
		e.AddStatement(v.Schema.Last().Catalog, s)
		return
	}
	for _, name := range s.Tables {
		schema, _ := e.resolve(ctx, v, name, false)
		e.retireWritten(schema.Catalog, name)
	}
	e.everything = e.everything || len(s.Tables) == 0
}

// AddStatement adds all that a statement can have changed, going by its tables alone.
func (s *Set) AddStatement(c *catalog.Catalog, parsed *statement.Statement) {
	switch kind := parsed.Kind; {
	case kind == statement.Unknown:
		s.everything, s.schema = true, s.schema || parsed.Effect != statement.RunsUnseenWrites
	case kind == statement.Schema:
		s.everything, s.schema = s.everything || len(parsed.Tables) == 0, true
		for _, name := range parsed.Tables {
			if table, ours := c.Canonical(name); ours {
				s.Retire(table)
			}
		}
	case kind == statement.Write || isSingleTableWrite(parsed):
		s.everything = s.everything || len(parsed.Tables) == 0
		for _, name := range parsed.Tables {
			s.retireWritten(c, name)
		}
	}
	for _, name := range parsed.Functions {
		s.everything = s.everything || c.HasFunction(name)
	}
}

// retireWritten adds all that an unknown write to a table can change.
func (s *Set) retireWritten(c *catalog.Catalog, name statement.Name) {
	switch table := find(c, name); {
	case table == nil:
		s.RetireReach(c.ForeignReach(name))
	case table.View:
		s.RetireAll()
	default:
		s.Retire(table.Name)
		s.RetireReach(table.Triggered(anyChange))
		s.RetireReach(table.Cascaded(anyChange))
	}
}

func find(c *catalog.Catalog, name statement.Name) *catalog.Table {
	if canonical, ours := c.Canonical(name); ours {
		return c.Table(canonical)
	}
	return nil
}

// resolve finds a written table, which is nil if the catalog lacks it. With certain set, the name is
// known to be a table's and not, say, a common table expression's or a temporary table's.
func (e *effects) resolve(ctx context.Context, v *Invalidator, name statement.Name, certain bool) (*schema.Schema, *catalog.Table) {
	schema, err := v.Schema.Current(ctx)
	if _, ours := schema.Canonical(name); err == nil && ours && find(schema.Catalog, name) == nil {
		if certain {
			v.Schema.Outdate(schema)
		}
		schema, err = v.Schema.With(ctx, name)
	}
	if err != nil && ctx.Err() == nil { // with a dead context, the write will not run
		e.RetireAll()
	}
	e.plannedUnder(name, schema.Catalog)
	return schema, find(schema.Catalog, name)
}

// widen allows for DDL since the writes were planned, and reports whether that added anything.
func (e *effects) widen(schema *schema.Schema) (widened bool) {
	for name, old := range e.written {
		if old.Fingerprint == schema.Fingerprint {
			continue
		}
		e.written[name] = schema.Catalog
		was, is := find(old, name), find(schema.Catalog, name)
		if was == nil || is == nil || was.Fingerprint != is.Fingerprint || len(is.Children) > 0 || reaches(is.Triggered(anyChange)) {
			e.retireWritten(schema.Catalog, name)
			widened = true
		}
	}
	return widened
}

func reaches(reach catalog.Reach) bool { return reach.Everything || len(reach.Tables) > 0 }
