package engine

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/mysql/keyquery"
	"github.com/cacheplugin/cacheplugin/internal/mysql/predicate"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/mysql/sidepool"
)

const (
	defaultWarmBatch = 500
	// warmWorkers lets one batch be read from MySQL while others are stored in Redis.
	warmWorkers = 3
	// maxFailedBatches in a row end a warm-up.
	maxFailedBatches = 5
)

// Warmup is cacheplugin.Warmup, which documents the fields.
type Warmup struct {
	Table         string
	Keys          []any
	Query         string
	Args          []any
	BatchSize     int
	RowsPerSecond int
	Progress      func(WarmProgress)
}

// WarmProgress is cacheplugin.WarmProgress, which documents the fields.
type WarmProgress struct {
	Cached int
	Failed int
}

// warming is one run of a Warmup.
type warming struct {
	Warmup
	pool    *Pool
	workers *errgroup.Group
	limiter *rate.Limiter

	mu       sync.Mutex
	progress WarmProgress
	failures int
}

// Warm loads rows into the cache under the same leases as any fill.
func (p *Pool) Warm(ctx context.Context, warmup Warmup) (WarmProgress, error) {
	switch {
	case p.Engine.Closed():
		return WarmProgress{}, ErrClosed
	case warmup.Keys != nil && warmup.Query != "":
		return WarmProgress{}, errors.New("a warm-up takes Keys or a Query, not both")
	case warmup.Query == "" && len(warmup.Args) > 0:
		return WarmProgress{}, errors.New("a warm-up has Args but no Query")
	case warmup.Query != "" && !p.Engine.Recognise(warmup.Query).Plain:
		return WarmProgress{}, errors.New("a warm-up's Query must be a SELECT that calls no stored function")
	case warmup.BatchSize < 0 || warmup.BatchSize > predicate.MaxKeys || warmup.RowsPerSecond < 0:
		return WarmProgress{}, fmt.Errorf("a warm-up's BatchSize must be from 0 to %d, and its RowsPerSecond not negative", predicate.MaxKeys)
	}
	rows, err := p.Reader.Rows(ctx, warmup.Table)
	if err == nil {
		err = rows.Demand(ctx)
	}
	if err != nil {
		return WarmProgress{}, err
	}
	w := &warming{Warmup: warmup, pool: p, limiter: rate.NewLimiter(rate.Inf, 0)}
	w.BatchSize = cmp.Or(w.BatchSize, defaultWarmBatch)
	if w.RowsPerSecond > 0 {
		w.BatchSize = min(w.BatchSize, w.RowsPerSecond)
		w.limiter = rate.NewLimiter(rate.Limit(w.RowsPerSecond), w.BatchSize)
	}
	caller := ctx
	w.workers, ctx = errgroup.WithContext(ctx)
	w.workers.SetLimit(warmWorkers)
	visit := func(ids []rowkey.ID, unnamed int) error { return w.dispatch(ctx, ids, unnamed) }
	switch {
	case w.Keys != nil:
		err = w.listed(rows, visit)
	case w.Query != "":
		err = w.selected(ctx, rows, visit)
	default:
		err = keyquery.Scan(ctx, sidepool.Primary{Pool: p.Own.Background}, rows.Table, visit)
	}
	err = cmp.Or(w.workers.Wait(), err, caller.Err())
	return w.progress, err
}

type visitor = func(ids []rowkey.ID, unnamed int) error

func (w *warming) listed(rows lookup.Rows, visit visitor) error {
	ids := make([]rowkey.ID, 0, len(w.Keys))
	for _, key := range w.Keys {
		parts, composite := key.([]any)
		if !composite {
			parts = []any{key}
		}
		id, verdict, err := Identify(rows.Table, parts)
		if err != nil {
			return err
		}
		if verdict == rowkey.Exact {
			ids = append(ids, id)
		}
	}
	return visit(ids, len(w.Keys)-len(ids))
}

// selected reads the Query to its end before it loads a row. An open result would keep DDL waiting, and
// MySQL drops a client that reads slowly.
func (w *warming) selected(ctx context.Context, rows lookup.Rows, visit visitor) error {
	var ids []rowkey.ID
	unnamed := 0
	err := w.pool.Own.Background.With(func(db *sql.DB) error {
		result, err := db.QueryContext(ctx, w.Query, w.Args...)
		if err != nil {
			return err
		}
		defer result.Close()
		key, targets := make([]driver.Value, len(rows.Table.Key)), make([]any, len(rows.Table.Key))
		for i := range key {
			targets[i] = (*any)(&key[i])
		}
		for result.Next() {
			if err := result.Scan(targets...); err != nil {
				return fmt.Errorf("a warm-up's Query must select just the primary key: %w", err)
			}
			if id, ok := rowkey.Stored(rows.Table.Key, key); ok {
				ids = append(ids, id)
			} else {
				unnamed++
			}
		}
		return result.Err()
	})
	if err != nil {
		return err
	}
	return visit(ids, unnamed)
}

func (w *warming) dispatch(ctx context.Context, ids []rowkey.ID, unnamed int) error {
	if unnamed > 0 {
		_ = w.count(unnamed, unnamed, nil) // it fails only when given an error
	}
	for batch := range slices.Chunk(ids, w.BatchSize) {
		// A repeated key would be taken for a second row, which does not exist.
		batch = slices.Compact(slices.Sorted(slices.Values(batch)))
		if w.pool.Engine.Closed() {
			return ErrClosed
		}
		if err := w.limiter.WaitN(ctx, len(batch)); err != nil {
			return err
		}
		w.workers.Go(func() error {
			failed, err := w.load(ctx, batch, true)
			return w.count(len(batch), failed, err)
		})
	}
	return nil
}

// load returns how many of a batch could not be cached.
func (w *warming) load(ctx context.Context, ids []rowkey.ID, mayRetry bool) (failed int, err error) {
	rows, err := w.pool.Reader.Rows(ctx, w.Table)
	if err != nil {
		return len(ids), err
	}
	skipped, err := rows.Warm(ctx, rows.Origin, ids, false)
	if errors.Is(err, cache.ErrSchemaChanged) && mayRetry {
		return w.load(ctx, ids, false)
	}
	return len(skipped), err
}

// count records a batch, and returns its error if the warm-up should end there.
func (w *warming) count(keys, failed int, err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.progress.Cached += keys - failed
	w.progress.Failed += failed
	if w.Progress != nil {
		w.Progress(w.progress)
	}
	if err == nil {
		w.failures = 0
		return nil
	}
	w.failures++
	if w.failures >= maxFailedBatches || w.progress.Cached == 0 {
		return err
	}
	return nil
}
