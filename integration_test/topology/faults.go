package topology

import (
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// await fails the test if the deployment does not reach a state, however busy the machine.
func (d *Deployment) await(state string, reached func() bool) {
	d.t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.t.Fatalf("Redis never reached this state: %s", state)
		}
	}
}

func (d *Deployment) do(node *testserver.Redis, command ...any) {
	d.t.Helper()
	harness.Must(d.t, d.Admin(node).Do(context.Background(), command...).Err())
}

func (d *Deployment) replication(node *testserver.Redis, field string) string {
	return d.Admin(node).InfoMap(context.Background(), "replication").Item("Replication", field)
}

// Primaries returns the nodes that call themselves so.
func (d *Deployment) Primaries() []*testserver.Redis {
	return slices.DeleteFunc(slices.Clone(d.Nodes), func(node *testserver.Redis) bool { return d.replication(node, "role") != "master" })
}

// ReplicaOf waits until a primary has a replica that is in step, and returns it.
func (d *Deployment) ReplicaOf(primary *testserver.Redis) *testserver.Redis {
	d.t.Helper()
	var i int
	d.await("a replica is in step", func() bool {
		i = slices.IndexFunc(d.Nodes, func(node *testserver.Redis) bool {
			return strings.HasSuffix(primary.Addr(), ":"+d.replication(node, "master_port")) && d.replication(node, "master_link_status") == "up"
		})
		return i >= 0
	})
	return d.Nodes[i]
}

// Detach keeps a replica from hearing any more of its primary's writes, so that a failover loses them.
func (d *Deployment) Detach(replica *testserver.Redis) {
	d.t.Helper()
	d.do(replica, "CONFIG", "SET", "masterauth", "wrong")
	d.do(replica, "CLIENT", "KILL", "TYPE", "master")
}

// FailOver kills a primary, and returns once its replica has taken over.
func (d *Deployment) FailOver(primary, replica *testserver.Redis) {
	d.t.Helper()
	harness.Must(d.t, primary.Kill())
	d.await("the replica is promoted", func() bool { return d.replication(replica, "role") == "master" })
	d.do(replica, "CONFIG", "SET", "masterauth", "")
}

// SlotOf returns the hash slot of a key in a cluster, and the primary that has it.
func (d *Deployment) SlotOf(key string) (int, *testserver.Redis) {
	d.t.Helper()
	ctx := context.Background()
	slot, err := d.Admin(d.Nodes[0]).ClusterKeySlot(ctx, key).Result()
	harness.Must(d.t, err)
	var i int
	d.await("a primary has the slot", func() bool {
		i = slices.IndexFunc(d.Nodes, func(node *testserver.Redis) bool { return d.Admin(node).Exists(ctx, key).Err() == nil })
		return i >= 0
	})
	return int(slot), d.Nodes[i]
}

// MoveSlot moves the hash slot of a key to another primary, as redis-cli does, but a few keys at a
// time and with a pause after each step, so that clients meet every stage.
func (d *Deployment) MoveSlot(key string, pause time.Duration) {
	d.t.Helper()
	ctx, primaries := context.Background(), d.Primaries()
	slot, from := d.SlotOf(key)
	to := primaries[(slices.Index(primaries, from)+1)%len(primaries)]
	id := func(node *testserver.Redis) string { return d.Admin(node).ClusterMyID(ctx).Val() }
	host, port, _ := net.SplitHostPort(to.Addr())
	d.do(to, "CLUSTER", "SETSLOT", slot, "IMPORTING", id(from))
	d.do(from, "CLUSTER", "SETSLOT", slot, "MIGRATING", id(to))
	for {
		time.Sleep(pause)
		keys, err := d.Admin(from).ClusterGetKeysInSlot(ctx, slot, 3).Result()
		if harness.Must(d.t, err); len(keys) == 0 {
			break
		}
		migrate := []any{"MIGRATE", host, port, "", 0, 10_000, "KEYS"}
		for _, key := range keys {
			migrate = append(migrate, key)
		}
		err = d.Admin(from).Do(ctx, migrate...).Err()
		if redis.HasErrorPrefix(err, "Target instance replied with error: BUSYKEY") {
			d.t.Fatalf("a key was made on both nodes, which stops redis-cli's resharding: one of %q", keys)
		}
		harness.Must(d.t, err)
	}
	for _, node := range append([]*testserver.Redis{to, from}, primaries...) {
		d.do(node, "CLUSTER", "SETSLOT", slot, "NODE", id(to))
	}
}
