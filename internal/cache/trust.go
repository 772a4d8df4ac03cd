package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/transport"
)

// The database is the one thing that all instances share, so it decides whether Redis may be believed.
// The row in its state table holds an epoch, which every entry carries, the identity of Redis, and a time
// until which nobody may use the cache. An instance trusts the cache for one lease from when it last
// checked both Redis and that row. Whoever finds a Redis other than the recorded one raises the epoch,
// since deleted keys may be back.

var startScript = newScript("registry", "start")

const (
	// slowBeats is how many heartbeats a read of the row must outlast to count as slow. Counting
	// beats rather than time keeps a paused process from blaming the database.
	slowBeats = 2
	// rowTimeout ends a read of the row on a connection that has gone silent.
	rowTimeout = 3 * Lease
)

var (
	errBypassed     = errors.New("an instance that cannot reach Redis is writing without it")
	errRedisChanged = errors.New("redis has restarted or failed over")
	errNoRow        = errors.New("the row in the state table is missing")
)

// StateRow is the content of the state table's row. Identity sets the database apart from others of its name.
type StateRow = struct {
	Identity, Redis string
	Epoch           uint64
	Bypassed        bool
}

// StateTable is that row, kept in the database.
type StateTable interface {
	// Open returns the row, making it if need be.
	Open(ctx context.Context) (StateRow, error)
	// Read returns the row, or false if it is missing.
	Read(ctx context.Context) (StateRow, bool, error)
	// Restore makes a missing row again, with a new epoch.
	Restore(ctx context.Context, identity string) (StateRow, error)
	// RecordRedis starts a new epoch, unless this Redis is the recorded one.
	RecordRedis(ctx context.Context, redis string) error
	// Bypass keeps everybody off the cache for a while from now.
	Bypass(ctx context.Context, while time.Duration, newEpoch bool) error
}

// State is an instance's view at one moment.
type State struct {
	Space *Namespace
	Epoch uint64
	// Bypassed is set while some instance may write without invalidating.
	Bypassed bool
	// Doubt says why the cache is not to be used. It is nil if it may be, up to until.
	Doubt error
	until time.Time
}

// Trusted reports whether entries of the State's epoch may be believed by a read that starts now.
func (s *State) Trusted(now time.Time) bool { return s.Doubt == nil && now.Before(s.until) }

// checks are the outcomes of the latest looks at Redis and at the row.
type checks struct {
	sync.Mutex
	redis    string
	redisErr error
	// redisChecked is when the last successful check began, and lastBeat when the last one ended.
	redisChecked, lastBeat time.Time
	row                    StateRow
	rowErr                 error
	// rowChecked is when the last read began, or was last found slow.
	rowChecked time.Time
	// reading is set during a read, and beats counts those since it began.
	reading bool
	beats   int
}

// State returns the current view. It is never nil.
func (d *Database) State() *State { return d.state.Load() }

func (d *Database) checkRedis(ctx context.Context) {
	began := time.Now()
	identity, err := d.Client.Identify(ctx)
	if err == nil && d.StateTable == nil {
		if known := d.checks.redis; identity != known { // Only this function writes the field.
			d.Client.namespace(d.identity("")).start(ctx, known != "")
		}
		err = d.endBypass(ctx)
	}
	if ctx.Err() != nil && d.State() != nil {
		return
	}
	d.checks.Lock()
	defer d.checks.Unlock()
	d.checks.redisErr = err
	if err == nil {
		d.checks.redis, d.checks.redisChecked = identity, began
	}
	if began.Sub(d.checks.lastBeat) > Lease/2 {
		d.checks.beats = 0 // This process was paused, so the read has not had its chance.
	}
	d.checks.lastBeat = time.Now()
	d.checks.beats++
	if d.StateTable == nil {
		d.checks.row = StateRow{Epoch: xxh3.HashString(d.checks.redis), Redis: d.checks.redis}
		d.checks.rowChecked = began
	} else if d.checks.reading && d.checks.beats >= slowBeats {
		d.checks.rowChecked = began
	}
	d.publishLocked()
}

