package cacheplugin

import (
	"time"

	"github.com/cacheplugin/cacheplugin/internal/local"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// Outcome says how one query was answered: its Table, Source, Reason and Duration. Its String method
// explains that in words, and Hit reports whether the database was spared.
type Outcome = stats.Outcome

// Source is where an answer came from. For a query with several keys it is the farthest one.
type Source = stats.Source

// The sources of an answer.
const (
	// Local is process memory.
	Local = stats.Local
	// Redis is an entry or the Bloom filter in Redis.
	Redis = stats.Redis
	// Database is a miss: the cache loaded the row.
	Database = stats.Database
	// LastKnown is an expired row, served because the database failed: see Policy.KeepLastKnown.
	LastKnown = stats.LastKnown
	// Fallback is the caller's value, served because the database failed: see WithFallback.
	Fallback = stats.Fallback
	// Bypass is a query that went to the database untouched. The Outcome's Reason says why.
	Bypass = stats.Bypass
)

// TableStats counts what has happened to one table on this instance: hits by tier, misses, loads,
// bypasses by reason, invalidations, retirements, audits and mismatches.
type TableStats = stats.Counts

// Stats returns the counts so far by table name. The empty name has what belongs to no table.
func (c *Cache) Stats() map[string]TableStats {
	if e := c.running(); e != nil {
		return e.Stats.Snapshot()
	}
	return map[string]TableStats{}
}

// Health is the state of an instance's dealings with Redis.
type Health struct {
	// Trusted is set when lookups may use the cache, in every database.
	Trusted bool
	// BreakerOpen is set while lookups keep away from Redis because it has been failing.
	BreakerOpen bool
}

// Health returns the current state.
func (c *Cache) Health() Health {
	e := c.running()
	if e == nil || e.Closed() {
		return Health{}
	}
	health := Health{Trusted: true, BreakerOpen: e.Store.BreakerOpen()}
	for _, pool := range e.Pools() {
		health.Trusted = health.Trusted && pool.Source.Trust.State().Trusted(time.Now())
	}
	return health
}

// HotKey is a row in the in-process tier: its Key and its ReadsPerSecond.
type HotKey = local.HotKey

// HotKeys returns at most n of a table's rows in the in-process tier, the most read first.
func (c *Cache) HotKeys(table string, n int) []HotKey {
	if e := c.running(); e != nil && e.Local != nil {
		return e.Local.Hottest(table, n)
	}
	return nil
}
