// Package local keeps hot rows in process memory, each under a read lease from Redis.
//
// A copy is entered here before its lease is asked for, and starts with none. So a revocation that
// overtakes the grant marks the copy, and the grant changes nothing.
package local

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Tier is one instance's local copies.
type Tier struct {
	copies    *otter.Cache[key, *held]
	shortcuts shortcuts
	maxBytes  int64
	// used is counted at each sweep and grows with each promotion between.
	used atomic.Int64
	heat heat
	// credit is the hits from memory that have yet to be spent on warm rows: see promotes.
	credit atomic.Int64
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

// New returns a tier of at most maxBytes.
func New(maxBytes int64) *Tier {
	t := &Tier{maxBytes: maxBytes, asked: make(chan *held, maxAsked), start: time.Now(), tasks: background.New()}
	t.copies = otter.Must(&otter.Options[key, *held]{
		MaximumWeight:    uint64(maxBytes),
		Weigher:          func(_ key, h *held) uint32 { return uint32(h.size()) },
		OnAtomicDeletion: func(e otter.DeletionEvent[key, *held]) { t.shortcuts.drop(e.Value) },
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

// Get returns the copy of a row if its lease covers now. Otherwise it reports whether the row was
// read so often before it changed or expired that its next version is worth a Place.
func (t *Table) Get(id rowkey.ID, stamp store.Stamp, now time.Time) (_ *store.Entry, hot bool) {
	if t.tier.used.Load() == 0 {
		return nil, false
	}
	h := t.find(id)
	if h == nil || h.stamp != stamp {
		return nil, false
	}
	since := now.Sub(t.tier.start)
	left := time.Duration(h.until.Load()) - since
	switch {
	case !h.valid():
		return nil, t.tier.keeps(h, since)
	case left <= 0 && h.last.Load():
		return nil, true
	}
	if left < store.Lease/3 {
		t.tier.ask(h)
	}
	sampled := h.countRead()
	if left <= 0 || h.isPlace() {
		return nil, h.isPlace()
	}
	if sampled {
		t.tier.copies.GetIfPresent(h.key)
		t.tier.earn(readsPerSample)
	}
	return &h.entry, false
}

// Saw notes that an entry was read from Redis, and promotes it if that happens often. Set
// written if the row is known to have just been written.
func (t *Table) Saw(id rowkey.ID, stamp store.Stamp, entry *store.Entry, written bool, now time.Time) {
	tier := t.tier
	// Inserts with unknown keys revoke nothing, so only an absence that no insert can end is held.
	if entry.Kind != store.Present && id != rowkey.NoRow {
		return
	}
	reads := tier.heat.count(entry.Version, now.Sub(tier.start))
	if written && reads < hotReads || !tier.promotes(reads) {
		return
	}
	h := t.newCopy(id, stamp)
	if h == nil {
		return
	}
	if old := t.find(id); old != nil {
		waiting := old.valid() && (old.entry.Version == entry.Version || old.isPlace())
		writtenOften := !old.valid() && reads < hotReads
		if waiting || writtenOften {
			return
		}
	}
	if !h.take(entry) {
		return
	}
	tier.enter(h)
	tier.ask(h)
}

// enter puts a copy in place of its row's last one.
func (t *Tier) enter(h *held) {
	t.copies.Set(h.key, h)
	t.used.Add(h.size()) // in this order, so that a sweep never counts too little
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
		// Under the entry's lock, so that Place.Fill either sees this or has put its copy there.
		t.copies.ComputeIfPresent(key{table, id}, func(h *held) (*held, otter.ComputeOp) {
			if r.Spare == "" || r.Spare != h.entry.Version {
				h.revoked.Store(true)
			}
			return h, otter.CancelOp
		})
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
		if h.table.keys.Name() == table && h.id != rowkey.NoRow && h.valid() && now < time.Duration(h.until.Load()) {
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
