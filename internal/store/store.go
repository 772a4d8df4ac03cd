// Package store is everything that the cache keeps in Redis, and the protocol that changes it.
//
// A slot is the Redis key of one row. It is in one of these states:
//
//	empty --Acquire--> leased --Put--> entry (a row, an absence, or "ask the database")
//	  ^                  |               |  ^
//	  +----Invalidate----+---------------+  +--Claim, Put: a refresh, for which the entry is the lease
//
// The invariant is that an entry never holds anything older than the last committed write. Writers
// call Invalidate while they hold their row locks, and a fill reads with a lock that does not wait,
// between Acquire and Put. So a fill that
//
//  1. read before the write loses its lease or its entry to Invalidate;
//  2. reads during the write meets the lock and stores nothing;
//  3. reads after the commit has the new row.
//
// Leases and entries carry a stamp (format, epoch and column layout) and three generations: of the
// namespace, of the table's rows and of its absences. One that differs from the current value makes
// the slot count as empty, so a table is retired by deleting one key.
//
// Scripts may be sent twice or run late. Each execution therefore mints its own tokens, and Put
// changes nothing unless the slot still holds the lease that it names.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/cacheplugin/cacheplugin/internal/background"
)

// Lease is how long an instance may act on what it last learned from Redis or the database. Every
// instance must use the same value, so it is not a setting.
const Lease = time.Second

// Defaults that the plugin and the daemon share.
const (
	DefaultPrefix  = "cacheplugin"
	DefaultTimeout = 60 * time.Millisecond
)

const (
	// patience is the least time given to calls that no reader waits for.
	patience = Lease / 2
	// breakerFailures round trips must fail in a row to open the breaker for breakerPause.
	breakerFailures = 3
	breakerPause    = Lease / 2
	// clusterBuckets is the number of hash slots that a namespace spreads over.
	clusterBuckets = 64
)

// Options configures a Store.
type Options struct {
	Redis  redis.UniversalClient
	Prefix string
	// Timeout is the time budget of a call that a reader waits for.
	Timeout time.Duration
	Logger  *slog.Logger
	// Revoke drops this instance's local copies. It is nil if the instance never holds any.
	Revoke func(Revocation)
}

// Store is one instance's access to Redis.
type Store struct {
	client redis.UniversalClient
	// obedient is set when the client gives up at its context's deadline.
	obedient bool
	// uncached is set when the client has a cache of its own that must be avoided.
	uncached bool
	buckets  int
	prefix   string
	logger   *slog.Logger

	// Invalidations have a lane of their own: they must not wait behind reads or obey the breaker.
	// Bulk work has another, so that it neither holds up the two nor opens the breaker.
	reads, writes, bulk lane
	inbox               *inbox
	tasks               *background.Group
	// fullUntil is the Unix time in nanoseconds before which no lease is asked of a full Redis.
	fullUntil atomic.Int64
}

// New checks the options and returns a Store. It does not need Redis to be up.
func New(options Options) (*Store, error) {
	if strings.ContainsAny(options.Prefix, "{}") || len(options.Prefix) > 100 {
		return nil, fmt.Errorf("the prefix %q must have at most 100 bytes and no braces, which Redis Cluster reads as a hash tag", options.Prefix)
	}
	s := &Store{client: options.Redis, buckets: 1, prefix: options.Prefix, logger: options.Logger, tasks: background.New()}
	switch client := options.Redis.(type) {
	case *redis.Client:
		// The clone shares the pool and the hooks but has its own options, so that deadlines can be
		// made to work without a goroutine for each call and without touching the user's client.
		clone := client.WithTimeout(10 * Lease)
		own := clone.Options()
		own.ContextTimeoutEnabled, own.MaxRetries = true, 0
		s.client, s.obedient = clone, true
	case *redis.ClusterClient:
		if client.Options().ReadOnly {
			return nil, errors.New("the Redis cluster client reads from replicas, which lag: turn off ReadOnly, RouteByLatency and RouteRandomly")
		}
		s.buckets = clusterBuckets
	case *redis.Ring:
		s.buckets = clusterBuckets
	}
	s.uncached = !s.obedient || hasClientCache(s.client.(*redis.Client).Options())
	s.reads = lane{store: s, budget: options.Timeout, breaker: gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     breakerPause,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= breakerFailures },
	})}
	s.writes = lane{store: s, budget: max(options.Timeout, patience)}
	s.bulk = lane{store: s, budget: 2 * Lease}
	s.inbox = newInbox(s, options.Revoke)
	return s, nil
}

func hasClientCache(options *redis.Options) bool {
	return options.ClientSideCache != nil || options.ClientSideCacheConfig != nil
}

// fills returns the lane for leases and stores.
func (s *Store) fills(bulk bool) *lane {
	if bulk {
		return &s.bulk
	}
	return &s.reads
}

// Prefix returns the text that starts every key.
func (s *Store) Prefix() string { return s.prefix }

// BreakerOpen reports whether reads are being kept away from Redis.
func (s *Store) BreakerOpen() bool { return s.reads.breaker.State() != gobreaker.StateClosed }

// Close stops listening for revocations. Invalidate still works, but waits out holders' leases.
func (s *Store) Close() { s.tasks.Close() }

// within runs exchange and gives up on it after budget, whatever the client's own timeouts are.
// After an error the exchange may still be running, so its results must not be read.
func (s *Store) within(ctx context.Context, budget time.Duration, exchange func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	return s.until(ctx, exchange)
}

// until is within for a context that has its deadline.
func (s *Store) until(ctx context.Context, exchange func(context.Context) error) error {
	if s.uncached {
		ctx = redis.WithoutCache(ctx)
	}
	if s.obedient {
		return exchange(ctx)
	}
	done := make(chan error, 1)
	go func() { done <- exchange(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// newID returns a name that no other instance or fence has.
func newID() string { return rand.Text()[:16] }
