package store

import (
	"context"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

var (
	buildScript    = newScript("filter", "build")
	followedScript = newScript("followed")
)

// ErrBuildVoid says that a filter was retired, evicted or taken over while it was being built.
var ErrBuildVoid = errors.New("the table was invalidated during the build")

const (
	// maxFilterBits keeps a bucket's filter, with its header, within Redis's largest string.
	maxFilterBits = 1 << 31
	// mergeBytes is how much of a filter one script merges, so that none blocks Redis for long.
	mergeBytes = 128 << 10
)

// FilterStatus describes the worst bucket of a table's Bloom filter.
type FilterStatus struct {
	// Usable is false if any part is missing or was built under another epoch or generation.
	Usable bool
	// Age is the time since the filter was last known to have outside inserts too.
	Age time.Duration
	// Load is the share of the capacity that is used.
	Load float64
}

// FilterStatus describes the table's filter, and keeps a usable one for life more.
func (t *Table) FilterStatus(ctx context.Context, epoch uint64, life time.Duration) (FilterStatus, error) {
	replies, err := t.buildStep(ctx, "status", epoch, life, func(int) []any { return nil })
	if errors.Is(err, ErrBuildVoid) {
		return FilterStatus{}, nil
	}
	status := FilterStatus{Usable: err == nil}
	for _, r := range replies {
		status.Age = max(status.Age, r.duration())
		status.Load = max(status.Load, float64(r.number())/float64(r.number()))
	}
	return status, err
}

func (t *Table) buildStep(ctx context.Context, step string, epoch uint64, life time.Duration, args func(bucket int) []any) ([]reply, error) {
	calls := make([]call, len(t.shards))
	for b, s := range t.shards {
		calls[b] = append(buildScript.call(s.key, step, epochBytes(epoch), life.Milliseconds()), args(b)...)
	}
	replies, err := buildScript.run(ctx, &t.space.store.bulk, calls, allowance(len(calls), mergeBytes))
	for i := range replies {
		if replies[i].number() == 0 {
			return nil, ErrBuildVoid
		}
	}
	return replies, err
}

// ClaimFilter reports whether this instance is the one to build the table's filter for the next
// while. The claim only saves work: of two builds, the earlier is void.
func (t *Table) ClaimFilter(ctx context.Context, while time.Duration) (bool, error) {
	s, key := t.space.store, t.shards[0].key+"|builder"
	owner := redis.NewStringCmd(ctx, "get", key)
	claim := redis.NewCmd(ctx, "set", key, s.inbox.id, "nx", "px", while.Milliseconds())
	if err := s.writes.do(ctx, request{commands: []redis.Cmder{claim, owner}}); err != nil {
		return false, err
	}
	if owner.Val() != s.inbox.id {
		return false, nil
	}
	return true, s.writes.command(ctx, redis.NewCmd(ctx, "pexpire", key, while.Milliseconds()))
}

// FilterBits is a Bloom filter under construction. Scanned keys collect here, while writers add
// theirs to the copy in Redis.
type FilterBits struct {
	table   *Table
	epoch   uint64
	token   string
	hashes  uint64
	buckets [][]byte
	counts  []int
}

// BeginFilter starts a filter for capacity keys, which has life to be finished. Every key that is
// invalidated from now on is in it.
func (t *Table) BeginFilter(ctx context.Context, epoch uint64, capacity int, falsePositives float64, life time.Duration) (*FilterBits, error) {
	capacity = capacity/len(t.shards) + 1
	bitsPerKey := -math.Log2(falsePositives) / math.Ln2
	size := int(min(float64(capacity)*bitsPerKey, maxFilterBits))/8 + 1
	f := &FilterBits{table: t, epoch: epoch, token: newID()[:tokenLength], hashes: uint64(max(1, math.Round(bitsPerKey*math.Ln2))),
		buckets: make([][]byte, len(t.shards)), counts: make([]int, len(t.shards))}
	for b := range f.buckets {
		f.buckets[b] = make([]byte, size)
	}
	_, err := t.buildStep(ctx, "begin", epoch, life, func(int) []any { return []any{f.token, 8 * size, f.hashes, capacity} })
	return f, err
}

// Add puts a key in the filter, at the positions that lua/filter.lua computes. The hash is SHA-1
// because that is the one Redis scripts have.
func (f *FilterBits) Add(id rowkey.ID) {
	b := f.table.bucketOf(id)
	bits, digest := f.buckets[b], sha1.Sum([]byte(id))
	first, step := uint64(binary.BigEndian.Uint32(digest[:])), uint64(binary.BigEndian.Uint32(digest[4:]))
	added := false
	for i := range f.hashes {
		position := (first + i*step + i*i) % uint64(8*len(bits))
		mask := byte(0x80 >> (position % 8))
		added = added || bits[position/8]&mask == 0
		bits[position/8] |= mask
	}
	if added {
		f.counts[b]++
	}
}

// Publish merges the scanned keys into Redis and puts the new filter, kept for life, in the old one's place.
func (f *FilterBits) Publish(ctx context.Context, life time.Duration) error {
	size := len(f.buckets[0])
	for offset := 0; offset < size; offset += mergeBytes {
		piece := func(b int) []any { return []any{f.token, offset, f.buckets[b][offset:min(offset+mergeBytes, size)]} }
		if _, err := f.table.buildStep(ctx, "merge", f.epoch, life, piece); err != nil {
			return err
		}
	}
	_, err := f.table.buildStep(ctx, "publish", f.epoch, life, func(b int) []any { return []any{f.token, f.counts[b]} })
	return err
}

// MarkFollowed records that every change older than lag has been invalidated, with no gap since
// everything was last retired. It keeps Bloom filters usable past their table's TTL.
func (n *Namespace) MarkFollowed(ctx context.Context, lag time.Duration) error {
	calls := n.inEveryBucket(followedScript, lag.Milliseconds(), (24 * time.Hour).Milliseconds())
	_, err := followedScript.run(ctx, &n.store.writes, calls, 0)
	return err
}
