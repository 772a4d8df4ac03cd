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

// WarmProgress counts the keys of a warm-up: those Cached, and those that Failed because their rows
// were being written, cannot be cached or met an error.
type WarmProgress = engine.WarmProgress

// Warm loads rows into Redis, in constant memory and safely beside writers. It stops with an error if
// the first batch fails, or five in a row do.
func (c *Cache) Warm(ctx context.Context, warmup Warmup) (WarmProgress, error) {
	pool, err := c.pool(ctx, warmup.Table)
	if err != nil {
		return WarmProgress{}, err
	}
	return pool.Warm(ctx, engine.Warmup(warmup))
}
