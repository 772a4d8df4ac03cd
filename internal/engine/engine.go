// Package engine joins the read path and invalidation for each connection pool. It is what the GORM
// and database/sql fronts talk to, and knows neither.
package engine

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/local"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/memo"
	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/statement"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Options is cacheplugin.Config, checked and with every default filled in.
type Options struct {
	Redis        redis.UniversalClient
	Prefix       string
	RedisTimeout time.Duration
	Defaults     readpath.Policy
	Tables       map[string]readpath.Policy
	// Include is nil for all tables.
	Include, Exclude []string
	DeleteDelay      time.Duration
	// LocalBytes is zero for no local tier.
	LocalBytes                     int64
	DisableWitness, Strict, Shadow bool
	Observe                        func(context.Context, stats.Outcome)
	Logger                         *slog.Logger
}

// ErrClosed is the error of whatever cannot work after Close.
var ErrClosed = errors.New("cacheplugin: the cache is closed")

// Engine is one instance of the cache.
type Engine struct {
	Options
	Store    *store.Store
	Stats    stats.Registry
	Local    *local.Tier // may be nil
	Replayer *rowset.Replayer

	limiters map[string]*readpath.Limiter // by configured table name; "" is shared by the rest
	texts    *otter.Cache[string, *Text]
	// recent spares most queries the memo's bookkeeping, which costs a tenth of a local hit.
	recent [512]atomic.Pointer[Text]
	closed atomic.Bool
	pools  memo.Map[*sql.DB, *Pool]

	// closing makes a second Close wait for the first.
	closing sync.Mutex
	// attaching must not be held while waiting for a pool's tasks: they run loaders, which may attach.
	attaching sync.Mutex
	refusals  map[*sql.DB]refusal
}

// refusal is a recent failure to attach a pool, kept so that not every query repeats it.
type refusal struct {
	err  error
	when time.Time
}

// New returns an Engine with no pools.
func New(options Options) (*Engine, error) {
	e := &Engine{Options: options, refusals: map[*sql.DB]refusal{}}
	storeOptions := store.Options{Redis: options.Redis, Prefix: options.Prefix, Timeout: options.RedisTimeout, Logger: options.Logger}
	if options.LocalBytes > 0 {
		e.Local = local.New(options.LocalBytes)
		storeOptions.Revoke = e.Local.Revoke
	}
	var err error
	if e.Store, err = store.New(storeOptions); err != nil {
		if e.Local != nil {
			e.Local.Close()
		}
		return nil, err
	}
	e.limiters = map[string]*readpath.Limiter{"": readpath.NewLimiter(options.Defaults.MaxLoads)}
	for name, policy := range options.Tables {
		if policy.MaxLoads != options.Defaults.MaxLoads {
			e.limiters[name] = readpath.NewLimiter(policy.MaxLoads)
		}
	}
	e.Replayer = rowset.NewReplayer()
	e.texts = otter.Must(&otter.Options[string, *Text]{
		MaximumWeight: maxTextBytes,
		Weigher:       func(text string, _ *Text) uint32 { return uint32(min(textOverhead+textFactor*len(text), maxTextBytes)) },
	})
	return e, nil
}

// Attached returns the Pool of db, or nil if it has none yet.
func (e *Engine) Attached(db *sql.DB) *Pool {
	pool, _ := e.pools.Load(db)
	return pool
}

// Attach returns the Pool of db, which must lead to a primary. It uses none of db's connections.
func (e *Engine) Attach(ctx context.Context, db *sql.DB) (*Pool, error) {
	if pool := e.Attached(db); pool != nil {
		return pool, nil
	}
	e.attaching.Lock()
	defer e.attaching.Unlock()
	if pool := e.Attached(db); pool != nil {
		return pool, nil
	}
	if last, ok := e.refusals[db]; ok && time.Since(last.when) < time.Second {
		return nil, last.err
	}
	pool, err := openPool(ctx, e, db)
	if err != nil {
		if ctx.Err() == nil {
			e.refusals[db] = refusal{err, time.Now()}
		}
		return nil, err
	}
	delete(e.refusals, db)
	e.pools.Store(db, pool)
	if e.closed.Load() {
		err = pool.close() // it will only invalidate
	}
	return pool, err
}

// Pools returns the attached pools.
func (e *Engine) Pools() []*Pool { return slices.Collect(e.pools.Values()) }

// Closed reports whether Close has been called.
func (e *Engine) Closed() bool { return e.closed.Load() }

// Close ends all background work. Reads go to the database from now on. Writes are still
// invalidated, since other instances depend on that.
func (e *Engine) Close() error {
	e.closing.Lock()
	defer e.closing.Unlock()
	e.attaching.Lock()
	closed, pools := e.closed.Swap(true), e.Pools()
	e.attaching.Unlock()
	if closed {
		return nil
	}
	if e.Local != nil {
		e.Local.Close()
	}
	var errs []error
	for _, pool := range pools {
		errs = append(errs, pool.close())
	}
	e.Store.Close()
	e.texts.StopAllGoroutines()
	return errors.Join(append(errs, e.Replayer.Close())...)
}

// The memo of recognised texts is bounded by an estimate of their size in memory.
const (
	maxTextBytes  = 32 << 20
	textOverhead  = 1024
	textFactor    = 12
	maxRecentText = 1024
)

// Text is a piece of SQL and what it does.
type Text struct {
	lookup.Query
	Statements []*statement.Statement
	// Plain is set when the text only reads, whatever the catalog says, and needs no other care.
	Plain bool
}

// IsLookup reports whether the text may be answered from the cache.
func (t *Text) IsLookup() bool {
	return t.Plain && len(t.Statements) == 1 && t.Statement.Kind == statement.Lookup
}

// Recognise returns what a text does. It parses each distinct text once.
func (e *Engine) Recognise(text string) *Text {
	if len(text) > maxRecentText {
		return e.recognise(text)
	}
	place := &e.recent[xxh3.HashString(text)%uint64(len(e.recent))]
	t := place.Load()
	if t == nil || t.Text != text {
		t = e.recognise(text)
		place.Store(t)
	}
	return t
}

func (e *Engine) recognise(text string) *Text {
	if known, ok := e.texts.GetIfPresent(text); ok {
		return known
	}
	t := &Text{Statements: statement.Parse(text), Plain: true}
	t.Text, t.Statement = text, t.Statements[0]
	for _, s := range t.Statements {
		t.Plain = t.Plain && (s.Kind == statement.Lookup || s.Kind == statement.Harmless) && len(s.Functions) == 0 && !s.Impatient
	}
	e.texts.Set(text, t)
	return t
}
