package readpath

import (
	"context"
	"errors"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// maxRounds bounds how often a caller waits for someone else's fill and finds nothing after it.
	maxRounds = 3
	// After coldMisses fetches in a row that found nothing, the plain read is a wasted round trip:
	// asking for the lease returns an entry just as well.
	coldMisses = 3
	// A fill on another instance is polled for at an interval that grows between these.
	firstPoll = 500 * time.Microsecond
	lastPoll  = 4 * time.Millisecond
)

// fetch is the part of one Fetch that process memory did not answer.
type fetch struct {
	*Area
	*binding // nil if Redis is not trusted
	ctx      context.Context
	origin   Origin
	ids      []rowkey.ID
	entries  []store.Entry
	now      time.Time
	answer   Answer
	hits     int
}

// rows are positions in a fetch's IDs.
type rows []int

// pending returns the rows that have no value yet.
func (f *fetch) pending() (pending rows) {
	for i := range f.entries {
		if !f.entries[i].Cached() {
			pending = append(pending, i)
		}
	}
	return pending
}

func (f *fetch) idsOf(rows rows) []rowkey.ID {
	if len(rows) == len(f.ids) {
		return f.ids
	}
	ids := make([]rowkey.ID, len(rows))
	for i, row := range rows {
		ids[i] = f.ids[row]
	}
	return ids
}

func (f *fetch) run() (err error) {
	if f.binding == nil {
		f.answer.Reason = stats.RedisUnavailable
	} else if err = f.throughRedis(); f.hits > 0 {
		f.Counters.RedisHits.Add(uint64(f.hits))
		if f.misses.Load() != 0 {
			f.misses.Store(0)
		}
	} else if f.misses.Load() < coldMisses {
		f.misses.Add(1)
	}
	pending := f.pending()
	if pending == nil {
		return nil
	}
	if err == nil {
		err = f.loadPlainly(pending)
	}
	if err != nil && f.lastKnown(pending, err) {
		return nil
	}
	return err
}

// throughRedis finds or fills what it can. It sets answer.Reason when it gives up on the rest.
func (f *fetch) throughRedis() error {
	deadline := f.now.Add(f.Policy.FillWait)
	for round := range maxRounds {
		observed := f.now
		if round > 0 {
			observed = time.Now()
		}
		if round > 0 || f.misses.Load() < coldMisses || f.flights.any(f.ids) {
			if err := f.read(); err != nil {
				return f.giveUp(stats.RedisUnavailable)
			}
		}
		pending := f.pending()
		if pending == nil {
			return nil
		}
		own, led, others := f.flights.join(f, pending, observed)
		if own != nil {
			if err := f.lead(own, led); err != nil || f.answer.Reason != stats.None {
				return err
			}
		}
		if reason := f.await(others, deadline); reason != stats.None {
			return f.giveUp(reason)
		}
		if f.pending() == nil {
			return nil
		}
	}
	return f.giveUp(stats.RowBusy)
}

// await waits for other callers' flights. It returns None when the slots are worth reading again.
func (f *fetch) await(others []*flight, deadline time.Time) (reason stats.Reason) {
	if others == nil {
		return stats.None
	}
	f.flights.waiters.Add(1)
	defer f.flights.waiters.Add(-1)
	f.stores.hurry()
	for i := 0; i < len(others) && reason == stats.None; i++ {
		reason = others[i].wait(f.ctx, deadline)
	}
	return reason
}

func (f *fetch) giveUp(reason stats.Reason) error {
	f.answer.Reason = reason
	return f.ctx.Err()
}

// read reads the slots of the pending rows.
func (f *fetch) read() error {
	ids, entries := f.ids, f.entries
	var pending rows // stays nil in the usual case, where all are
	for i := range f.entries {
		if f.entries[i].Cached() {
			pending = f.pending()
			ids, entries = f.idsOf(pending), make([]store.Entry, len(pending))
			break
		}
	}
	if err := f.keys.Read(f.ctx, f.stamp, ids, entries); err != nil {
		clear(entries)
		return err
	}
	for i := range entries {
		row := i
		if pending != nil {
			row = pending[i]
		}
		f.found(row, entries[i])
	}
	return nil
}

// found takes in the content of a row's slot.
func (f *fetch) found(row int, entry store.Entry) {
	f.entries[row] = entry
	switch id := f.ids[row]; entry.Kind {
	case store.Present, store.Absent:
		f.hits++
		f.used(f.binding, f.origin, id, &f.entries[row], f.now)
		if f.local != nil {
			f.local.Saw(id, f.stamp, &f.entries[row], f.now)
		}
	case store.Corrupt:
		f.Discard(f.ctx, id, entry)
	}
}