func (d *Database) checkRow(ctx context.Context) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, rowTimeout)
	defer cancel()
	d.checks.Lock()
	d.checks.reading, d.checks.beats = true, 0
	identity, redis, reachable := d.checks.row.Identity, d.checks.redis, d.checks.redisErr == nil
	d.checks.Unlock()

	current, err := d.readRow(ctx)
	if err == nil && reachable && current.Redis != redis {
		d.learn(current, nil, began)
		current, err = d.recordRedis(ctx)
	}
	if errors.Is(err, errNoRow) {
		d.learn(StateRow{}, err, began)
		if current, err = d.StateTable.Restore(ctx, identity); err != nil {
			return
		}
	}
	d.learn(current, err, began)
}

func (d *Database) readRow(ctx context.Context) (StateRow, error) {
	row, found, err := d.StateTable.Read(ctx)
	if err == nil && !found {
		err = errNoRow
	}
	return row, err
}

// recordRedis asks Redis again, lest it record an identity that is older than the one just read.
func (d *Database) recordRedis(ctx context.Context) (StateRow, error) {
	redis, err := d.Client.Identify(ctx)
	if err == nil {
		d.State().Space.start(ctx, true)
		err = d.StateTable.RecordRedis(ctx, redis)
	}
	if err != nil {
		return StateRow{}, err
	}
	return d.readRow(ctx)
}

// start spares a Redis that is new, restarted or promoted the lease of waiting that follows a loss. Its
// epoch ends the old copies and has the writes under way announced again, both within the lease that the
// contract allows there. If this fails, there is only that wait.
func (n *Namespace) start(ctx context.Context, certain bool) {
	_, _ = startScript.Run(ctx, n.client.Transport.Background, n.inEveryBucket(startScript, certain), transport.Allowance(5*len(n.buckets), 0))
}

// learn takes in the outcome of a read of the row.
func (d *Database) learn(current StateRow, err error, began time.Time) {
	d.checks.Lock()
	defer d.checks.Unlock()
	d.checks.reading = false
	if began.After(d.checks.rowChecked) {
		d.checks.rowChecked = began
	}
	if err == nil {
		d.checks.row, d.checks.rowErr = current, nil
	} else if errors.Is(err, errNoRow) {
		d.checks.rowErr = err
	}
	d.publishLocked()
}

// identity returns the namespace's, given the row's.
func (d *Database) identity(ofRow string) string {
	return fmt.Sprintf("%012x", xxh3.HashString(ofRow+"/"+d.Name)>>16)
}

func (d *Database) publishLocked() {
	old, row := d.State(), d.checks.row
	next := &State{Epoch: row.Epoch, Bypassed: row.Bypassed, until: d.checks.redisChecked.Add(Lease)}
	if d.checks.rowChecked.Before(d.checks.redisChecked) {
		next.until = d.checks.rowChecked.Add(Lease)
	}
	identity := d.identity(row.Identity)
	if old != nil && old.Space.Identity() == identity {
		next.Space = old.Space
	} else {
		next.Space = d.Client.namespace(identity)
	}
	switch {
	// One missed check is left to the lease, so that a blip costs nothing.
	case d.checks.redisErr != nil && (errors.Is(d.checks.redisErr, transport.ErrReplica) || time.Since(d.checks.redisChecked) > Lease):
		next.Doubt = d.checks.redisErr
	case d.checks.rowErr != nil:
		next.Doubt = d.checks.rowErr
	case row.Bypassed:
		next.Doubt = errBypassed
	case row.Redis != d.checks.redis:
		next.Doubt = errRedisChanged
	}
	d.state.Store(next)

	// A changed identity is put right within a heartbeat, and is how every new deployment starts.
	failing := func(s *State) bool { return s != nil && s.Doubt != nil && !errors.Is(s.Doubt, errRedisChanged) }
	switch {
	case failing(next) && !failing(old):
		d.Logger.Warn("cacheplugin: not using the cache", "database", d.Name, "cause", next.Doubt)
	case failing(old) && !failing(next):
		d.Logger.Info("cacheplugin: using the cache again", "database", d.Name)
	}
}
