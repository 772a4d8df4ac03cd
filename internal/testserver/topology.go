package testserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// failureTimeout is how long a node must be silent before a failover begins.
const failureTimeout = time.Second

// A topology is a set of Private Redis processes that start and end together.
type topology struct {
	prog program
	opts RedisOptions
	all  []*Redis
}

// build finds the program and calls wire, closing what it started if it fails.
func (t *topology) build(ctx context.Context, kind string, opts RedisOptions, wire func(context.Context) error) error {
	flavors, err := redisFamily.candidates(opts.Flavor)
	if err != nil {
		return err
	}
	if t.prog, err = findProgram(ctx, flavors); err != nil {
		return err
	}
	t.opts = opts
	t.opts.Private = true
	logf("starting %s as a %s", t.prog.name, kind)
	if err := wire(ctx); err != nil {
		return errors.Join(fmt.Errorf("testserver: %s: %w", kind, err), t.Close())
	}
	return nil
}

// add starts n more processes.
func (t *topology) add(ctx context.Context, n int, opts RedisOptions, config ...string) ([]*Redis, error) {
	for range n {
		r, err := startRedisServer(ctx, t.prog, opts, config...)
		if err != nil {
			return nil, err
		}
		t.all = append(t.all, r)
	}
	return slices.Clone(t.all[len(t.all)-n:]), nil
}

// Close ends every process and deletes its data.
func (t *topology) Close() error { return closeAll(t.all) }

// awaitReply repeats a command on each node until its reply, printed, holds want.
func awaitReply(ctx context.Context, nodes []*Redis, want string, command ...any) error {
	return awaitEach(ctx, nodes, func(ctx context.Context, c *redis.Client) error {
		reply, err := c.Do(ctx, command...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), want) {
			return fmt.Errorf("no %q in the reply to %v", want, command)
		}
		return err
	})
}

func awaitReplication(ctx context.Context, replicas []*Redis) error {
	return awaitReply(ctx, replicas, "master_link_status:up", "INFO", "replication")
}

func awaitEach(ctx context.Context, nodes []*Redis, try func(context.Context, *redis.Client) error) error {
	for _, node := range nodes {
		c := node.Client()
		err := poll(ctx, func(ctx context.Context) error { return try(ctx, c) })
		c.Close()
		if err != nil {
			return fmt.Errorf("%s: %w", node.addr, err)
		}
	}
	return nil
}

func addrs(nodes []*Redis) []string {
	list := make([]string, len(nodes))
	for i, node := range nodes {
		list[i] = node.addr
	}
	return list
}
