package invalidation

import (
	"context"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/predicate"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
)

// Overwrite is the part of a write that puts the application's own values into rows that it names
// by primary key, as saving a looked-up row does.
type Overwrite struct {
	Table   *catalog.Table
	Columns []*catalog.Column
	Rows    []rowkey.ID
}

// Overwrites returns those that a call would make in the wanted tables, going by its text and arguments.
func (s *Session) Overwrites(ctx context.Context, v *Invalidator, call Call, wanted func(table string) bool) (all []Overwrite) {
	s.join(v)
	for _, parsed := range call.Statements {
		if !isSingleTableWrite(parsed) || len(parsed.Set) == 0 && !parsed.Replace {
			continue
		}
		if name, ours := v.Schema.Last().Canonical(parsed.Tables[0]); !ours || !wanted(name) {
			continue
		}
		if p := s.planner(ctx, new(effects), call, parsed); p.table != nil && p.table.Uncacheable == "" {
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
		o.Rows, _, _ = in.keys()
		if s.Replace {
			o.Columns = in.columns
		}
	}
	return o
}
