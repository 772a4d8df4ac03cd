package engine

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"github.com/cacheplugin/cacheplugin/bloom"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/statement"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/writebehind"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// Pool is the cache of one connection pool.
type Pool struct {
	Engine      *Engine
	Source      *source.Source
	Reader      *lookup.Reader
	Invalidator *invalidation.Invalidator

	queues *writebehind.Service // nil unless some table has write-behind
}

func openPool(ctx context.Context, e *Engine, db *sql.DB) (*Pool, error) {
	src, err := source.Open(ctx, db, source.Options{Store: e.Store, DisableWitness: e.DisableWitness, Logger: e.Logger})
	if err != nil {
		return nil, err
	}
	p := &Pool{Engine: e, Source: src}
	p.Reader = lookup.NewReader(lookup.Options{Source: src, Rules: p.rules, Stats: &e.Stats, Local: e.Local, Shadow: e.Shadow})
	p.Invalidator = invalidation.New(invalidation.Options{Source: src, Stats: &e.Stats, Delay: e.DeleteDelay, Strict: e.Strict})
	if e.Local != nil {
		p.Invalidator.Handover = p.handover
	}
	if e.anyPolicy(func(policy readpath.Policy) bool { return policy.WriteThrough }) {
		p.Invalidator.Committed = p.writeThrough
	}
	if e.anyPolicy(func(policy readpath.Policy) bool { return policy.WriteBehind }) {
		if p.queues, err = writebehind.Start(ctx, p.Invalidator, ErrClosed); err != nil {
			_ = p.close() // the first error is the cause
			return nil, err
		}
	}
	if e.anyPolicy(func(policy readpath.Policy) bool { return policy.Bloom }) {
		bloom.Maintain(src, func(schema *source.Schema, table string) (bloom.Options, bool) {
			rules := e.rules(schema, table)
			return bloom.Options{FalsePositives: rules.BloomFalsePositives, MaxAge: rules.TTL}, rules.Bloom && !rules.Excluded
		})
	}
	return p, nil
}

func (p *Pool) close() (err error) {
	if p.queues != nil {
		err = p.queues.Close()
	}
	p.Reader.Close()
	return errors.Join(err, p.Source.Close())
}

// rules adds to the Engine's what depends on the pool.
func (p *Pool) rules(schema *source.Schema, table string) lookup.Rules {
	rules := p.Engine.rules(schema, table)
	if rules.WriteBehind {
		rules.Overlay = p.queues
	}
	return rules
}

func (e *Engine) anyPolicy(is func(readpath.Policy) bool) bool {
	return is(e.Defaults) || slices.ContainsFunc(slices.Collect(maps.Values(e.Tables)), is)
}

// rules returns the configuration of the table with a canonical name.
func (e *Engine) rules(schema *source.Schema, table string) lookup.Rules {
	names := func(configured string) bool {
		canonical, _ := schema.Canonical(statement.Name{Name: configured})
		return canonical == table
	}
	rules := lookup.Rules{Policy: e.Defaults, Limiter: e.limiters[""]}
	rules.Excluded = slices.ContainsFunc(e.Exclude, names) || e.Include != nil && !slices.ContainsFunc(e.Include, names)
	for configured, policy := range e.Tables {
		if names(configured) {
			if rules.Policy = policy; e.limiters[configured] != nil {
				rules.Limiter = e.limiters[configured]
			}
		}
	}
	return rules
}

func (p *Pool) handover(table string, id rowkey.ID, conn rowset.Querier) invalidation.Handover {
	if h := p.Reader.Handover(table, id, conn); h != nil {
		return h
	}
	return nil
}

// writeThrough caches committed rows. The write has succeeded, so a failure only costs a miss.
func (p *Pool) writeThrough(ctx context.Context, rows map[string][]rowkey.ID) {
	ctx, cancel := context.WithTimeout(ctx, store.Lease)
	defer cancel()
	for table, ids := range rows {
		if p.Engine.rules(p.Source.LastSchema(), table).WriteThrough && !p.Source.Tainted() {
			_ = p.Reader.WriteThrough(ctx, table, ids)
		}
	}
}
