package cacheplugin

import (
	"time"

	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// Outcome says how one query was answered.
type Outcome struct {
	// Table is empty when the query names no table of the database.
	Table  string
	Source Source
	// Reason is why the query bypassed the cache, or why a row that it loaded was not stored.
	Reason Reason
	// Detail adds to some reasons. It never holds row values.
	Detail string
	// Missed has the keys that had to be loaded, as they appear in Redis. Keys are row values.
	Missed []string
	// Duration is the time spent in the cache, loads included. A bypassed query's own time is not.
	Duration time.Duration
}

func outcomeOf(o stats.Outcome) Outcome {
	return Outcome{o.Table, Source(o.Source), Reason(o.Reason), o.Detail, o.Missed, o.Duration}
}

// Hit reports whether the query was answered without the database.
func (o Outcome) Hit() bool { return o.Source <= Redis }

// String explains the outcome in words.
func (o Outcome) String() string {
	return stats.Outcome{Source: stats.Source(o.Source), Reason: stats.Reason(o.Reason), Detail: o.Detail}.String()
}

// Source is where an answer came from. For a query with several keys it is the farthest one.
type Source uint8

// The sources of an answer, nearest first.
const (
	// Local is process memory.
	Local = Source(stats.Local)
	// Redis is an entry or the Bloom filter in Redis.
	Redis = Source(stats.Redis)
	// Database is a miss: the cache loaded the row.
	Database = Source(stats.Database)
	// LastKnown is an expired row, served because the database failed: see Policy.KeepLastKnown.
	LastKnown = Source(stats.LastKnown)
	// Fallback is the caller's value, served because the database failed: see WithFallback.
	Fallback = Source(stats.Fallback)
	// Bypass is a query that went to the database untouched. The Outcome's Reason says why.
	Bypass = Source(stats.Bypass)
)

// String returns a name that suits a metric label.
func (s Source) String() string { return stats.Source(s).String() }

// Reason says why a query was not answered from the cache. It is zero if it was, or was an ordinary miss.
type Reason uint8

// String returns a name that suits a metric label, such as "no_key". It is empty for zero.
func (r Reason) String() string { return stats.Reason(r).String() }
