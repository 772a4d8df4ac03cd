package readpath

import (
	"context"
	"errors"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/local"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// A fill on another instance is polled for at an interval that grows between these.
const (
	firstPoll = 500 * time.Microsecond
	lastPoll  = 4 * time.Millisecond
)

// lead fills the rows for which this caller is the first in the process, or waits for the instance
// that is filling them. The flight lands when its waiters can find the rows.
func (f *fetch) lead(own *flight, led rows) error {
	defer func() { own.release(f.answer.Reason) }()
	var place *local.Place
	if f.hot {
		if f.fromMemory(time.Now()) { // the last flight landed just before this one was made
			return nil
		}
		place = f.local.Reserve(f.ids[led[0]], f.stamp)
		defer func() { place.Close(f.answer.Reason == stats.RowBusy) }()
	}
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		schema, began, ids := f.Source.LastSchema(), time.Now(), f.idsOf(led)
		options := f.acquireOptions(f.binding)
		options.Hold = place.Open()
		// A caller that left now would strand its leases, and tell its waiters that Redis had failed.
		grants, err := f.keys.Acquire(context.WithoutCancel(f.ctx), options, ids)
		if errors.Is(err, store.ErrSchemaChanged) {
			f.Source.Outdate(schema)
			return err
		} else if err != nil {
			return f.giveUp(stats.RedisUnavailable)
		}
		f.flights.leased(own, ids, grants, place)
		var granted, busy rows
		var leases []store.Grant
		for i, grant := range grants {
			switch row := led[i]; {
			case grant.Verdict == store.Found:
				place.Fill(grant.Entry, began, grant.Held)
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
			if err := f.fill(own, place, granted, leases, began); err != nil {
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

// fill loads the rows whose leases were granted. The place, if there is one, is for the only row.
func (f *fetch) fill(own *flight, place *local.Place, granted rows, leases []store.Grant, began time.Time) error {
	slots := make([]store.Versioned, len(granted))
	for i, row := range granted {
		slots[i] = store.Versioned{ID: f.ids[row], Version: leases[i].Entry.Version}
	}
	keys, area, origin := f.keys, f.Area, f.origin
	load := func(ctx context.Context, ids []rowkey.ID) ([]store.Value, error) {
		return area.gathered(ctx, origin, ids, true)
	}
	values, err := f.loadLeased(f.ctx, load, slots, leases, began, func(fillings []store.Filling) {
		if only := &fillings[0]; place.Open() && only.Value.Kind == store.Present &&
			place.Fill(only.Entry(area.Policy.putOptions()), began, min(leases[0].Held, only.Life)) {
			own = nil // its waiters have no need of Redis
		}
		area.storeSoon(keys, fillings, own)
	})
	f.loaded(granted, values)
	for i, value := range values {
		if value.Kind != store.Empty {
			f.entries[granted[i]].Version = slots[i].Version
		}
	}
	if errors.Is(err, ErrUnsettled) {
		return f.giveUp(stats.RowBusy)
	}
	return err
}
