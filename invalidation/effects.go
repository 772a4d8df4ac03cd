package invalidation

import (
	"context"
	"database/sql"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/predicate"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

var anyChange = catalog.Change{Insert: true, Update: true, Delete: true}

// effects is a Set, with what is needed to redo it if the catalog behind it was out of date.
type effects struct {
	Set
	// written has the catalog under which each table's first write was planned.
	written map[statement.Name]*catalog.Catalog
	// spare is for store.Invalidation.
	spare string
}

func (e *effects) empty() bool { return e.Empty() && len(e.written) == 0 }

// plan adds the effects of a write from its text and arguments alone.
func (e *effects) plan(ctx context.Context, v *Invalidator, w Write) {
	for _, s := range w.Statements {
		if isSingleTableWrite(s) {
			_, _ = e.planner(ctx, v, w, s).write() // with no connection, nothing fails or is left to do
			continue
		}
		if v.callsStoredFunction(ctx, s) {
			e.RetireAll()
		}
		if s.Kind != statement.Write {
			e.AddStatement(v.Source.LastSchema().Catalog, s)
			continue
		}
		for _, name := range s.Tables {
			schema, _ := e.resolve(ctx, v, name, false)
			e.retireWritten(schema.Catalog, name)
		}
		e.everything = e.everything || len(s.Tables) == 0
	}
}

// AddStatement adds all that a statement can have changed, going by its tables alone.
func (s *Set) AddStatement(c *catalog.Catalog, parsed *statement.Statement) {
	switch kind := parsed.Kind; {
	case kind == statement.Unknown:
		s.everything, s.schema = true, s.schema || !parsed.Call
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
// known to be a table's and not, say, a common table expression's.
func (e *effects) resolve(ctx context.Context, v *Invalidator, name statement.Name, certain bool) (*source.Schema, *catalog.Table) {
	schema, err := v.Source.Schema(ctx)
	if _, ours := schema.Canonical(name); err == nil && ours && find(schema.Catalog, name) == nil {
		if certain && !v.Source.Tainted() { // a tainted pool may be writing to a temporary table
			v.Source.Outdate(schema)
		}
		schema, err = v.Source.SchemaWith(ctx, name)
	}
	if err != nil && ctx.Err() == nil { // with a dead context, the write will not run
		e.RetireAll()
	}
	if e.written == nil {
		e.written = map[statement.Name]*catalog.Catalog{}
	}
	if e.written[name] == nil {
		e.written[name] = schema.Catalog
	}
	return schema, find(schema.Catalog, name)
}

// widen allows for DDL since the writes were planned, and reports whether that added anything.
func (e *effects) widen(schema *source.Schema) (widened bool) {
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

// planner works out the effects of one INSERT, UPDATE or DELETE.
type planner struct {
	*Set
	ctx       context.Context
	statement *statement.Statement
	args      predicate.Args
	schema    *source.Schema
	table     *catalog.Table
	// conn is the write's own connection, in a transaction. It is nil if we may not query it.
	conn     rowset.Querier
	gapLocks bool
	// alone is set if the application cannot use conn between the write and its follow-up.
	alone bool
	// onlyRow is set by write for an UPDATE that names one row by its key.
	onlyRow rowkey.ID
}

// afterRun adds the effects that are known only once a statement has succeeded. If it fails, all
// that the statement can reach is retired.
type afterRun func(sql.Result) error

func (e *effects) planner(ctx context.Context, v *Invalidator, w Write, s *statement.Statement) *planner {
	if v.callsStoredFunction(ctx, s) {
		e.RetireAll()
	}
	p := &planner{Set: &e.Set, ctx: ctx, statement: s}
	p.schema, p.table = e.resolve(ctx, v, s.Tables[0], true)
	p.args.FullUnicode = p.schema.Settings.FullUnicode && !v.Source.Tainted()
	if len(w.Args) == w.Statements[len(w.Statements)-1].Params {
		p.args.Values = w.Args
	}
	return p
}

// write adds what is known before the statement runs. An error is one that the statement would have
// met in our query's place.
func (p *planner) write() (afterRun, error) {
	if p.table == nil || p.table.View || p.table.Uncacheable != "" && p.statement.Kind != statement.Insert {
		p.retireWritten(p.schema.Catalog, p.statement.Tables[0])
		return nil, nil
	}
	if p.statement.Kind == statement.Insert {
		return p.insert(), nil
	}
	return p.change()
}

// assigned returns the columns that the statement's SET may alter, and whether all of them are known.
func (p *planner) assigned() (columns []*catalog.Column, known bool) {
	columns = []*catalog.Column{}
	for _, assignment := range p.statement.Set {
		column := p.table.Column(assignment.Column)
		if column == nil {
			return nil, false
		}
		if assignment.Value.Kind != statement.Unchanged {
			columns = append(columns, column)
		}
	}
	return columns, true
}

// query runs one of our own queries. It returns no rows and no error if we may not query, or if the
// failure leaves the transaction as it was, and the caller is to assume the worst.
func (p *planner) query(text string, args []any, waits bool) (*rowset.Set, error) {
	if p.conn == nil {
		return nil, nil
	}
	set, err := p.conn.Query(p.ctx, text, args, false)
	number := rowset.ServerError(err)
	declinedToWait := number == rowset.ErrLockWaitTimeout && !waits
	if err != nil && (number == 0 || rowset.EndsTransaction(err) && !declinedToWait) {
		return nil, err
	}
	if err != nil {
		set = nil
	}
	return set, nil
}

// number runs a query for a single number. It returns -1 if there is none.
func (p *planner) number(expression string) (int64, error) {
	set, err := p.query("SELECT "+expression, nil, false)
	if set != nil && len(set.Rows) == 1 {
		if n, ok := set.Rows[0][0].(int64); ok {
			return n, nil
		} else if n, ok := set.Rows[0][0].(uint64); ok {
			return max(int64(n), -1), nil
		}
	}
	return -1, err
}

// affected returns the statement's count of rows, or -1.
func (p *planner) affected(result sql.Result) (int64, error) {
	if result != nil {
		return result.RowsAffected()
	}
	n, err := p.number("ROW_COUNT()")
	if n == 0 && !p.alone {
		n = -1 // a ping since the write gives zero too
	}
	return n, err
}
