// Package bloom builds the Bloom filters that keep lookups of keys that do not exist away from the
// database, and rebuilds them before they are too full or too old.
//
// Applications do not import this package: they set cacheplugin.Policy.Bloom.
//
// A filter must have every key. Writers add the keys that they invalidate to it from the moment its
// build begins, and a scan adds the rest. Whatever could have added a key in another way (an insert
// with unknown keys, an outage, a retired table) changes a generation or the epoch, which voids the
// filter. Without a usable filter, lookups ask the database.
package bloom

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/trust"
)

const (
	checkInterval = store.Lease / 4
	// A filter is rebuilt at this share of its capacity or of its greatest age.
	rebuildAt = 0.8
	// A filter has room for the table to double, and a small table's for minCapacity keys.
	minCapacity = 16_384
	// restFactor times as long as a build took passes before the next, so that a table which keeps
	// voiding its filter is not scanned all the time.
	restFactor = 4
	// claimTime is how long the others wait for an instance that has died while building.
	claimTime = 5 * time.Second
	buildTime = time.Hour
)

var errOddKey = errors.New("a stored key has characters that the cache cannot compare")

// Options describes one table's filter.
type Options struct {
	FalsePositives float64
	// MaxAge is how long the filter may miss an outside insert.
	MaxAge time.Duration
}

// Maintain keeps a filter for each table that wanted says should have one, until src is closed.
func Maintain(src *source.Source, wanted func(schema *source.Schema, table string) (Options, bool)) {
	resting := map[string]time.Time{}
	src.Tasks.Every(checkInterval, func(ctx context.Context) {
		schema, err := src.Schema(ctx)
		if err != nil || schema.Settings.ReadOnly {
			return
		}
		for _, table := range schema.Tables() {
			options, ok := wanted(schema, table.Name)
			if !ok || table.Uncacheable != "" || table.Name == trust.Table {
				continue
			}
			began := time.Now()
			mayBuild := began.After(resting[table.Name])
			err := builder{src, table, options}.check(ctx, mayBuild)
			if !mayBuild {
				continue
			}
			rest := restFactor * time.Since(began)
			if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrBuildVoid) {
				src.Logger.Warn("cacheplugin: cannot build a Bloom filter", "table", table.Name, "cause", err)
				if rest += 2 * store.Lease; errors.Is(err, errOddKey) {
					rest += options.MaxAge
				}
			}
			resting[table.Name] = time.Now().Add(rest)
		}
	})
}

type builder struct {
	source *source.Source
	table  *catalog.Table
	Options
}

// check keeps the filter from expiring, and builds it if it needs it and no other instance is at work on it.
func (b builder) check(ctx context.Context, mayBuild bool) error {
	state := b.source.Trust.State()
	if !state.Trusted(time.Now()) {
		return nil
	}
	keys := state.Space.Table(b.table.Name)
	status, err := keys.FilterStatus(ctx, state.Epoch, b.MaxAge)
	if err != nil || !mayBuild || status.Usable && status.Load < rebuildAt && status.Age.Seconds() < rebuildAt*b.MaxAge.Seconds() {
		return err
	}
	claim := func() error {
		if ours, err := keys.ClaimFilter(ctx, claimTime); err != nil || ours {
			return err
		}
		return store.ErrBuildVoid
	}
	if err := claim(); err != nil {
		return err
	}
	db, rows := b.source.DB, 0
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+b.table.Quoted).Scan(&rows); err != nil {
		return err
	}
	filter, err := keys.BeginFilter(ctx, state.Epoch, max(2*rows, minCapacity), b.FalsePositives, buildTime)
	if err != nil {
		return err
	}
	// An insert that was invalidated before the build began may not be committed yet, which only a
	// dirty scan sees. That one misses a delete that will be rolled back, hence the second. Neither
	// takes a lock.
	for _, isolation := range []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted} {
		err := b.source.ScanKeys(ctx, b.table, isolation, func(ids []rowkey.ID, unnamed int) error {
			if unnamed > 0 {
				return errOddKey // some spelling that finds it would be called absent
			}
			for _, id := range ids {
				filter.Add(id)
			}
			return claim()
		})
		if err != nil {
			return err
		}
	}
	return filter.Publish(ctx, b.MaxAge)
}
