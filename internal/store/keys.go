package store

import (
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// Namespace is the keys of one database. They look like this:
//
//	prefix:{identity.bucket}:|all          a key of the bucket
//	prefix:{identity.bucket}:orders|gen    a key of a table
//	prefix:{identity.bucket}:orders:42     a slot
//
// A single Redis has one bucket. A cluster has many, each with its own generations, so that a read
// or a script stays within one hash slot and no key is needed by every read. Table names are escaped
// and row IDs contain no '|', so users' text cannot spell another key.
type Namespace struct {
	store    *Store
	identity string
	buckets  []bucket
	tables   sync.Map // name to *Table
	// marked is set once every bucket is known to have had its mark: see lua/common.lua.
	marked atomic.Bool
}

type bucket struct {
	number int
	base   string
	// all is the key of the namespace's generation, boxed once because every read sends it.
	all any
}

// Namespace returns the keys of the database with the given identity.
func (s *Store) Namespace(identity string) *Namespace {
	n := &Namespace{store: s, identity: identity, buckets: make([]bucket, s.buckets)}
	for i := range n.buckets {
		base := fmt.Sprintf("%s:{%s.%d}:", s.prefix, identity, i)
		n.buckets[i] = bucket{number: i, base: base, all: base + "|all"}
	}
	return n
}

// Identity returns the name that sets this database's keys apart.
func (n *Namespace) Identity() string { return n.identity }

// Key returns a key of the namespace for data outside the slot protocol, such as a checkpoint. All
// such keys share a hash slot.
func (n *Namespace) Key(name string) string { return n.buckets[0].base + "|" + name }

// VersionID names a slot in each table that no row has and every write to the table invalidates.
// Whatever depends on the table as a whole depends on that slot.
const VersionID rowkey.ID = "|version"

// Table is the keys of one table.
type Table struct {
	space  *Namespace
	name   string
	shards []shard
	// entrySize is the size of a recent entry, by which time budgets are scaled.
	entrySize atomic.Int64
}

// shard is the part of a table in one bucket.
type shard struct {
	*bucket
	key        string
	generation any
}

// Table returns the keys of the table with the given canonical name.
func (n *Namespace) Table(name string) *Table {
	if known, ok := n.tables.Load(name); ok {
		return known.(*Table)
	}
	t := &Table{space: n, name: name, shards: make([]shard, len(n.buckets))}
	for i := range t.shards {
		key := n.buckets[i].base + url.QueryEscape(name)
		t.shards[i] = shard{bucket: &n.buckets[i], key: key, generation: key + "|gen"}
	}
	known, _ := n.tables.LoadOrStore(name, t)
	return known.(*Table)
}

// Name returns the table's canonical name.
func (t *Table) Name() string { return t.name }

// Namespace returns the namespace that the table is in.
func (t *Table) Namespace() *Namespace { return t.space }

// SlotKey returns the Redis key of a row.
func (t *Table) SlotKey(id rowkey.ID) string { return t.shards[t.bucketOf(id)].slot(id) }

func (s *shard) slot(id rowkey.ID) string { return s.key + ":" + string(id) }

func (t *Table) bucketOf(id rowkey.ID) int {
	if len(t.shards) == 1 {
		return 0
	}
	return int(xxh3.HashString(string(id)) % uint64(len(t.shards)))
}

// maxScriptRows keeps each script short, and its arguments within what Lua can unpack.
const maxScriptRows = 500

// group is the rows that one script call deals with, as positions in the caller's list.
type group struct {
	bucket int
	rows   []int
}

// groups splits n rows by bucket and into script-sized pieces.
func (t *Table) groups(n int, id func(int) rowkey.ID) []group {
	var groups []group
	var open [clusterBuckets]int // one more than the index of each bucket's last group
	for i := range n {
		b := t.bucketOf(id(i))
		if open[b] == 0 || len(groups[open[b]-1].rows) == maxScriptRows {
			groups = append(groups, group{bucket: b})
			open[b] = len(groups)
		}
		last := &groups[open[b]-1]
		last.rows = append(last.rows, i)
	}
	return groups
}
