package cacheplugin

import (
	"context"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// Warmup says which rows to load ahead of their use. With neither Keys nor Query, it is the whole table.
type Warmup struct {
	Table string
	// Keys are primary keys. A composite one is a []any.
	Keys []any
	// Query, with its Args, is a SELECT of just the primary key's columns, in their order.
	Query string
	Args  []any
	// BatchSize is the number of rows that one query loads. The default is 500.
	BatchSize int
	// RowsPerSecond limits the rate. By default there is no limit.
	RowsPerSecond int
	// Progress, if set, is called after each batch, one call at a time.
	Progress func(WarmProgress)
}

// WarmProgress counts the keys of a warm-up so far.
type WarmProgress struct {
	// Cached keys have an entry now, or had one already.
	Cached int
	// Failed keys were being written, cannot be cached, or met an error.
	Failed int
}

// Warm loads rows into Redis, safely beside writers. It stops with an error if
// the first batch fails, or five in a row do.
func (c *Cache) Warm(ctx context.Context, warmup Warmup) (WarmProgress, error) {
	pool, err := c.pool(ctx, warmup.Table)
	if err != nil {
		return WarmProgress{}, err
	}
	request := engine.Warmup{Table: warmup.Table, Keys: warmup.Keys, Query: warmup.Query, Args: warmup.Args,
		BatchSize: warmup.BatchSize, RowsPerSecond: warmup.RowsPerSecond}
	if warmup.Progress != nil {
		request.Progress = func(so engine.WarmProgress) { warmup.Progress(WarmProgress(so)) }
	}
	done, err := pool.Warm(ctx, request)
	return WarmProgress(done), err
}
