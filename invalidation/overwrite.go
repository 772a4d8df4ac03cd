package invalidation

import (
	"context"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// Overwrite is the part of a write that puts the application's own values into rows that it names
// by primary key, as saving a looked-up row does.
type Overwrite struct {
	Table   *catalog.Table
	Columns []*catalog.Column
	Rows    []rowkey.ID
}

// Overwrites returns those that a write would make in the wanted tables, going by its text and arguments.
func (v *Invalidator) Overwrites(ctx context.Context, w Write, wanted func(table string) bool) (all []Overwrite) {
	for _, s := range w.Statements {
		if !isSingleTableWrite(s) || len(s.Set) == 0 && !s.Replace {
			continue
		}
		if name, ours := v.Source.LastSchema().Canonical(s.Tables[0]); !ours || !wanted(name) {
			continue
		}
		if p := new(effects).planner(ctx, v, w, s); p.table != nil && p.table.Uncacheable == "" {
			all = append(all, p.overwrite())
		}
	}
	return all
}

func (p *planner) overwrite() Overwrite {
	s, o := p.statement, Overwrite{Table: p.table}
	for _, assignment := range s.Set {
		if slices.Contains([]statement.OperandKind{statement.Param, statement.Literal, statement.Inserted}, assignment.Value.Kind) {
			o.Columns = append(o.Columns, p.table.Column(assignment.Column))
		}
	}
	if s.Kind == statement.Update {
		if keys, _ := predicate.FindKeys(p.table, p.table.Key, s.Where); keys != nil {
			o.Rows, _ = keys.IDs(p.args, nil) // only the server knows which rows an inexact key names
		}
	} else if in := (insertion{planner: p, change: catalog.Change{Insert: true}}); in.findColumns() {
		if o.Rows, _, _ = in.keys(); s.Replace {
			o.Columns = in.columns
		}
	}
	return o
}
