package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/zeebo/xxh3"
)

// ErrReplica says that a server which should be a primary is not.
var ErrReplica = errors.New("the Redis server is a replica")

// Identify checks that every server is a primary, and returns a name for their history of data.
// The name is made of the primaries' replication IDs, which change with every restart and failover,
// that is, whenever a deleted key may have come back.
func (c *Client) Identify(ctx context.Context) (string, error) {
	var mu sync.Mutex
	var ids []string
	err := c.Within(ctx, c.Writes.budget, func(ctx context.Context) error {
		return EachPrimary(ctx, c.Redis, func(ctx context.Context, node redis.UniversalClient) error {
			info := redis.NewInfoCmd(ctx, "info", "replication")
			if err := node.Process(ctx, info); err != nil {
				return err
			}
			if info.Item("Replication", "role") != "master" {
				return ErrReplica
			}
			mu.Lock()
			defer mu.Unlock()
			ids = append(ids, info.Item("Replication", "master_replid"))
			return nil
		})
	})
	if err != nil {
		if cluster, ok := c.Redis.(*redis.ClusterClient); ok {
			cluster.ReloadState(ctx)
		}
		return "", err
	}
	slices.Sort(ids)
	return fmt.Sprintf("%016x", xxh3.HashString(strings.Join(ids, ","))), nil
}

// EachPrimary calls visit, perhaps concurrently, for each server that holds a part of the data.
func EachPrimary(ctx context.Context, client redis.UniversalClient, visit func(context.Context, redis.UniversalClient) error) error {
	node := func(ctx context.Context, node *redis.Client) error { return visit(ctx, node) }
	switch client := client.(type) {
	case *redis.ClusterClient:
		return client.ForEachMaster(ctx, node)
	case *redis.Ring:
		return client.ForEachShard(ctx, node)
	default:
		return visit(ctx, client)
	}
}

// Misconfigured reports whether an error from Redis is one that waiting will not cure.
func Misconfigured(err error) bool {
	if err == nil {
		return false
	}
	// A command that is denied inside a script has an ordinary error, in words that depend on the version.
	deniedInScript := strings.Contains(err.Error(), "ACL failure in script") || strings.Contains(err.Error(), "The user executing the script")
	return deniedInScript || redis.IsAuthError(err) || redis.IsPermissionError(err) || errors.Is(err, redis.ErrClosed)
}
