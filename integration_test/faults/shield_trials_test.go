package faults_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestTrialColdRow(t *testing.T) {
	trial(t)
	w := newWorld(t, 2)
	nodes := make([]node, 4)
	for i := range nodes {
		nodes[i] = w.node(config{Defaults: policy{FillWait: sized(patience, 0)}})
		nodes[i].warm(2, 0)
	}
	w.lookups.Store(0)
	w.beforeLookup.Store(new(func() { time.Sleep(100 * time.Millisecond) }))
	times := make([]time.Duration, sized(100, 800))
	together(len(times), func(i int) { times[i] = timed(func() { nodes[i%len(nodes)].want(1, 0) }) })()
	equal(t, "queries", w.lookups.Load(), 1)
	slices.Sort(times)
	figure(t, "queries", w.lookups.Load(), "1", w.lookups.Load() == 1)
	under(t, "p99", times[len(times)*99/100], 150*time.Millisecond)
}

func TestTrialBusyRow(t *testing.T) {
	trial(t)
	w := newWorld(t, 1)
	c := config{Defaults: policy{TTL: sized(4*time.Second, time.Second)}}
	nodes, expiries := []node{w.node(c), w.node(c)}, sized[int64](2, 10)
	nodes[0].warm(1, 0)
	var waited atomic.Int64
	deadline := time.Now().Add(patience)
	together(4, func(i int) {
		for ; w.lookups.Load() <= expiries && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if nodes[i%2].want(1, 0) > cacheplugin.Redis {
				waited.Add(1)
			}
		}
	})()
	equal(t, "callers who waited for the database", waited.Load(), 0)
	equal(t, "refreshes", int64(nodes[0].stats().Refreshes+nodes[1].stats().Refreshes), expiries)
	figure(t, "callers who waited", waited.Load(), "0", waited.Load() == 0)
}

// awaitFilter returns once the Bloom filter answers.
func (n node) awaitFilter() {
	n.t.Helper()
	before := n.stats().Filtered
	eventually(n.t, "the filter answered", func() bool {
		n.want(randomAbsent(), absent)
		time.Sleep(10 * time.Millisecond)
		return n.stats().Filtered > before
	})
}

func randomAbsent() int64 { return 1<<32 + rand.Int64N(1<<60) }

func TestTrialAbsentIDs(t *testing.T) {
	trial(t)
	const callers = 50
	rows := sized(5000, 1_000_000)
	w := newWorld(t, rows)
	memory := w.info("Memory", "used_memory")
	n := w.node(config{Defaults: policy{Bloom: true}})
	n.awaitFilter()
	w.lookups.Store(0)
	together(callers, func(int) {
		for range rows / callers {
			n.want(randomAbsent(), absent)
		}
	})()
	share, growth := 100*float64(w.lookups.Load())/float64(rows), float64(w.info("Memory", "used_memory")-memory)/1e6
	if share > 0.2 && !*measure || growth >= 10 {
		t.Errorf("%.2f%% reached the database, and Redis grew by %.1f MB", share, growth)
	}
	figure(t, "share reaching MySQL", fmt.Sprintf("%.4f%%", share), "<= 0.2%", share <= 0.2)
	figure(t, "growth of Redis", fmt.Sprintf("%.1f MB", growth), "< 10 MB", growth < 10)
	for range 100 {
		n.want(1+rand.Int64N(int64(rows)), 0)
	}
}

func TestTrialInsertsBesideFilter(t *testing.T) {
	trial(t)
	rows := sized[int64](2000, 100_000)
	w := newWorld(t, int(rows))
	// The filter is rebuilt for its age. The writer has none, and feeds the reader's all the same.
	writer := w.node(config{})
	reader := w.node(config{Defaults: policy{Bloom: true, TTL: sized(2*time.Second, 5*time.Second)}})
	var over atomic.Bool
	var inserted atomic.Int64
	wait := together(2, func(int) {
		for !over.Load() && !t.Failed() {
			// Descending, so that they land behind a scan, and read later, so that they meet the next filter.
			id := -inserted.Add(1)
			equal(t, "error", writer.Create(&remote.Item{ID: id}).Error, nil)
			reader.want(1+rand.Int64N(rows), 0)
			if id%2 == 0 {
				reader.want(id, 0)
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	stop := func() { over.Store(true); wait() }
	defer stop()
	reader.awaitFilter()
	w.awaitRebuild()
	w.do("del", w.filterKey())
	reader.awaitFilter()
	stop()
	for id := range inserted.Load() {
		reader.want(-1-id, 0)
	}
	reader.awaitFilter()
	figure(t, "inserts, all of them found", inserted.Load(), "none absent", !t.Failed())
}

func (w *world) filterKey() string { return strings.TrimSuffix(w.keys("|gen")[0], "gen") + "filter" }

// filterHeader returns the part of the filter that differs from build to build.
func (w *world) filterHeader() string {
	return w.admin.GetRange(w.t.Context(), w.filterKey(), 48, 63).Val()
}

func (w *world) awaitRebuild() {
	w.t.Helper()
	old := w.filterHeader()
	eventually(w.t, "the filter was rebuilt", func() bool { time.Sleep(20 * time.Millisecond); return w.filterHeader() != old })
}

func TestTrialExpirySpread(t *testing.T) {
	trial(t)
	rows := sized(20_000, 100_000)
	w := newWorld(t, rows)
	w.warmAll()
	keys, perSecond, most := w.keys(":*"), map[int64]int{}, 0
	equal(t, "entries", len(keys), rows)
	for batch := range slices.Chunk(keys, 1000) {
		lives, err := w.admin.Pipelined(t.Context(), func(p redis.Pipeliner) error {
			for _, key := range batch {
				p.PTTL(t.Context(), key)
			}
			return nil
		})
		harness.Must(t, err)
		for _, life := range lives {
			second := time.Now().Add(life.(*redis.DurationCmd).Val()).Unix()
			perSecond[second]++
			most = max(most, perSecond[second])
		}
	}
	share := 100 * float64(most) / float64(rows)
	if figure(t, "expiries in the fullest second", fmt.Sprintf("%.2f%%", share), "<= 2%", share <= 2); share > 2 {
		t.Errorf("one second holds %.2f%% of the expiries", share)
	}
}
