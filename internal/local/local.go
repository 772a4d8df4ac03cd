// Package local keeps hot rows in process memory, each under a read lease from Redis.
//
// A copy is entered here before its lease is asked for, and starts with none. So a revocation that
// overtakes the grant removes the copy, and the grant lands on an object that nobody can find.
package local

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// overhead is about what a copy costs besides its ID and data.
	overhead = 384
	// maxAsked bounds the copies waiting for a lease, and so one request for them.
	maxAsked = 4096
	// The eviction policy hears of one read in readsPerTouch, which is enough to rank the copies.
	readsPerTouch = 32
)

// Tier is one instance's local copies.
type Tier struct {
	copies   *otter.Cache[key, *held]
	maxBytes int64
	// used is counted at each sweep and grows with each promotion between.
	used   atomic.Int64
	heat   heat
	asked  chan *held
	tables sync.Map // tableName to *Table
	// start is the origin of the tier's monotonic times.
	start  time.Time
	tasks  *background.Group
	closed atomic.Bool
}

type tableName struct{ namespace, table string }

// Table is one table's part of a Tier.
type Table struct {
	tier *Tier
	keys *store.Table
	// era goes up when the table is retired, which drops its copies without a scan.
	era atomic.Uint64
}

type key struct {
	table *Table
	id    rowkey.ID
}

type held struct {
	key
	entry    store.Entry
	stamp    store.Stamp
	era      uint64
	promoted time.Duration
	// until is when the lease ends, as time since the tier's start.
	until  atomic.Int64
	asking atomic.Bool
	reads  atomic.Uint64
}

func (h *held) size() int64 { return int64(overhead + len(h.id) + len(h.entry.Data)) }

// New returns a tier of at most maxBytes.
func New(maxBytes int64) *Tier {
	t := &Tier{maxBytes: maxBytes, asked: make(chan *held, maxAsked), start: time.Now(), tasks: background.New()}
	t.copies = otter.Must(&otter.Options[key, *held]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ key, h *held) uint32 { return uint32(h.size()) },
	})
	t.tasks.Go(t.askForLeases)
	t.tasks.Every(store.Lease, t.sweep)
	return t
}

// Table returns the part of the tier for a table.
func (t *Tier) Table(keys *store.Table) *Table {
	table, _ := t.tables.LoadOrStore(tableName{keys.Namespace().Identity(), keys.Name()}, &Table{tier: t, keys: keys})
	return table.(*Table)
}

// Get returns the copy of a row if its lease covers now, and otherwise nil.
func (t *Table) Get(id rowkey.ID, stamp store.Stamp, now time.Time) *store.Entry {
	if t.tier.used.Load() == 0 {
		return nil
	}
	found, ok := t.tier.copies.GetEntryQuietly(key{t, id})
	h := found.Value
	if !ok || h.stamp != stamp || h.era != t.era.Load() {
		return nil
	}
	left := time.Duration(h.until.Load()) - now.Sub(t.tier.start)
	if left < store.Lease/3 {
		t.tier.ask(h)
	}
	if left <= 0 {
		return nil
	}
	if h.reads.Add(1)%readsPerTouch == 0 {
		t.tier.copies.GetIfPresent(h.key)
	}
	return &h.entry
}

// Saw notes that an entry was read from Redis, and promotes it if that happens often.
func (t *Table) Saw(id rowkey.ID, stamp store.Stamp, entry *store.Entry, now time.Time) {
	tier, since := t.tier, now.Sub(t.tier.start)
	// Inserts with unknown keys revoke nothing, so only an absence that no insert can end is held.
	if entry.Kind != store.Present && id != rowkey.NoRow {
		return
	}
	// Once the tier is full, only a much hotter row is worth an eviction.
	reads := tier.heat.count(entry.Version, since)
	if reads != hotReads && reads != veryHotReads || reads == hotReads && tier.used.Load() >= tier.maxBytes {
		return
	}
	if tier.closed.Load() || !t.keys.Listening() {
		return
	}
	h := &held{key: key{t, id}, entry: *entry, stamp: stamp, era: t.era.Load(), promoted: since}
	if h.size() > tier.maxBytes/8 {
		return
	}
	if old, ok := tier.copies.GetIfPresent(h.key); ok && old.entry.Version == entry.Version && old.era == h.era {
		return // it is waiting for its lease
	}
	h.entry.Version = strings.Clone(entry.Version) // or it keeps a compressed row alive, uncounted
	tier.copies.Set(h.key, h)
	tier.used.Add(h.size()) // in this order, so that a sweep never counts too little
	tier.ask(h)
}

