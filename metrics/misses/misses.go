// Package misses calls back when a key or a table misses the cache too often.
//
//	watcher, err := misses.NewWatcher(misses.Thresholds{Key: 100, Table: 10_000}, page)
//	cache := cacheplugin.New(cacheplugin.Config{Redis: rdb, Observe: watcher.Observe})
package misses

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin"
)

// maxKeys is how many keys are counted at once.
const maxKeys = 4096

// Thresholds says how many misses on one instance are too many.
type Thresholds struct {
	// Key is the most misses that one key may have in a window, and Table the most that all of a
	// table's keys may. Zero turns either off.
	Key, Table int
	// Window is the time after which counting starts again. The default is a minute.
	Window time.Duration
}

// Alert says that a threshold has been passed.
type Alert struct {
	Table string
	// Key is empty if the threshold was the table's. Otherwise it is a row's value: log it with care.
	Key string
}

// Watcher counts misses in bounded memory. It is safe for concurrent use.
//
// Tables are counted exactly. When more than 4,096 keys miss in a window, a key's count may fall
// short by one for every 4,096 misses in that window. It is never too high.
type Watcher struct {
	thresholds Thresholds
	alert      func(context.Context, Alert)

	mu struct {
		sync.Mutex
		windowEnd    time.Time
		tables, keys map[Alert]tally
	}
}

type tally struct {
	misses  int
	alerted bool
}

// NewWatcher returns a Watcher that calls alert once in a window for each key or table. The call is
// made on the goroutine of the query that passed the threshold, and with its context.
func NewWatcher(thresholds Thresholds, alert func(context.Context, Alert)) (*Watcher, error) {
	switch {
	case alert == nil:
		return nil, errors.New("misses: the alert function is nil")
	case thresholds.Key < 0 || thresholds.Table < 0 || thresholds.Window < 0:
		return nil, fmt.Errorf("misses: a field of %+v is negative", thresholds)
	case thresholds.Key == 0 && thresholds.Table == 0:
		return nil, errors.New("misses: neither Key nor Table has a threshold")
	}
	thresholds.Window = cmp.Or(thresholds.Window, time.Minute)
	return &Watcher{thresholds: thresholds, alert: alert}, nil
}

// Observe counts a query's misses. It belongs in cacheplugin.Config.
func (w *Watcher) Observe(ctx context.Context, outcome cacheplugin.Outcome) {
	if len(outcome.Missed) == 0 {
		return
	}
	for _, alert := range w.count(outcome.Table, outcome.Missed) {
		w.alert(ctx, alert) // The lock is not held, so that it may make queries.
	}
}

func (w *Watcher) count(table string, keys []string) (alerts []Alert) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); !now.Before(w.mu.windowEnd) {
		w.mu.windowEnd, w.mu.tables, w.mu.keys = now.Add(w.thresholds.Window), map[Alert]tally{}, map[Alert]tally{}
	}
	add := func(tallies map[Alert]tally, subject Alert, misses, threshold int) {
		t := tallies[subject]
		t.misses += misses
		if t.misses > threshold && !t.alerted {
			t.alerted, alerts = true, append(alerts, subject)
		}
		tallies[subject] = t
	}
	if w.thresholds.Table > 0 {
		add(w.mu.tables, Alert{Table: table}, len(keys), w.thresholds.Table)
	}
	if w.thresholds.Key > 0 {
		for _, key := range keys {
			add(w.mu.keys, Alert{table, key}, 1, w.thresholds.Key)
			if len(w.mu.keys) > maxKeys {
				w.forgetLocked()
			}
		}
	}
	return alerts
}

// forgetLocked takes one miss from every key, as in the Misra-Gries summary. That drops at least
// the newest, and each miss is taken only once, so the cost is constant on average.
func (w *Watcher) forgetLocked() {
	for key, t := range w.mu.keys {
		t.misses--
		if t.misses == 0 {
			delete(w.mu.keys, key)
		} else {
			w.mu.keys[key] = t
		}
	}
}
