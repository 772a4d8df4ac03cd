package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// flights lets one caller in the process deal with Redis's lease on a row while the others sleep.
// They are not handed its result. They look for the row again, so a flight cannot make a read stale,
// and its leader's cancellation or panic only makes one of them the next leader.
type flights struct {
	waiters atomic.Int32

	mu    sync.Mutex
	byRow map[rowid.ID]flightRow
}

type flightRow struct {
	flight *flight
	// lease is the one that the flight holds or is waiting on, learned at since. It is empty while
	// the flight is still asking.
	lease string
	since time.Time
	// reserved, if there is one, tells without a read of the slot whether the lease still stands.
	reserved *reservation
}

type flight struct {
	flights *flights
	ids     []rowid.ID
	users   atomic.Int32
	// hopeless is a stats.Reason that says why reading again would be of no use.
	hopeless atomic.Uint32
	landed   chan struct{}
}

// unwatched reports whether a row has a flight whose worth only a read of the slot can tell.
func (fs *flights) unwatched(ids []rowid.ID) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, id := range ids {
		if s := fs.byRow[id]; s.lease != "" && s.reserved == nil {
			return true
		}
	}
	return false
}

// join returns the flights to wait for, and a new one for the rows that have none. The fetch read
// its slots no earlier than observed. If one no longer had the flight's lease by then, the row has
// been written since, and that flight will store nothing.
func (fs *flights) join(f *fetch, pending rows, observed time.Time) (own *flight, led rows, others []*flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, row := range pending {
		id := f.ids[row]
		if s, ok := fs.byRow[id]; ok && (s.lease == "" || s.reserved.open() || s.lease == f.entries[row].Version || observed.Before(s.since)) {
			if len(others) == 0 || others[len(others)-1] != s.flight {
				others = append(others, s.flight)
			}
			continue
		}
		if own == nil {
			own = fs.start()
		}
		own.ids, led = append(own.ids, id), append(led, row)
		fs.byRow[id] = flightRow{flight: own}
	}
	return own, led, others
}

// start returns a flight that has one user and no rows.
func (fs *flights) start() *flight {
	own := &flight{flights: fs, landed: make(chan struct{})}
	own.retain()
	return own
}

// leased records the leases that a flight was told of.
func (fs *flights) leased(own *flight, ids []rowid.ID, grants []grant, reserved *reservation) {
	now := time.Now()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for i, id := range ids {
		if s, lease := fs.byRow[id], grants[i].Entry.Version; s.flight == own && s.lease != lease {
			fs.byRow[id] = flightRow{own, lease, now, reserved}
		}
	}
}

func (f *flight) retain() { f.users.Add(1) }

// release ends one user's part in the flight. The last one lands it.
func (f *flight) release(hopeless stats.Reason) {
	if hopeless != stats.None {
		f.hopeless.Store(uint32(hopeless))
	}
	if f.users.Add(-1) > 0 {
		return
	}
	f.flights.mu.Lock()
	for _, id := range f.ids {
		if f.flights.byRow[id].flight == f {
			delete(f.flights.byRow, id)
		}
	}
	f.flights.mu.Unlock()
	close(f.landed)
}

// wait returns None when the slot is worth reading again, and otherwise why it is not.
func (f *flight) wait(ctx context.Context, deadline time.Time) stats.Reason {
	select {
	case <-f.landed:
		return stats.Reason(f.hopeless.Load())
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return stats.RowBusy
}
