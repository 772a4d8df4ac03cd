// Package trust decides whether Redis may be believed.
//
// The database is the one thing that all instances share, so it is the witness. Its row holds an
// epoch, which every entry carries, the identity of Redis, and a time until which nobody may use the
// cache. An instance trusts the cache for one lease from when it last checked both Redis and that row.
//
//   - A writer that cannot reach Redis raises the epoch and the bypass, and waits one lease. By then
//     every instance has seen the row or lost its trust, and the writer goes on without Redis.
//   - Whoever finds a Redis other than the recorded one raises the epoch, since deleted keys may be back.
//
// One risk is accepted: a failed or slow read of the row does not end trust, because an overloaded
// database is when the cache matters most.
package trust

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	heartbeat = store.Lease / 5
	// slowBeats is how many heartbeats a read of the row must outlast to count as slow. Counting
	// beats rather than time keeps a paused process from blaming the database.
	slowBeats = 2
	// witnessTimeout ends a read or write of the row on a connection that has gone silent.
	witnessTimeout = 3 * store.Lease
)

var (
	errBypassed     = errors.New("an instance that cannot reach Redis is writing without it")
	errRedisChanged = errors.New("redis has restarted or failed over")
)

// State is an instance's view at one moment.
type State struct {
	Space *store.Namespace
	Epoch uint64
	// Bypassed is set while some instance may write without invalidating.
	Bypassed bool
	// Doubt says why the cache is not to be used. It is nil if it may be, up to until.
	Doubt error
	until time.Time
}

// Trusted reports whether entries of the State's epoch may be believed by a read that starts now.
func (s *State) Trusted(now time.Time) bool { return s.Doubt == nil && now.Before(s.until) }

// Monitor keeps one database's State current.
type Monitor struct {
	store   *store.Store
	witness *Witness // nil when the user has chosen to go without
	// database is part of the namespace, so that a copy under another name has its own.
	database string
	logger   *slog.Logger
	tasks    *background.Group
	state    atomic.Pointer[State]
	permit   permit

	mu struct {
		sync.Mutex
		redis        string
		redisErr     error
		redisChecked time.Time // when the last successful check began
		row          row
		rowErr       error
		rowChecked   time.Time // when the last read began, or was last found slow
		reading      bool
		beats        int       // since the current read began
		lastBeat     time.Time // when the last check of Redis ended
	}
}

// Start makes the first checks and goes on making them until Close. Redis may be down.
func Start(ctx context.Context, s *store.Store, database string, witness *Witness, logger *slog.Logger) (*Monitor, error) {
	m := &Monitor{store: s, witness: witness, database: database, logger: logger, tasks: background.New()}
	m.permit.raising = make(chan struct{}, 1)
	if witness != nil {
		first, err := witness.open(ctx)
		if err != nil {
			return nil, err
		}
		m.mu.row = first
	}
	m.checkRedis(ctx)
	if err := m.mu.redisErr; store.Misconfigured(err) {
		return nil, fmt.Errorf("using Redis: %w", err)
	}
	if witness != nil {
		m.checkRow(ctx)
		m.tasks.Every(heartbeat, m.checkRow)
	}
	m.tasks.Every(heartbeat, m.checkRedis)
	m.tasks.Every(heartbeat, m.extendPermit)
	return m, nil
}

// State returns the current view. It is never nil.
func (m *Monitor) State() *State { return m.state.Load() }

// Close stops the checks, so that trust runs out.
func (m *Monitor) Close() { m.tasks.Close() }

func (m *Monitor) checkRedis(ctx context.Context) {
	began := time.Now()
	identity, err := m.store.Identify(ctx)
	if err == nil && m.witness == nil {
		err = m.endPermit(ctx)
	}
	if ctx.Err() != nil && m.State() != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mu.redisErr = err; err == nil {
		m.mu.redis, m.mu.redisChecked = identity, began
	} else if state := m.State(); state != nil && began.Sub(m.mu.redisChecked) > store.Lease {
		state.Space.Unreachable()
	}
	if began.Sub(m.mu.lastBeat) > store.Lease/2 {
		m.mu.beats = 0 // this process was paused, so the read has not had its chance
	}
	m.mu.lastBeat = time.Now()
	if m.witness == nil {
		m.mu.row = row{epoch: xxh3.HashString(m.mu.redis), redis: m.mu.redis}
		m.mu.rowChecked = began
	} else if m.mu.beats++; m.mu.reading && m.mu.beats >= slowBeats {
		m.mu.rowChecked = began
	}
	m.publishLocked()
}

func (m *Monitor) checkRow(ctx context.Context) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	m.mu.Lock()
	m.mu.reading, m.mu.beats = true, 0
	identity, redis, reachable := m.mu.row.identity, m.mu.redis, m.mu.redisErr == nil
	m.mu.Unlock()

	current, err := m.witness.read(ctx)
	if err == nil && reachable && current.redis != redis {
		m.learn(current, nil, began)
		// Ask Redis again, lest we record an identity older than the one just read.
		if redis, err = m.store.Identify(ctx); err == nil {
			if err = m.witness.recordRedis(ctx, redis); err == nil {
				current, err = m.witness.read(ctx)
			}
		}
	}
	if errors.Is(err, errNoRow) {
		m.learn(row{}, err, began)
		if current, err = m.witness.restore(ctx, identity); err != nil {
			return
		}
	}
	m.learn(current, err, began)
}

// learn takes in the outcome of a read of the row.
func (m *Monitor) learn(current row, err error, began time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mu.reading = false
	if began.After(m.mu.rowChecked) {
		m.mu.rowChecked = began
	}
	if err == nil {
		m.mu.row, m.mu.rowErr = current, nil
	} else if errors.Is(err, errNoRow) {
		m.mu.rowErr = err
	}
	m.publishLocked()
}

func (m *Monitor) publishLocked() {
	old, row := m.State(), m.mu.row
	next := &State{Epoch: row.epoch, Bypassed: row.bypassed, until: m.mu.redisChecked.Add(store.Lease)}
	if m.mu.rowChecked.Before(m.mu.redisChecked) {
		next.until = m.mu.rowChecked.Add(store.Lease)
	}
	identity := fmt.Sprintf("%012x", xxh3.HashString(row.identity+"/"+m.database)>>16)
	if old != nil && old.Space.Identity() == identity {
		next.Space = old.Space
	} else {
		next.Space = m.store.Namespace(identity)
	}
	switch {
	// One missed check is left to the lease, so that a blip costs nothing.
	case m.mu.redisErr != nil && (errors.Is(m.mu.redisErr, store.ErrReplica) || time.Since(m.mu.redisChecked) > store.Lease):
		next.Doubt = m.mu.redisErr
	case m.mu.rowErr != nil:
		next.Doubt = m.mu.rowErr
	case row.bypassed:
		next.Doubt = errBypassed
	case row.redis != m.mu.redis:
		next.Doubt = errRedisChanged
	}
	m.state.Store(next)

	// A changed identity is put right within a heartbeat, and is how every new deployment starts.
	failing := func(s *State) bool { return s != nil && s.Doubt != nil && !errors.Is(s.Doubt, errRedisChanged) }
	switch {
	case failing(next) && !failing(old):
		m.logger.Warn("cacheplugin: not using the cache", "database", m.database, "cause", next.Doubt)
	case failing(old) && !failing(next):
		m.logger.Info("cacheplugin: using the cache again", "database", m.database)
	}
}
