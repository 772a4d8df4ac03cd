package engine

import "database/sql"

// Detach ends the background work for db, and forgets it. Writes that are under way can still use its Pool.
func (e *Engine) Detach(db *sql.DB) error {
	e.attaching.Lock()
	defer e.attaching.Unlock()
	pool, attached := e.pools.LoadAndDelete(db)
	if !attached || e.closed.Load() {
		return nil
	}
	return pool.(*Pool).close()
}
