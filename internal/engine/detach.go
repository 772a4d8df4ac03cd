package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/source"
)

// Detach ends the background work for db, and forgets it. Writes that are under way can still use its Pool.
func (e *Engine) Detach(db *sql.DB) error {
	e.attaching.Lock()
	pool, attached := e.pools.Delete(db)
	closed := e.closed.Load()
	e.attaching.Unlock()
	if !attached {
		return nil
	}
	defer e.forget(pool.Reader)
	if closed {
		return nil
	}
	return pool.close()
}

// forget removes a Reader's plans from the texts, which all pools share.
func (e *Engine) forget(reader *lookup.Reader) {
	for text := range e.texts.Values() {
		text.Forget(reader)
	}
	for i := range e.recent {
		if text := e.recent[i].Load(); text != nil {
			text.Forget(reader)
		}
	}
}

// PoolWith returns a pool of the one attached database that has a table, where the empty name is in all.
func (e *Engine) PoolWith(ctx context.Context, table string) (*Pool, error) {
	var found *Pool
	missing := errors.New("cacheplugin: every sql.DB that the cache was given has been closed")
	pools := e.Pools()
	for _, pool := range pools {
		if table != "" && len(pools) > 1 {
			if _, _, err := pool.Source.Table(ctx, table); errors.Is(err, source.ErrNoTable) {
				missing = err
				continue
			} else if err != nil {
				return nil, err
			}
		}
		if found != nil && found.Source.Trust.State().Space.Identity() != pool.Source.Trust.State().Space.Identity() {
			return nil, fmt.Errorf("cacheplugin: cannot tell whether database %q or %q is meant: give each a Cache of its own",
				found.Source.LastSchema().Database, pool.Source.LastSchema().Database)
		}
		found = pool
	}
	if found == nil {
		return nil, missing
	}
	return found, nil
}
