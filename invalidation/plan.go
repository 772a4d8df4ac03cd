package invalidation

import (
	"context"
	"maps"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/predicate"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/schema"
)

// placement says what can happen between a statement and its commit.
type placement uint8

const (
	// unwrapped means nothing: the statement may commit as it ends.
	unwrapped placement = iota
	// mayBeWrapped means anything, but at the price of a transaction of ours.
	mayBeWrapped
	inTransaction
)

// plan is what a call can change.
type plan struct {
	// effects are known beforehand.
	effects *effects
	// afterRun is nil if that is all. worst then stands for whatever afterRun can add.
	afterRun afterRun
	worst    Set
}

// afterRun adds the effects that a statement's result tells, and returns the search for the rest, or nil.
type afterRun func(*Set, Result) search

// search adds the rows that a statement has changed, or else their tables.
type search func(context.Context, *Set)

// assumeWorst makes the plan one for a statement that commits as it ends.
func (p *plan) assumeWorst() {
	p.effects.Merge(&p.worst)
	p.afterRun = nil
}

// reached returns the tables that the call can change.
func (p *plan) reached() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(p.effects.tables)), maps.Keys(p.worst.tables))
}

// plan works out what a call can change, and counts it as a write to those tables.
func (s *Session) plan(ctx context.Context, call Call, where placement) plan {
	v, result := s.invalidator, plan{effects: &effects{}}
	for _, parsed := range call.Statements {
		if v.callsStoredFunction(ctx, parsed) {
			result.effects.RetireAll()
		}
		if !isSingleTableWrite(parsed) {
			result.effects.addTables(ctx, v, parsed)
			continue
		}
		p := s.planner(ctx, result.effects, call, parsed)
		p.worst, p.cheapAfterwards = &result.worst, where == inTransaction
		result.afterRun = p.write()
		// Another connection finds the same rows only if the same SQL means the same there.
		alike := s.state.asOpened() && p.schema.Settings.Odd == ""
		if where == unwrapped || len(call.Statements) > 1 || !alike || result.effects.everything {
			result.assumeWorst()
		}
	}
	tables := result.reached()
	if len(tables) == 0 && len(result.effects.written) > 0 {
		tables = []string{noTable}
	}
	slices.Sort(tables)
	for _, table := range slices.Compact(tables) {
		if v.AlwaysCached == nil || !v.AlwaysCached(table) {
			v.Cache.CountWrite(table)
		}
	}
	return result
}

// planner works out the effects of one INSERT, UPDATE or DELETE.
type planner struct {
	// Set gets the effects that are known beforehand, and worst those of a plan.
	*Set
	worst *Set

	invalidator *Invalidator
	statement   *statement.Statement
	args        predicate.Args
	prepared    bool
	schema      *schema.Schema
	table       *catalog.Table
	// keyStep is the connection's distance between generated keys, or zero if that is not known.
	keyStep int64
	// touched has the tables that the transaction has changed earlier, which a search cannot see.
	touched map[string]bool
	// cheapAfterwards is set if it costs nothing to wait for the statement's result.
	cheapAfterwards bool
}

func (s *Session) planner(ctx context.Context, e *effects, call Call, parsed *statement.Statement) *planner {
	p := &planner{Set: &e.Set, invalidator: s.invalidator, statement: parsed, prepared: call.Prepared, keyStep: s.identity.KeyStep}
	p.schema, p.table = e.resolve(ctx, s.invalidator, parsed.Tables[0], s.state.asOpened() && !s.state.hasTemporary)
	p.args.FullUnicode = p.schema.Settings.FullUnicode && s.state.asOpened()
	if len(call.Args) == call.Statements[len(call.Statements)-1].Params {
		p.args.Values = call.Args
	}
	if s.tx != nil {
		p.touched = s.tx.touched
	}
	return p
}

// write adds what is known before the statement runs, and returns what adds the rest, or nil.
func (p *planner) write() afterRun {
	switch {
	case p.table == nil || p.table.View || p.table.Uncacheable != "" && p.statement.Kind != statement.Insert:
		p.retireWritten(p.schema.Catalog, p.statement.Tables[0])
		return nil
	case p.statement.Kind == statement.Insert:
		return p.insert()
	default:
		return p.change()
	}
}

// standing reports whether none of some tables is cached just now, so that their rows need not be known.
func (p *planner) standing(tables ...*catalog.Table) bool {
	return !slices.ContainsFunc(tables, func(t *catalog.Table) bool { return !p.invalidator.Cache.Standing(t.Name) })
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

// affected returns the statement's count of rows, or -1 if that is not known.
func (r Result) affected() int64 {
	if r.Result != nil {
		if n, err := r.RowsAffected(); err == nil {
			return n
		}
	}
	return -1
}

func isRead(s *statement.Statement) bool {
	return s.Kind == statement.Harmless || s.Kind == statement.Lookup
}

func isSingleTableWrite(s *statement.Statement) bool {
	return s.Kind == statement.Insert || s.Kind == statement.Update || s.Kind == statement.Delete
}

// mayCommit reports whether a statement can end the transaction that it is in, or change the session.
func mayCommit(s *statement.Statement) bool {
	return !isRead(s) && !isSingleTableWrite(s) && s.Kind != statement.Write
}

func (v *Invalidator) callsStoredFunction(ctx context.Context, s *statement.Statement) bool {
	return slices.ContainsFunc(s.Functions, func(name statement.Name) bool {
		schema, err := v.Schema.With(ctx, name)
		return err != nil || schema.HasFunction(name)
	})
}
