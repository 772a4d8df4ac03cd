package store

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

var errShortReply = errors.New("the reply from Redis has the wrong length")

// slotRead is one caller's keys, and where their replies are in the batch's MGETs.
type slotRead struct {
	table  *Table
	places []place
}

var slotReads = sync.Pool{New: func() any { return new(slotRead) }}

type place struct {
	key   string
	shard *shard
	mget  *mget
	// The positions of the slot and of its table's generations. The namespace's is always first.
	slot, generation int32
}

// mget is one bucket's part of a batch.
type mget struct {
	bucket  *bucket
	args    []any
	tables  []tableAt
	command *redis.StringSliceCmd
	// firstTable backs tables in the usual batch.
	firstTable [1]tableAt
}

type tableAt struct {
	shard      *shard
	generation int32
}

// mergeReads returns one MGET a bucket for all the requests' slots, with each generation once.
func mergeReads(requests []request) []redis.Cmder {
	mgets := make([]*mget, 0, 4)
	keys := 0
	for _, r := range requests {
		if r.read != nil {
			keys += len(r.read.places)
		}
	}
	for _, r := range requests {
		if r.read == nil {
			continue
		}
		for i := range r.read.places {
			p := &r.read.places[i]
			for _, m := range mgets {
				if m.bucket == p.shard.bucket {
					p.mget = m
					break
				}
			}
			if p.mget == nil {
				args := make([]any, 0, 3+max(1, keys/len(r.read.table.shards)))
				p.mget = &mget{bucket: p.shard.bucket, args: append(args, "mget", p.shard.all)}
				p.mget.tables = p.mget.firstTable[:0]
				mgets = append(mgets, p.mget)
			}
			p.generation = p.mget.generationOf(p.shard)
			p.slot = p.mget.add(p.key)
		}
	}
	commands := make([]redis.Cmder, len(mgets))
	for i, m := range mgets {
		m.command = redis.NewStringSliceCmd(context.Background(), m.args...)
		commands[i] = m.command
	}
	return commands
}

// add appends a key and returns the position of its reply.
func (m *mget) add(key any) int32 {
	m.args = append(m.args, key)
	return int32(len(m.args) - 2)
}

func (m *mget) generationOf(s *shard) int32 {
	for _, t := range m.tables {
		if t.shard == s {
			return t.generation
		}
	}
	position := m.add(s.generation)
	m.tables = append(m.tables, tableAt{s, position})
	return position
}

// Read sets entries[i] to the content of the slot of ids[i], in one round trip and with no script.
func (t *Table) Read(ctx context.Context, stamp Stamp, ids []rowkey.ID, entries []Entry) error {
	return t.readEntries(ctx, "", stamp, ids, entries)
}

// ReadLastKnown is Read for the copies that Put keeps past an entry's expiry. They go, like the
// entry, when the row is invalidated.
func (t *Table) ReadLastKnown(ctx context.Context, stamp Stamp, ids []rowkey.ID, entries []Entry) error {
	return t.readEntries(ctx, "|last", stamp, ids, entries)
}

func (t *Table) readEntries(ctx context.Context, suffix string, stamp Stamp, ids []rowkey.ID, entries []Entry) error {
	return t.get(ctx, suffix, ids, func(i int, value, all, generations string) {
		entries[i] = Entry{}
		if current(value, stamp, all, generations) {
			entries[i] = decode(ids[i], value)
		}
	})
}

func (t *Table) get(ctx context.Context, suffix string, ids []rowkey.ID, found func(i int, value, all, generations string)) error {
	read := slotReads.Get().(*slotRead)
	read.table, read.places = t, append(read.places[:0], make([]place, len(ids))...)
	size := 0
	for i, id := range ids {
		read.places[i].shard = &t.shards[t.bucketOf(id)]
		size += len(read.places[i].shard.key) + len(":") + len(id) + len(suffix)
	}
	var keys strings.Builder // one allocation for all
	keys.Grow(size)
	for i, id := range ids {
		p, start := &read.places[i], keys.Len()
		keys.WriteString(p.shard.key)
		keys.WriteByte(':')
		keys.WriteString(string(id))
		keys.WriteString(suffix)
		p.key = keys.String()[start:]
	}
	err := t.space.store.reads.do(ctx, request{read: read, allowance: allowance(len(ids), t.entrySize.Load())})
	if err != nil {
		return err
	}
	largest := 0
	for i, p := range read.places {
		values, err := p.mget.command.Result()
		if err != nil {
			return err
		}
		if len(values) != len(p.mget.args)-1 {
			return errShortReply
		}
		largest = max(largest, len(values[p.slot]))
		found(i, values[p.slot], values[0], values[p.generation])
	}
	t.noteSize(largest)
	clear(read.places)
	slotReads.Put(read) // only now: after an error, a batch may still be using it
	return nil
}

// noteSize keeps entrySize within a factor of two, without writing to it on every read.
func (t *Table) noteSize(size int) {
	if known := t.entrySize.Load(); int64(size) > 2*known || size > atData && int64(size) < known/2 {
		t.entrySize.Store(int64(size))
	}
}
