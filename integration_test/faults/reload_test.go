package faults_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// heat reads item 1 from process memory often enough for its next version to be held at once.
func (n node) heat(number int64) {
	n.t.Helper()
	for range 40 {
		n.promote(1, number)
	}
}

func TestHotRowIsHeldAgainByTheReadAfterAWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: -1}
	writer, first, second := w.node(c), w.node(c), w.node(c)
	number := int64(0)
	// A stall lets the copies lapse, so the best of several rounds counts.
	eventually(t, "each holder needed one read, and the fleet one query", func() bool {
		first.heat(number)
		second.heat(number)
		number++
		writer.write(1, number)
		before := w.lookups.Load()
		sources := [...]cacheplugin.Source{first.want(1, number), first.want(1, number), second.want(1, number), second.want(1, number)}
		return sources == [...]cacheplugin.Source{cacheplugin.Database, cacheplugin.Local, cacheplugin.Redis, cacheplugin.Local} &&
			w.lookups.Load() == before+1
	})
	writer.write(1, -5)
	first.want(1, -5)
	second.want(1, -5)
}

// The row changes again after the reload has read it, and before that is put in memory.
func TestWriteOvertakesTheReloadOfAHotRow(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(w *world, writer, holder node){
		"another instance": func(_ *world, writer, _ node) { writer.write(1, 2) },
		"the same":         func(_ *world, _, holder node) { holder.write(1, 2) },
		"table": func(w *world, writer, _ node) {
			w.Exec("UPDATE items SET n = 2")
			harness.Must(w.t, writer.Cache.InvalidateTable(w.t.Context(), "items"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			c := config{DeleteDelay: -1, Defaults: policy{FillWait: patience}}
			writer, holder := w.node(c), w.node(c)
			holder.heat(0)
			writer.write(1, 1)
			// Only the reload's own lease may be what tells the next writer of this holder.
			w.do("hdel", w.registry(holders), "items:1")
			answered, gate := make(chan struct{}), make(chan struct{})
			release := sync.OnceFunc(func() { close(gate) })
			defer release()
			var paused atomic.Bool
			w.afterLookup.Store(new(func() {
				if paused.CompareAndSwap(false, true) {
					close(answered)
					<-gate
				}
			}))
			reload := together(1, func(int) { holder.want(1, 1) })
			<-answered
			change(w, writer, holder)
			if name != "the same" { // there, the next read would take the place of the paused one
				release()
				reload()
			}
			equal(t, "a read waited for the old load", timed(func() { holder.want(1, 2) }) > patience/2, false)
			release()
			reload()
			for range 20 {
				holder.want(1, 2)
			}
			holder.promote(1, 2)
		})
	}
}

func TestHotRowThatIsDeletedCostsOneQuery(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n := w.node(config{DeleteDelay: -1, Defaults: policy{AbsentTTL: time.Minute, FillWait: patience}})
	n.heat(0)
	harness.Must(t, n.Delete(&remote.Item{}, 1).Error)
	w.awaitClear(1)
	before := w.lookups.Load()
	together(32, func(int) {
		for range 20 {
			n.want(1, absent)
		}
	})()
	equal(t, "queries", w.lookups.Load()-before, 1)
}

func TestHotRowStaysAHitWhenRedisIsFull(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: -1}
	writer, holder := w.node(c), w.node(c)
	holder.heat(0)
	writer.write(1, 1)
	writer.warm(1, 1)
	w.do("config", "set", "maxmemory", 1)
	for began := time.Now(); time.Since(began) < 3*lease/2; time.Sleep(time.Millisecond) {
		equal(t, "source", holder.want(1, 1), cacheplugin.Redis)
	}
}

func TestSecondDeleteReachesAReloadedCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: lease / 2}
	writer, n := w.node(c), w.node(c)
	number := int64(0)
	eventually(t, "the reloaded row was held", func() bool {
		n.heat(number)
		number++
		writer.write(1, number)
		return n.want(1, number) == cacheplugin.Database && n.want(1, number) == cacheplugin.Local
	})
	w.Exec("UPDATE items SET n = -5") // as if the fill had come from a replica that lagged
	time.Sleep(lease/2 + 50*time.Millisecond)
	n.want(1, -5)
}

func TestWarmRowsAreHeldOnlyOutOfWhatHitsHaveSaved(t *testing.T) {
	t.Parallel()
	const rows = 100
	w := newWorld(t, rows)
	w.warmAll()
	n, scripts := w.counting(config{}, func(command redis.Cmder) bool { return command.Name() == "evalsha" && namesItems(command) })
	for i := range int64(3 * rows / 2) {
		n.want(1+i/3, 0)
	}
	time.Sleep(gather)
	equal(t, "requests for leases, with no hot row", scripts.Load(), 0)
	id := int64(rows / 2)
	eventually(t, "a row was held after two reads", func() bool {
		for range 100 {
			n.promote(1, 0)
		}
		id = rows/2 + id%(rows/2) + 1
		n.want(id, 0)
		n.want(id, 0)
		time.Sleep(gather)
		return n.want(id, 0) == cacheplugin.Local
	})
}
