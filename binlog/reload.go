package binlog

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

const (
	reloadBatch = 200
	// reloadQueue bounds the batches that wait. More are dropped, which only costs misses.
	reloadQueue = 256
	// A row is locked until its commit has caught up with its event, so a reload is tried for a while.
	firstReloadPause, lastReloadPause = 2 * time.Millisecond, 128 * time.Millisecond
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
	ctx, cancel := context.WithTimeout(ctx, store.Lease)
	defer cancel()
	for table, ids := range set.Rows() {
		rows, err := r.reader.Rows(ctx, table)
		if err != nil {
			continue
		}
		for batch := range slices.Chunk(ids, reloadBatch) {
			entries := make([]store.Entry, len(batch))
			if !rows.Peek(ctx, batch, entries) {
				return batches
			}
			found := tableRows{table: table}
			for i, entry := range entries {
				if entry.Kind == store.Present || entry.Kind == store.Leased {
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
			r.load(ctx, batch)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *reloader) load(ctx context.Context, batch tableRows) {
	for pause := firstReloadPause; ; pause *= 2 {
		err := r.reader.WriteThrough(ctx, batch.table, batch.ids)
		if err == nil {
			r.count.Add(uint64(len(batch.ids)))
		}
		if !errors.Is(err, readpath.ErrUnsettled) || pause > lastReloadPause || background.Sleep(ctx, pause) != nil {
			return
		}
	}
}
