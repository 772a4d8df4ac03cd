package engine

import (
	"cmp"
	"context"
	"database/sql/driver"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/bloom"
	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/mysql/sidepool"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statetable"
	"github.com/cacheplugin/cacheplugin/internal/schema"
	"github.com/cacheplugin/cacheplugin/internal/writebehind"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// Pool is the cache of one connection pool.
type Pool struct {
	Engine *Engine
	// Own are the cache's own connections.
	Own         sidepool.Pools
	Cache       *cache.Database
	Schema      *schema.Tracker
	Reader      *lookup.Reader
	Invalidator *invalidation.Invalidator

	queues *writebehind.Service // It is nil unless some table has write-behind.
	close  func() error
}

// maxLandingTime is for servers that are set to wait for a lock for ever.
const maxLandingTime = time.Hour

// startTime bounds the opening of a pool.
const startTime = 30 * time.Second

func openPool(ctx context.Context, e *Engine, connector driver.Connector) (*Pool, error) {
	p := &Pool{Engine: e, Own: sidepool.New(connector, e.ConnectionLife)}
	p.close = sync.OnceValue(p.stop)
	if err := p.start(ctx); err != nil {
		_ = p.close() // The first error is the cause.
		return nil, err
	}
	return p, nil
}

func (p *Pool) start(ctx context.Context) error {
	e := p.Engine
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	// This first look refuses an unsupported server before anything is created in it.
	first, err := schema.Describe(ctx, p.Own.Control)
	if err != nil {
		return err
	}
	options := cache.DatabaseOptions{Name: first.Database, DeleteDelay: e.DeleteDelay, Strict: e.Strict,
		LandingTime: cmp.Or(e.LandingTime, min(first.Settings.LockWait, maxLandingTime))}
	if !e.DisableStateTable {
		options.StateTable = &statetable.Table{Pool: p.Own.Control, Database: first.Database, Prefix: e.Prefix, ReadOnly: first.Settings.ReadOnly}
	}
	if p.Cache, err = e.Client.Open(ctx, options); err != nil {
		return err
	}
	if p.Schema, err = schema.Track(ctx, first, p.Cache, p.Own.Control); err != nil {
		return err
	}
	p.Reader = lookup.NewReader(lookup.Options{
		Cache: p.Cache, Schema: p.Schema, Background: p.Own.Background, Rules: p.rules, Stats: &e.Stats, Shadow: e.Shadow,
	})
	p.Invalidator = invalidation.New(invalidation.Options{
		Cache: p.Cache, Schema: p.Schema, Pools: p.Own, Stats: &e.Stats, Reload: p.writeThrough,
		AlwaysCached:  p.tablesWith(func(policy cache.Policy) bool { return policy.Bloom || policy.WriteThrough || policy.WriteBehind }),
		WritesThrough: p.tablesWith(func(policy cache.Policy) bool { return policy.WriteThrough }),
	})
	if e.anyPolicy(func(policy cache.Policy) bool { return policy.WriteBehind }) {
		if p.queues, err = writebehind.Start(ctx, p.Invalidator, ErrClosed); err != nil {
			return err
		}
	}
	if e.anyPolicy(func(policy cache.Policy) bool { return policy.Bloom }) {
		bloom.Maintain(p.Cache, p.Schema, sidepool.Primary{Pool: p.Own.Background}, func(schema *schema.Schema, table string) (bloom.Options, bool) {
			rules := e.rules(schema, table)
			return bloom.Options{FalsePositives: rules.BloomFalsePositives, MaxAge: rules.TTL}, rules.Bloom && !rules.Excluded
		})
	}
	return nil
}

// tablesWith returns a test for the cached tables with a kind of policy, or nil if there are none.
func (p *Pool) tablesWith(is func(cache.Policy) bool) func(table string) bool {
	if !p.Engine.anyPolicy(is) {
		return nil
	}
	return func(table string) bool {
		rules := p.Engine.rules(p.Schema.Last(), table)
		return is(rules.Policy) && !rules.Excluded
	}
}

// stop also undoes a start that has failed.
func (p *Pool) stop() (err error) {
	if p.queues != nil {
		err = p.queues.Close()
	}
	if p.Reader != nil {
		p.Reader.Close()
	}
	if p.Cache != nil {
		p.Cache.Close()
	}
	p.Own.Close()
	return err
}

// ChangedSessions returns how many of the pool's connections the cache cannot answer for.
func (p *Pool) ChangedSessions() int { return p.Invalidator.ChangedSessions() }

// rules adds to the Engine's what depends on the pool.
func (p *Pool) rules(schema *schema.Schema, table string) lookup.Rules {
	rules := p.Engine.rules(schema, table)
	if rules.WriteBehind {
		rules.Overlay = p.queues
	}
	return rules
}

func (e *Engine) anyPolicy(is func(cache.Policy) bool) bool {
	return is(e.Defaults) || slices.ContainsFunc(slices.Collect(maps.Values(e.Tables)), is)
}

// rules returns the configuration of the table with a canonical name.
func (e *Engine) rules(schema *schema.Schema, table string) lookup.Rules {
	names := func(configured string) bool {
		canonical, _ := schema.Canonical(statement.Name{Name: configured})
		return canonical == table
	}
	rules := lookup.Rules{Policy: e.Defaults, Limiter: e.limiters[""]}
	rules.Excluded = slices.ContainsFunc(e.Exclude, names) || e.Include != nil && !slices.ContainsFunc(e.Include, names)
	for configured, policy := range e.Tables {
		if names(configured) {
			rules.Policy = policy
			if e.limiters[configured] != nil {
				rules.Limiter = e.limiters[configured]
			}
		}
	}
	return rules
}

// writeThrough caches committed rows. The write has succeeded, so a failure only costs a miss.
func (p *Pool) writeThrough(ctx context.Context, rows map[string][]rowkey.ID) {
	ctx, cancel := context.WithTimeout(ctx, cache.Lease)
	defer cancel()
	for table, ids := range rows {
		_ = p.Reader.WriteThrough(ctx, table, ids)
	}
}
