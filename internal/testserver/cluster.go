package testserver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

const (
	clusterShards = 3
	clusterSlots  = 16384
)

// RedisCluster is a Redis Cluster of three primaries, each with one replica.
type RedisCluster struct{ topology }

// StartRedisCluster returns a cluster that is ready to serve and to fail
// over. Its nodes are always Private. The caller must Close it.
func StartRedisCluster(ctx context.Context, opts RedisOptions) (*RedisCluster, error) {
	c := new(RedisCluster)
	if err := c.build(ctx, "cluster", opts, c.wire); err != nil {
		return nil, err
	}
	return c, nil
}

// Addrs returns the address of every node, in the order of Nodes.
func (c *RedisCluster) Addrs() []string { return addrs(c.all) }

// Nodes returns the three first primaries, in slot order, and then their
// replicas: node i+3 starts as the replica of node i.
func (c *RedisCluster) Nodes() []*Redis { return slices.Clone(c.all) }

func (c *RedisCluster) wire(ctx context.Context) error {
	nodes, err := c.add(ctx, 2*clusterShards, c.opts,
		"cluster-enabled yes",
		fmt.Sprint("cluster-node-timeout ", failureTimeout.Milliseconds()),
		// With so short a timeout, a replica would soon think itself too old to promote.
		"cluster-replica-validity-factor 0",
		// A replica is not advertised until something, if only a ping, has reached it.
		"repl-ping-replica-period 1")
	if err != nil {
		return err
	}
	for i, node := range nodes {
		// Distinct epochs spare the nodes from settling collisions by gossip.
		if err := node.do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1); err != nil {
			return err
		}
		for _, earlier := range nodes[:i] {
			if err := node.do(ctx, "CLUSTER", "MEET", loopback, earlier.proc.port.number); err != nil {
				return err
			}
		}
	}
	for i := range clusterShards {
		if err := c.wireShard(ctx, i); err != nil {
			return err
		}
	}
	if err := awaitReplication(ctx, nodes[clusterShards:]); err != nil {
		return err
	}
	if err := awaitEach(ctx, nodes, knowsEveryShard); err != nil {
		return err
	}
	return awaitReply(ctx, nodes, "cluster_state:ok", "CLUSTER", "INFO")
}

func (c *RedisCluster) wireShard(ctx context.Context, i int) error {
	primary := c.all[i].Client()
	defer primary.Close()
	first, next := i*clusterSlots/clusterShards, (i+1)*clusterSlots/clusterShards
	if err := primary.ClusterAddSlotsRange(ctx, first, next-1).Err(); err != nil {
		return err
	}
	id, err := primary.ClusterMyID(ctx).Result()
	if err != nil {
		return err
	}
	// This is refused until the replica has heard of the primary.
	return awaitReply(ctx, []*Redis{c.all[clusterShards+i]}, "OK", "CLUSTER", "REPLICATE", id)
}

func knowsEveryShard(ctx context.Context, node *redis.Client) error {
	shards, err := node.ClusterSlots(ctx).Result() //nolint:staticcheck // its successor needs Redis 7
	if err != nil {
		return err
	}
	if len(shards) < clusterShards || slices.ContainsFunc(shards, func(s redis.ClusterSlot) bool { return len(s.Nodes) < 2 }) {
		return errors.New("a primary or a replica is missing from CLUSTER SLOTS")
	}
	return nil
}