func (t *Tier) ask(h *held) {
	if h.asking.Load() || !h.asking.CompareAndSwap(false, true) {
		return
	}
	select {
	case t.asked <- h:
	default:
		h.asking.Store(false)
	}
}

// askForLeases serves new copies and renewals alike, in one request a table for all that are waiting.
func (t *Tier) askForLeases(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-t.asked:
			byTable := map[*Table][]*held{first.table: {first}}
			for range len(t.asked) {
				h := <-t.asked
				byTable[h.table] = append(byTable[h.table], h)
			}
			for table, copies := range byTable {
				table.hold(ctx, copies)
			}
		}
	}
}

func (t *Table) hold(ctx context.Context, copies []*held) {
	entries := make([]store.Versioned, len(copies))
	for i, h := range copies {
		entries[i] = store.Versioned{ID: h.id, Version: h.entry.Version}
	}
	asked, grants := time.Since(t.tier.start), make([]time.Duration, len(copies))
	if t.keys.Listening() {
		grants, _ = t.keys.Hold(ctx, entries) // a failure grants nothing
	}
	for i, h := range copies {
		h.until.Store(int64(asked + grants[i]))
		switch grants[i] {
		case 0:
			t.tier.remove(h)
		case store.Lease: // a shorter one runs to the entry's expiry
			h.asking.Store(false)
		}
	}
}

// remove drops a copy, unless a newer one has taken its place.
func (t *Tier) remove(h *held) {
	t.copies.ComputeIfPresent(h.key, func(current *held) (*held, otter.ComputeOp) {
		if current == h {
			return nil, otter.InvalidateOp
		}
		return current, otter.CancelOp
	})
}

// sweep frees the copies that nobody has read for a lease.
func (t *Tier) sweep(context.Context) {
	before, now := t.used.Load(), time.Since(t.start)
	if before == 0 {
		return
	}
	used := int64(0)
	for _, h := range t.copies.All() {
		if now > max(time.Duration(h.until.Load()), h.promoted+store.Lease) {
			t.remove(h)
		} else {
			used += h.size()
		}
	}
	t.used.Add(used - before)
}

// Revoke drops copies. No read that starts afterwards sees them.
func (t *Tier) Revoke(r store.Revocation) {
	if r.Scope == store.Everything {
		for name, table := range t.tables.Range {
			if name.(tableName).namespace == r.Namespace {
				table.(*Table).era.Add(1)
			}
		}
		return
	}
	known, ok := t.tables.Load(tableName{r.Namespace, r.Table})
	if !ok {
		return
	}
	table := known.(*Table)
	if r.Scope == store.WholeTable {
		table.era.Add(1)
	}
	for _, id := range r.IDs {
		t.copies.Invalidate(key{table, id})
	}
}

// HotKey is a row that is held in process memory.
type HotKey struct {
	// Key is the row's primary key as it appears in Redis: parts joined by ":", text in lower case
	// if its collation ignores case, and binary in hex.
	Key string
	// ReadsPerSecond is the average since the row was promoted.
	ReadsPerSecond float64
}

// Hottest returns at most n of a table's rows, the most read first.
func (t *Tier) Hottest(table string, n int) []HotKey {
	var keys []HotKey
	now := time.Since(t.start)
	for _, h := range t.copies.All() {
		if h.table.keys.Name() == table && h.id != rowkey.NoRow && h.era == h.table.era.Load() && now < time.Duration(h.until.Load()) {
			keys = append(keys, HotKey{string(h.id), float64(h.reads.Load()) / (now - h.promoted).Seconds()})
		}
	}
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Compare(b.ReadsPerSecond, a.ReadsPerSecond) })
	return keys[:max(0, min(n, len(keys)))]
}

// Close drops every copy and tells writers not to wait for this instance.
func (t *Tier) Close() {
	t.closed.Store(true)
	t.tasks.Close() // from here on, no copy gets a lease
	spaces := map[*store.Namespace]bool{}
	for _, table := range t.tables.Range {
		table.(*Table).era.Add(1)
		spaces[table.(*Table).keys.Namespace()] = true
	}
	t.copies.InvalidateAll()
	t.copies.StopAllGoroutines()
	for space := range spaces {
		_ = space.Release(context.Background()) // otherwise the leases run out
	}
}
