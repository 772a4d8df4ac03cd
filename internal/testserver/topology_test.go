package testserver

import (
	"crypto/tls"
	"testing"

	"github.com/redis/go-redis/v9"
)

// eachTopology runs test on the default flavor, or with -flavors on all of
// them, with and without TLS.
func eachTopology(t *testing.T, test func(*testing.T, RedisOptions, *tls.Config)) {
	t.Parallel()
	eachFlavor(t, redisFamily, func(t *testing.T, flavor string) {
		test(t, RedisOptions{Flavor: flavor}, nil)
		if *allFlavors {
			certs, err := NewCertificates(t.TempDir())
			must(t, err)
			t.Run("TLS", func(t *testing.T) { test(t, RedisOptions{Flavor: flavor, TLS: &certs}, certs.ClientConfig()) })
		}
	})
}

func wantFailover(t *testing.T, c redis.UniversalClient, primary, replica *Redis) {
	t.Helper()
	ctx := t.Context()
	const key = "b" // in a cluster's first shard
	must(t, c.Set(ctx, key, "v", 0).Err())
	must(t, awaitReply(ctx, []*Redis{replica}, "keys=1", "INFO", "keyspace"))
	must(t, c.Close())
	must(t, primary.Kill())
	must(t, awaitReply(ctx, []*Redis{replica}, "role:master", "INFO", "replication"))
}

func TestClusterFailsOver(t *testing.T) {
	eachTopology(t, func(t *testing.T, opts RedisOptions, tlsConfig *tls.Config) {
		cluster, err := StartRedisCluster(t.Context(), opts)
		must(t, err)
		closeAfter(t, cluster)
		c := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), TLSConfig: tlsConfig})
		wantFailover(t, c, cluster.Nodes()[0], cluster.Nodes()[3])
	})
}

func TestSentinelFailsOver(t *testing.T) {
	eachTopology(t, func(t *testing.T, opts RedisOptions, tlsConfig *tls.Config) {
		s, err := StartRedisSentinel(t.Context(), opts)
		must(t, err)
		closeAfter(t, s)
		c := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName(), SentinelAddrs: s.Addrs(), TLSConfig: tlsConfig})
		wantFailover(t, c, s.Nodes()[0], s.Nodes()[1])
	})
}