// lead fills the rows for which this caller is the first in the process, or waits for the instance
// that is filling them. The flight lands when every lease that it took has been settled.
func (f *fetch) lead(own *flight, led rows) error {
	defer func() { own.release(f.answer.Reason) }()
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		schema, began, ids := f.Source.LastSchema(), time.Now(), f.idsOf(led)
		// A caller that left now would strand its leases, and tell its waiters that Redis had failed.
		grants, err := f.keys.Acquire(context.WithoutCancel(f.ctx), f.acquireOptions(f.binding), ids)
		if errors.Is(err, store.ErrSchemaChanged) {
			f.Source.Outdate(schema)
			return err
		} else if err != nil {
			return f.giveUp(stats.RedisUnavailable)
		}
		f.flights.leased(own, ids, grants)
		var granted, busy rows
		var leases []store.Grant
		for i, grant := range grants {
			switch row := led[i]; {
			case grant.Verdict == store.Found:
				f.found(row, grant.Entry)
			case grant.Verdict == store.Filtered:
				f.entries[row] = store.Entry{Value: store.Value{Kind: store.Absent}}
				f.Counters.Filtered.Add(1)
				f.Counters.RedisHits.Add(1)
			case grant.Verdict == store.Granted:
				granted, leases = append(granted, row), append(leases, grant)
			case grant.Verdict == store.Busy && max(grant.Age, began.Sub(f.now)) < f.Policy.FillWait:
				busy = append(busy, row)
			default:
				f.answer.Reason = stats.RowBusy
			}
		}
		if granted != nil {
			if err := f.fill(own, granted, leases, began); err != nil {
				return err
			}
		}
		if led = busy; led == nil || f.answer.Reason != stats.None {
			return nil
		}
		// A long list is polled less often, so that waiting costs Redis a bounded share.
		if err := background.Sleep(f.ctx, poll+time.Duration(len(led))*10*time.Microsecond); err != nil {
			return err
		}
	}
}

func (f *fetch) fill(own *flight, granted rows, leases []store.Grant, began time.Time) error {
	slots := make([]store.Versioned, len(granted))
	for i, row := range granted {
		slots[i] = store.Versioned{ID: f.ids[row], Version: leases[i].Entry.Version}
	}
	keys, area := f.keys, f.Area
	f.Counters.Loads.Add(1)
	origin := f.origin
	if leases[0].Settling > 0 {
		origin = persistent{origin}
	}
	values, err := f.loadLeased(f.ctx, origin, slots, leases, began, func(fillings []store.Filling) { area.storeSoon(keys, fillings, own) })
	if errors.Is(err, ErrUnsettled) {
		return f.giveUp(stats.RowBusy)
	} else if err == nil {
		f.loaded(granted, values)
		for i, row := range granted {
			f.entries[row].Version = slots[i].Version
		}
	}
	return err
}

// persistent is an Origin for a row that has just been invalidated. If that is still locked, its
// commit is on the way, and trying again is cheaper than a plain query for each caller who is waiting.
type persistent struct{ Origin }

func (p persistent) Load(ctx context.Context, ids []rowkey.ID, fill bool) (values []store.Value, err error) {
	for range 3 {
		if values, err = p.Origin.Load(ctx, ids, fill); !errors.Is(err, ErrUnsettled) {
			break
		}
	}
	return values, err
}

func (f *fetch) loadPlainly(pending rows) error {
	ids, area, origin, ctx := f.idsOf(pending), f.Area, f.origin, f.ctx
	values, err := f.Limiter.shared(ctx, area, ids, func() ([]store.Value, error) {
		area.Counters.Loads.Add(1)
		return origin.Load(ctx, ids, false)
	})
	if err == nil {
		f.loaded(pending, values)
	}
	return err
}

func (f *fetch) loaded(rows rows, values []store.Value) {
	for i, row := range rows {
		f.entries[row] = store.Entry{Value: values[i]}
		f.answer.Missed = append(f.answer.Missed, string(f.ids[row]))
	}
	f.Counters.Misses.Add(uint64(len(rows)))
	f.answer.Source = stats.Database
}

// lastKnown answers from expired copies, if the table keeps them and there is one for every row.
func (f *fetch) lastKnown(pending rows, cause error) bool {
	if f.Policy.KeepLastKnown <= 0 || !Outage(cause) || f.binding == nil {
		return false
	}
	copies := make([]store.Entry, len(pending))
	if f.keys.ReadLastKnown(context.WithoutCancel(f.ctx), f.stamp, f.idsOf(pending), copies) != nil {
		return false
	}
	for i, row := range pending {
		if copies[i].Kind != store.Present {
			return false
		}
		f.entries[row] = store.Entry{Value: copies[i].Value}
	}
	f.Counters.Stale.Add(uint64(len(pending)))
	f.answer = Answer{Source: stats.LastKnown}
	return true
}

// ErrUnanswerable is an Origin's word that the cache cannot stand in for the caller's own query.
var ErrUnanswerable = errors.New("the cache cannot answer the query")

// Outage reports whether an error from Fetch means that the origin is failing.
func Outage(err error) bool {
	return !errors.Is(err, context.Canceled) && !errors.Is(err, store.ErrSchemaChanged) && !errors.Is(err, ErrUnanswerable)
}
