package topology

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// TestFailoverLosesInvalidations promotes a replica that still has rows which were since written.
func TestFailoverLosesInvalidations(t *testing.T) {
	t.Parallel()
	for _, kind := range []Kind{Sentinel, Cluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			d := Start(t, kind, testserver.RedisOptions{})
			l := startLoad(t, d, 4) // the other items are written once, so nothing repairs them
			primary := d.Primaries()[0]
			replica := d.ReplicaOf(primary)
			d.do(primary, "WAIT", 1, 2000)
			d.Detach(replica)
			for _, id := range firstIDs(loadItems) {
				l.write(l.instances[0].DB, id)
			}
			l.Lose(func() { d.FailOver(primary, replica) })
			time.Sleep(cache.Lease)
			l.awaitHits()
		})
	}
}

// TestDaemonOutlivesFailover makes outside writes whose invalidations a failover loses, and more afterwards.
func TestDaemonOutlivesFailover(t *testing.T) {
	t.Parallel()
	program := BuildDaemon(t)
	for _, kind := range []Kind{Sentinel, Cluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			d := Start(t, kind, testserver.RedisOptions{})
			f := &fleet{T: t, d: d, env: newEnv(t, d, loadItems)}
			d.StartDaemon(t, program, f.env.DSN(nil).FormatDSN())
			reader, ids := instance(f.env, d.Client(), cacheplugin.Config{}), firstIDs(loadItems)
			f.awaitVersion(reader, 0, ids...)
			primary := d.Primaries()[0]
			replica := d.ReplicaOf(primary)
			d.Detach(replica)
			f.setVersion(f.env.Plain, 1, ids...)
			d.FailOver(primary, replica)
			f.awaitVersion(reader, 1, ids...)
			time.Sleep(cache.Lease) // so that the entries outlive the second delete
			reader.Warm(wantItems(t, loadItems, 1, ids))
			f.setVersion(f.env.Plain, 2, ids...)
			f.awaitVersion(reader, 2, ids...)
		})
	}
}

// TestPlannedSentinelFailover leaves the old primary running, and calling itself one for a while.
func TestPlannedSentinelFailover(t *testing.T) {
	t.Parallel()
	d := Start(t, Sentinel, testserver.RedisOptions{})
	l := startLoad(t, d, loadItems)
	l.Lose(d.switchOver)
	time.Sleep(3 * cache.Lease)
	l.awaitHits()
}

// TestResharding allows no stale read at all, since moving a slot loses no data.
func TestResharding(t *testing.T) {
	t.Parallel()
	d := Start(t, Cluster, testserver.RedisOptions{})
	l := startLoad(t, d, loadItems/2)
	var keys []string
	for _, primary := range d.Primaries() {
		keys = append(keys, d.Admin(primary).Keys(context.Background(), "*:items:[1-8]").Val()...)
	}
	if len(keys) == 0 {
		t.Fatal("no item is cached")
	}
	for _, key := range keys {
		d.MoveSlot(key, 100*time.Millisecond)
	}
	l.awaitHits()
	// A slot that takes longer than a lease to move outlasts the patience of writers.
	d.MoveSlot(keys[0], cache.Lease)
	l.awaitHits()
}

// TestRingShardComesBack has the ring go without a shard, and then take it back with old rows.
func TestRingShardComesBack(t *testing.T) {
	t.Parallel()
	d := Start(t, Ring, testserver.RedisOptions{})
	l := startLoad(t, d, 4)
	d.do(d.Nodes[0], "SAVE")
	l.Lose(func() { harness.Must(t, d.Nodes[0].Kill()) })
	time.Sleep(cache.Lease)
	l.awaitHits()
	for _, id := range firstIDs(loadItems) {
		l.write(l.instances[0].DB, id)
	}
	l.Lose(func() {
		harness.Must(t, d.Nodes[0].Restart(context.Background()))
		d.await("the ring uses the shard again", func() bool {
			return d.Admin(d.Nodes[0]).InfoMap(context.Background(), "commandstats").Item("Commandstats", "cmdstat_mget") != ""
		})
	})
	time.Sleep(2 * cache.Lease)
	l.awaitHits()
}

// switchOver has a sentinel promote the replica, and returns once all of them have heard.
func (d *Deployment) switchOver() {
	ctx, replica := context.Background(), d.ReplicaOf(d.Nodes[0])
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: d.Addrs[0]})
	defer sentinel.Close()
	d.await("a failover has begun", func() bool { return sentinel.Failover(ctx, d.masterName).Err() == nil })
	// Until then, clients that follow different sentinels are on different primaries.
	for _, addr := range d.Addrs {
		other := redis.NewSentinelClient(&redis.Options{Addr: addr})
		defer other.Close()
		d.await("a sentinel names the new primary", func() bool {
			return strings.Join(other.GetMasterAddrByName(ctx, d.masterName).Val(), ":") == replica.Addr()
		})
	}
}
