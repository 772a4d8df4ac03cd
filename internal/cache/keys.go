package cache

import (
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
	"github.com/cacheplugin/cacheplugin/internal/transport"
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
	client   *Client
	identity string
	buckets  []bucket
	tables   sync.Map // name to *Table
}

type bucket struct {
	base string
	// group has the key of the namespace's generation.
	group transport.Group
}

// namespace returns the keys of the database with the given identity.
func (c *Client) namespace(identity string) *Namespace {
	buckets := 1
	if c.Transport.Sharded {
		buckets = clusterBuckets
	}
	n := &Namespace{client: c, identity: identity, buckets: make([]bucket, buckets)}
	for i := range n.buckets {
		base := fmt.Sprintf("%s:{%s.%d}:", c.Prefix, identity, i)
		n.buckets[i] = bucket{base, transport.Group{Key: base + "|all"}}
	}
	return n
}

// BucketOf returns the number of the bucket that has a row's slot, in any table.
func (n *Namespace) BucketOf(id rowid.ID) int {
	if len(n.buckets) == 1 {
		return 0
	}
	return int(xxh3.HashString(string(id)) % uint64(len(n.buckets)))
}

func (n *Namespace) inEveryBucket(s *transport.Script, args ...any) []transport.Call {
	calls := make([]transport.Call, len(n.buckets))
	for i, b := range n.buckets {
		calls[i] = s.Call(b.base, args...)
	}
	return calls
}

// Identity returns the name that sets this database's keys apart.
func (n *Namespace) Identity() string { return n.identity }

// Key returns a key of the namespace for data outside the slot protocol, such as a checkpoint. All
// such keys share a hash slot.
func (n *Namespace) Key(name string) string { return n.buckets[0].base + "|" + name }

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
	key string
	// subgroup has the key of the table's generations.
	subgroup transport.Subgroup
}

// Table returns the keys of the table with the given canonical name.
func (n *Namespace) Table(name string) *Table {
	if known, ok := n.tables.Load(name); ok {
		return known.(*Table)
	}
	t := &Table{space: n, name: name, shards: make([]shard, len(n.buckets))}
	for i := range t.shards {
		key := n.buckets[i].base + url.QueryEscape(name)
		t.shards[i] = shard{key, transport.Subgroup{Group: &n.buckets[i].group, Key: key + "|gen"}}
	}
	known, _ := n.tables.LoadOrStore(name, t)
	return known.(*Table)
}

// SlotKey returns the Redis key of a row.
func (t *Table) SlotKey(id rowid.ID) string { return t.shards[t.space.BucketOf(id)].slot(id) }

func (s *shard) slot(id rowid.ID) string { return s.key + ":" + string(id) }

// Shards returns, by bucket, the key that routes a script about the table.
func (t *Table) Shards() []string {
	keys := make([]string, len(t.shards))
	for i, s := range t.shards {
		keys[i] = s.key
	}
	return keys
}

// group is the rows that one script call deals with, as positions in the caller's list.
type group struct {
	bucket int
	rows   []int
}

// groups splits n rows by bucket and into script-sized pieces.
func (t *Table) groups(n int, id func(int) rowid.ID) []group {
	var groups []group
	var open [clusterBuckets]int // one more than the index of each bucket's last group
	for i := range n {
		b := t.space.BucketOf(id(i))
		if open[b] == 0 || len(groups[open[b]-1].rows) == transport.MaxScriptRows {
			groups = append(groups, group{bucket: b})
			open[b] = len(groups)
		}
		last := &groups[open[b]-1]
		last.rows = append(last.rows, i)
	}
	return groups
}
