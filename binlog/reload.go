package binlog

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

const (
	reloadBatch = 200
	// reloadQueue bounds the batches that wait. More are dropped, which only costs misses.
	reloadQueue = 256
)

// reloader puts changed rows back in the cache, off the path of invalidation. A nil one does nothing.
type reloader struct {
	reader *lookup.Reader
	queue  chan tableRows
	count  *atomic.Uint64
}

type tableRows struct {
	table string
	ids   []rowkey.ID
}

func newReloader(reader *lookup.Reader, count *atomic.Uint64) *reloader {
	return &reloader{reader: reader, queue: make(chan tableRows, reloadQueue), count: count}
}

// cached returns those of a set's rows that are in the cache. Call it before they are invalidated.
func (r *reloader) cached(ctx context.Context, set *invalidation.Set) (batches []tableRows) {
	if r == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cache.Lease)
	defer cancel()
	for table, ids := range set.Rows() {
		rows, err := r.reader.Rows(ctx, table)
		if err != nil {
			continue
		}
		for batch := range slices.Chunk(ids, reloadBatch) {
			entries := make([]cache.Entry, len(batch))
			if !rows.Peek(ctx, batch, entries) {
				return batches
			}
			found := tableRows{table: table}
			for i, entry := range entries {
				if entry.Kind == cache.Present || entry.Kind == cache.Leased {
					found.ids = append(found.ids, batch[i])
				}
			}
			if found.ids != nil {
				batches = append(batches, found)
			}
		}
	}
	return batches
}

func (r *reloader) add(batches []tableRows) {
	for _, batch := range batches {
		select {
		case r.queue <- batch:
		default:
		}
	}
}

func (r *reloader) run(ctx context.Context) error {
	for {
		select {
		case batch := <-r.queue:
			if r.reader.WriteThrough(ctx, batch.table, batch.ids) == nil {
				r.count.Add(uint64(len(batch.ids)))
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
