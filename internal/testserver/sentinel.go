package testserver

import (
	"context"
	"fmt"
	"slices"
)

const masterName = "cacheplugin"

// RedisSentinel is a primary and a replica, watched by three sentinels.
type RedisSentinel struct {
	topology
	nodes, sentinels []*Redis
}

// StartRedisSentinel returns a deployment that is ready to serve and to fail
// over. Its processes are always Private, and Args go to the two data nodes
// only. The caller must Close it.
func StartRedisSentinel(ctx context.Context, opts RedisOptions) (*RedisSentinel, error) {
	s := new(RedisSentinel)
	if err := s.build(ctx, "Sentinel deployment", opts, s.wire); err != nil {
		return nil, err
	}
	return s, nil
}

// MasterName returns the name by which the sentinels know the primary.
func (s *RedisSentinel) MasterName() string { return masterName }

// Addrs returns the addresses of the sentinels.
func (s *RedisSentinel) Addrs() []string { return addrs(s.sentinels) }

// Nodes returns the first primary and then its replica.
func (s *RedisSentinel) Nodes() []*Redis { return slices.Clone(s.nodes) }

func (s *RedisSentinel) wire(ctx context.Context) error {
	primary, err := s.add(ctx, 1, s.opts)
	if err != nil {
		return err
	}
	primaryAt := loopback + " " + primary[0].proc.port.String()
	replica, err := s.add(ctx, 1, s.opts, "replicaof "+primaryAt)
	if err != nil {
		return err
	}
	s.nodes = slices.Concat(primary, replica)
	// A sentinel that misses the replica at first looks again only ten seconds later.
	if err := awaitReplication(ctx, replica); err != nil {
		return err
	}

	opts := s.opts
	opts.Args = []string{"--sentinel"}
	s.sentinels, err = s.add(ctx, 3, opts,
		fmt.Sprintf("sentinel monitor %s %s 2", masterName, primaryAt),
		fmt.Sprintf("sentinel down-after-milliseconds %s %d", masterName, failureTimeout.Milliseconds()),
		// A split vote is retried after twice this.
		fmt.Sprintf("sentinel failover-timeout %s %d", masterName, 3*failureTimeout.Milliseconds()))
	if err != nil {
		return err
	}
	return awaitReply(ctx, s.sentinels, "slaves=1,sentinels=3", "INFO", "sentinel")
}
