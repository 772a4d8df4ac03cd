package misses

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cacheplugin/cacheplugin"
)

func watch(t *testing.T, thresholds Thresholds) (w *Watcher, miss func(table string, keys ...string), want func(...Alert)) {
	var alerts []Alert
	w, err := NewWatcher(thresholds, func(_ context.Context, alert Alert) { alerts = append(alerts, alert) })
	if err != nil {
		t.Fatal(err)
	}
	miss = func(table string, keys ...string) {
		w.Observe(t.Context(), cacheplugin.Outcome{Table: table, Missed: keys})
	}
	return w, miss, func(want ...Alert) {
		t.Helper()
		if !slices.Equal(alerts, want) {
			t.Fatalf("got the alerts %v, want %v", alerts, want)
		}
		alerts = nil
	}
}

func TestAlertsOnceInAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, miss, want := watch(t, Thresholds{Key: 2, Table: 4})
		for range 2 {
			miss("a", "1", "2")
			miss("a", "1")
			miss("b", "1")
			want()
			miss("a", "1")
			want(Alert{"a", "1"})
			miss("a", "1", "3")
			want(Alert{Table: "a"})
			miss("a", "1")
			want()
			time.Sleep(time.Minute)
		}
	})
}

func TestFindsOneKeyInAFlood(t *testing.T) {
	w, miss, want := watch(t, Thresholds{Key: 50, Window: time.Hour})
	for i := range 100_000 {
		if miss("a", strconv.Itoa(i)); i%1000 == 0 {
			miss("a", "hot")
		}
	}
	want(Alert{"a", "hot"})
	if len(w.mu.keys) > maxKeys {
		t.Errorf("%d keys are held", len(w.mu.keys))
	}
}

func TestRefusesBadArguments(t *testing.T) {
	for _, thresholds := range []Thresholds{{}, {Key: -1, Table: 1}, {Key: 1, Window: -1}} {
		if _, err := NewWatcher(thresholds, func(context.Context, Alert) {}); err == nil {
			t.Errorf("%+v was accepted", thresholds)
		}
	}
	if _, err := NewWatcher(Thresholds{Key: 1}, nil); err == nil {
		t.Error("a nil function was accepted")
	}
}
