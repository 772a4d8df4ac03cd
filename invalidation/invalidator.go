// Package invalidation works out which cached rows a write touches, and retires them before the
// write can be seen.
//
// Applications do not import this package: they use package cacheplugin.
//
// A write is invalidated while it holds its row locks, so that no fill can get between the
// invalidation and the commit. How that is arranged depends on where it runs:
//
//   - in a transaction whose commit we see: once, just before the commit;
//   - in any other transaction: after each statement;
//   - on its own: inside a transaction that we wrap around it;
//   - where we may not wrap it, or it commits by itself: before, behind a fence that stops fills,
//     and again after.
package invalidation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// DefaultDelay is the time until the second delete.
const DefaultDelay = 500 * time.Millisecond

// ErrUnavailable is why a strict Invalidator refuses a write.
var ErrUnavailable = errors.New("cacheplugin: Redis cannot take the invalidation")

const retryPause = 20 * time.Millisecond

// Options configures an Invalidator.
type Options struct {
	Source *source.Source
	Stats  *stats.Registry
	// Delay is the time until the second delete. Zero means that there is none.
	Delay time.Duration
	// Strict fails a write that cannot be invalidated, instead of suspending the cache.
	Strict bool
	// Committed, if set, is given the rows of each commit that succeeded, before it returns.
	Committed func(ctx context.Context, rows map[string][]rowkey.ID)
	// Handover, if set, is asked about a row that the transaction on conn has updated. It may return nil.
	Handover func(table string, id rowkey.ID, conn rowset.Querier) Handover
}

// Invalidator invalidates the writes of one pool.
type Invalidator struct {
	Options
	paused sync.Map // table to the time.Time at which its fills were last paused
}

// New returns an Invalidator.
func New(options Options) *Invalidator { return &Invalidator{Options: options} }

// Invalidate returns once no instance can read what the set names from the cache.
func (v *Invalidator) Invalidate(ctx context.Context, set *Set) error {
	_, err := v.send(ctx, v.request(set, v.Source.LastSchema()))
	return err
}

// Follow is Invalidate for writes that have already committed, which nobody waits for. It makes one
// attempt, and tells the holders of local copies without waiting for their answers. It reports
// whether there has been DDL since schema was loaded.
func (v *Invalidator) Follow(ctx context.Context, set *Set, schema *source.Schema) (outdated bool, err error) {
	request := v.request(set, schema)
	receipt, err := v.Source.Trust.State().Space.Invalidate(ctx, request)
	if err == nil {
		v.count(request)
		v.Source.Store.Tell(ctx, receipt.Holders)
	}
	return receipt.SchemaChanged, err
}

func (v *Invalidator) request(set *Set, schema *source.Schema) store.Invalidation {
	return store.Invalidation{Changes: set.changes(), SchemaChanged: set.schema, Schema: schema.Version, Delay: v.Delay}
}

// send carries out a request, or makes sure that nobody uses the cache without it. It reports
// whether the request's schema version is out of date.
func (v *Invalidator) send(ctx context.Context, request store.Invalidation) (outdated bool, err error) {
	monitor, deadline := v.Source.Trust, time.Now().Add(store.Lease)
	for attempt := 1; ; attempt++ {
		if suspended, err := monitor.AwaitPermit(ctx); suspended || err != nil {
			return false, err
		}
		receipt, err := monitor.State().Space.Invalidate(ctx, request)
		if err == nil {
			v.count(request)
			return receipt.SchemaChanged, v.Source.Store.Revoke(ctx, receipt.Holders)
		}
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		// There are always two attempts, since the first may have timed out while this process was paused.
		if attempt > 1 && time.Until(deadline) < retryPause || errors.Is(err, redis.ErrClosed) {
			if v.Strict {
				return false, fmt.Errorf("%w: %w", ErrUnavailable, err)
			}
			return false, monitor.Suspend(ctx, err)
		}
		if err := background.Sleep(ctx, retryPause); err != nil {
			return false, err
		}
	}
}

func (v *Invalidator) count(request store.Invalidation) {
	if request.Fence.Life > 0 {
		return // the same changes follow when the fence is lifted
	}
	for _, change := range request.Changes {
		if change.Scope >= store.WholeTable {
			v.Stats.Table(change.Table).Retirements.Add(1)
		} else if rows := len(change.IDs) - 1; rows > 0 { // less the table's version
			v.Stats.Table(change.Table).Invalidations.Add(uint64(rows))
		}
	}
}
