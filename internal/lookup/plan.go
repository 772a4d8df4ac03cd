package lookup

import (
	"context"
	"errors"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/predicate"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/schema"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// plan is a query bound to a catalog. Either it has a reason to bypass, or all the rest.
type plan struct {
	catalog *catalog.Catalog
	name    string
	reason  stats.Reason
	detail  string

	statement *statement.Statement
	table     *table
	// index is the unique index whose values keys gives, or nil for the primary key.
	index      *catalog.Index
	keys       *predicate.Keys
	filter     predicate.Filter
	projection *Projection
	descending bool
}

func (p *plan) refuse(reason stats.Reason, detail string) *plan {
	p.reason, p.detail = reason, detail
	return p
}

// TableOf returns the table under which a query is counted: its first, if the database has it.
func (r *Reader) TableOf(q *Query) string {
	if def := tableOf(r.Schema.Last(), q.Statement); def != nil {
		return def.Name
	}
	return ""
}

func tableOf(schema *schema.Schema, s *statement.Statement) *catalog.Table {
	if len(s.Tables) > 0 {
		if name, ours := schema.Canonical(s.Tables[0]); ours {
			return schema.Table(name)
		}
	}
	return nil
}

// plan returns the query's plan, which is never nil. An error is one that the query would meet too.
// While recovering, the plan is for the last schema.
func (r *Reader) plan(ctx context.Context, q *Query, conn rowset.Querier, recovering bool) (_ *plan, err error) {
	s, schema := q.Statement, r.Schema.Last()
	if _, ours := schema.Canonical(s.Tables[0]); !ours {
		return new(plan).refuse(stats.UnknownTable, ""), nil
	}
	if !recovering {
		schema, err = r.Schema.Current(ctx)
	}
	if known, ok := q.plans.Load(r); ok && err == nil && known.catalog == schema.Catalog {
		return known, nil
	}
	if err == nil && tableOf(schema, s) == nil {
		schema, err = r.Schema.With(ctx, s.Tables[0])
	}
	p, def := &plan{catalog: schema.Catalog, statement: s}, tableOf(schema, s)
	if def == nil {
		return p.refuse(stats.UnknownTable, ""), nil
	}
	p.name = def.Name
	if err != nil {
		return p.refuse(stats.DatabaseError, ""), nil
	}
	if err = p.bind(ctx, r.table(schema, def), conn); err == nil {
		q.plans.Store(r, p)
	} else if errors.Is(err, ErrSessionChanged) {
		return p.refuse(stats.SessionChanged, ""), nil
	} else if errors.Is(err, cache.ErrUnanswerable) {
		return p.refuse(stats.UnknownTable, ""), nil
	}
	return p, err
}

func (p *plan) bind(ctx context.Context, t *table, conn rowset.Querier) error {
	if reason, detail := t.refusal(); reason != stats.None {
		p.refuse(reason, detail)
		return nil
	}
	p.table = t
	rest := p.findKeys()
	if p.keys == nil {
		p.refuse(stats.NoKey, "")
		return nil
	}
	if err := t.describe(ctx, conn); err != nil {
		return err
	}
	var ok bool
	switch {
	case t.unreadable != "":
		p.refuse(stats.UnsupportedTable, t.unreadable)
	case p.keys.Count > predicate.MaxKeys:
		p.refuse(stats.TooManyKeys, "")
	case !p.project():
		p.refuse(stats.UnsupportedColumn, "")
	case p.keys.Count > 1 && !p.findOrder():
		p.refuse(stats.UnknownOrder, "")
	default:
		if p.filter, ok = predicate.NewFilter(rest, t.locate); !ok {
			p.refuse(stats.InexactCondition, "")
		}
	}
	return nil
}

// findKeys looks for the primary key and then for a unique one, and returns the other conditions.
func (p *plan) findKeys() (rest []statement.Condition) {
	def := p.table.def
	p.keys, rest = predicate.FindKeys(def, def.Key, p.statement.Where)
	for i := 0; p.keys == nil && i < len(def.Indexes); i++ {
		index := &def.Indexes[i]
		if index.Unique && index.Plain && !slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool { return c.Invisible }) {
			p.index = index
			p.keys, rest = predicate.FindKeys(def, index.Columns, p.statement.Where)
		}
	}
	return rest
}

func (p *plan) project() bool {
	for _, term := range p.statement.OrderBy {
		if p.table.def.Column(term.Column) == nil {
			return false
		}
	}
	p.projection = p.table.project(p.statement.Columns)
	return p.projection != nil
}
