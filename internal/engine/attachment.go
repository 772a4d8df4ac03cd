package engine

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/schema"
)

// Attachment is the place of a Pool that is opened when it is first needed. dbresolver installs plugins in
// its replicas too, and those need none.
type Attachment struct {
	Engine    *Engine
	connector driver.Connector
	pool      atomic.Pointer[Pool]

	// mu must not be held while waiting for the pool's tasks: they run loaders, which may need it.
	mu struct {
		sync.Mutex
		detached bool
		// refusal is a recent failure to open, kept so that not every query repeats it.
		refusal error
		refused time.Time
	}
}

// Attach returns the Attachment of the pool whose connections come from connector. It does no I/O.
func (e *Engine) Attach(connector driver.Connector) *Attachment {
	return &Attachment{Engine: e, connector: connector}
}

// Opened returns the Pool, or nil if it has not been opened. So does a nil Attachment.
func (a *Attachment) Opened() *Pool {
	if a == nil {
		return nil
	}
	return a.pool.Load()
}

// Open returns the Pool. It uses none of the application's connections.
func (a *Attachment) Open(ctx context.Context) (*Pool, error) {
	if pool := a.pool.Load(); pool != nil {
		return pool, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if pool := a.pool.Load(); pool != nil {
		return pool, nil
	}
	if a.mu.refusal != nil && time.Since(a.mu.refused) < time.Second {
		return nil, a.mu.refusal
	}
	pool, err := openPool(ctx, a.Engine, a.connector)
	if err != nil {
		if ctx.Err() == nil {
			a.mu.refusal, a.mu.refused = err, time.Now()
		}
		return nil, err
	}
	a.pool.Store(pool)
	if a.mu.detached || !a.Engine.add(pool) {
		err = pool.close() // It will only invalidate.
	}
	return pool, err
}

// add lists a pool, and reports whether the Engine is still open.
func (e *Engine) add(pool *Pool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.mu.pools = append(e.mu.pools, pool)
	return !e.closed.Load()
}

// Detach ends the background work for the pool, and forgets it. Writes that are under way can still use it.
func (a *Attachment) Detach() error {
	a.mu.Lock()
	a.mu.detached = true
	a.mu.Unlock()
	e, pool := a.Engine, a.pool.Load()
	if pool == nil {
		return nil
	}
	e.mu.Lock()
	e.mu.pools = slices.DeleteFunc(e.mu.pools, func(p *Pool) bool { return p == pool })
	e.mu.Unlock()
	defer e.texts.forget(pool.Reader)
	return pool.close()
}

// Pools returns the open pools.
func (e *Engine) Pools() []*Pool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.mu.pools)
}

// PoolWith returns a pool of the one attached database that has a table, where the empty name is in all.
func (e *Engine) PoolWith(ctx context.Context, table string) (*Pool, error) {
	var found *Pool
	missing := errors.New("cacheplugin: every sql.DB that the cache was given has been closed")
	pools := e.Pools()
	for _, pool := range pools {
		if table != "" && len(pools) > 1 {
			if _, _, err := pool.Schema.Table(ctx, table); errors.Is(err, schema.ErrNoTable) {
				missing = err
				continue
			} else if err != nil {
				return nil, err
			}
		}
		if found != nil && found.Cache.State().Space.Identity() != pool.Cache.State().Space.Identity() {
			return nil, fmt.Errorf("cacheplugin: cannot tell whether database %q or %q is meant: give each a Cache of its own",
				found.Cache.Name, pool.Cache.Name)
		}
		found = pool
	}
	if found == nil {
		return nil, missing
	}
	return found, nil
}
