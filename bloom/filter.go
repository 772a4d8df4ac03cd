package bloom

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	_ "embed"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/transport"
)

//go:embed lua/build.lua
var buildSource string

var buildScript = cache.NewFilterScript(buildSource)

// filter is one table's Bloom filter in Redis, under one epoch.
type filter struct {
	transport *transport.Client
	space     *cache.Namespace
	// shards are the table's keys, by bucket.
	shards []string
	epoch  uint64
}

// errBuildVoid says that a filter was retired, evicted or taken over while it was being built.
var errBuildVoid = errors.New("the table was invalidated during the build")

const (
	// maxfilterBits keeps a bucket's filter, with its header, within Redis's largest string.
	maxfilterBits = 1 << 31
	// mergeBytes is how much of a filter one script merges, so that none blocks Redis for long.
	mergeBytes = 128 << 10
)

// filterStatus describes the worst bucket of a table's Bloom filter.
type filterStatus struct {
	// Usable is false if any part is missing or was built under another epoch or generation.
	Usable bool
	// Age is the time since the filter was last known to have outside inserts too.
	Age time.Duration
	// Load is the share of the capacity that is used.
	Load float64
}

// status describes the table's filter, and keeps a usable one for life more.
func (f *filter) status(ctx context.Context, life time.Duration) (filterStatus, error) {
	replies, err := f.buildStep(ctx, "status", life, func(int) []any { return nil })
	if errors.Is(err, errBuildVoid) {
		return filterStatus{}, nil
	}
	status := filterStatus{Usable: err == nil}
	for _, r := range replies {
		status.Age = max(status.Age, r.Duration())
		status.Load = max(status.Load, float64(r.Number())/float64(r.Number()))
	}
	return status, err
}

func (f *filter) buildStep(ctx context.Context, step string, life time.Duration, args func(bucket int) []any) ([]transport.Reply, error) {
	calls := make([]transport.Call, len(f.shards))
	for b, key := range f.shards {
		calls[b] = append(buildScript.Call(key, step, cache.EpochBytes(f.epoch), life.Milliseconds()), args(b)...)
	}
	replies, err := buildScript.Run(ctx, f.transport.Bulk, calls, transport.Allowance(len(calls), mergeBytes))
	for i := range replies {
		if replies[i].Number() == 0 {
			return nil, errBuildVoid
		}
	}
	return replies, err
}

// claim reports whether this instance is the one to build the table's filter for the next
// while. The claim only saves work: of two builds, the earlier is void.
func (f *filter) claim(ctx context.Context, builder string, while time.Duration) (bool, error) {
	key := f.shards[0] + "|builder"
	owner := redis.NewStringCmd(ctx, "get", key)
	claim := redis.NewCmd(ctx, "set", key, builder, "nx", "px", while.Milliseconds())
	if err := f.transport.Bulk.Send(ctx, 0, claim, owner); err != nil {
		return false, err
	}
	if owner.Val() != builder {
		return false, nil
	}
	return true, f.transport.Bulk.Command(ctx, redis.NewCmd(ctx, "pexpire", key, while.Milliseconds()))
}

// filterBits is a Bloom filter under construction. Scanned keys collect here, while writers add
// theirs to the copy in Redis.
type filterBits struct {
	*filter
	token   string
	hashes  uint64
	buckets [][]byte
	counts  []int
}

// begin starts a filter for capacity keys, which has life to be finished. Every key that is
// marked now, or announced from now on, is in it.
func (f *filter) begin(ctx context.Context, capacity int, falsePositives float64, life time.Duration) (*filterBits, error) {
	capacity = capacity/len(f.shards) + 1
	bitsPerKey := -math.Log2(falsePositives) / math.Ln2
	size := int(min(float64(capacity)*bitsPerKey, maxfilterBits))/8 + 1
	const tokenLength = 8
	b := &filterBits{filter: f, token: rand.Text()[:tokenLength], hashes: uint64(max(1, math.Round(bitsPerKey*math.Ln2))),
		buckets: make([][]byte, len(f.shards)), counts: make([]int, len(f.shards))}
	for i := range b.buckets {
		b.buckets[i] = make([]byte, size)
	}
	_, err := f.buildStep(ctx, "begin", life, func(int) []any { return []any{b.token, 8 * size, b.hashes, capacity} })
	return b, err
}

// add puts a key in the filter, at the positions that the cache's filter.lua computes. The hash is SHA-1
// because that is the one Redis scripts have.
func (b *filterBits) add(id rowkey.ID) {
	bucket := b.space.BucketOf(id)
	bits, digest := b.buckets[bucket], sha1.Sum([]byte(id))
	first, step := uint64(binary.BigEndian.Uint32(digest[:])), uint64(binary.BigEndian.Uint32(digest[4:]))
	added := false
	for i := range b.hashes {
		position := (first + i*step + i*i) % uint64(8*len(bits))
		mask := byte(0x80 >> (position % 8))
		added = added || bits[position/8]&mask == 0
		bits[position/8] |= mask
	}
	if added {
		b.counts[bucket]++
	}
}

// publish merges the scanned keys into Redis and puts the new filter, kept for life, in the old one's place.
func (b *filterBits) publish(ctx context.Context, life time.Duration) error {
	size := len(b.buckets[0])
	for offset := 0; offset < size; offset += mergeBytes {
		piece := func(i int) []any { return []any{b.token, offset, b.buckets[i][offset:min(offset+mergeBytes, size)]} }
		if _, err := b.buildStep(ctx, "merge", life, piece); err != nil {
			return err
		}
	}
	_, err := b.buildStep(ctx, "publish", life, func(i int) []any { return []any{b.token, b.counts[i]} })
	return err
}
