package patterns

import (
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var rounds = flag.Int("rounds", 3, "how often TestKilledConsumers kills its consumers")

// With these set, the test binary is a consumer.
const (
	consumerDSN   = "PATTERNS_CONSUMER_DSN"
	consumerRedis = "PATTERNS_CONSUMER_REDIS"
)

// runConsumer applies the queue of posts until it is killed, or its parent is.
func runConsumer(dsn, redisURL string) error {
	db, err := gorm.Open(mysql.Open(dsn))
	if err != nil {
		return err
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return err
	}
	cache := cacheplugin.New(cacheplugin.Config{Redis: redis.NewClient(options), Defaults: behind})
	if err := db.Use(cache); err != nil {
		return err
	}
	if _, err = cache.WriteBehind(ctx, "posts", cacheplugin.WriteBehindOptions{BatchSize: 50, Interval: time.Millisecond, AcceptLoss: true}); err == nil {
		_, err = io.ReadFull(os.Stdin, make([]byte, 1))
	}
	return err
}

func TestKilledConsumers(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	// The batch is too large to fill, so that only the other processes consume.
	queue := open(t, instance(env, behind), "posts", cacheplugin.WriteBehindOptions{BatchSize: 10_000, Interval: time.Hour, AcceptLoss: true})
	var acknowledged [3]atomic.Int64
	var done atomic.Bool
	var producers sync.WaitGroup
	stop := func() { done.Store(true); producers.Wait() }
	defer stop()
	for i := range acknowledged {
		producers.Go(func() {
			for ; !done.Load(); time.Sleep(2 * time.Millisecond) {
				delta := 1 + rand.Int64N(1000)
				if err := queue.Add(ctx, "views", delta, i+1); err != nil {
					t.Error(err)
					return
				}
				acknowledged[i].Add(delta)
			}
		})
	}
	for range *rounds {
		before := post(t, env.Plain, 1).Views
		var consumers []*exec.Cmd
		for range 2 {
			consumer := exec.CommandContext(t.Context(), os.Args[0])
			consumer.Env = append(os.Environ(), consumerDSN+"="+env.MySQL.DSN(env.Database), consumerRedis+"="+env.Redis.URL())
			consumer.Stderr = os.Stderr
			_, err := consumer.StdinPipe()
			must(t, err)
			must(t, consumer.Start())
			consumers = append(consumers, consumer)
		}
		eventually(t, "a consumer at work", func() bool { return post(t, env.Plain, 1).Views > before })
		for _, consumer := range consumers {
			time.Sleep(rand.N(50 * time.Millisecond))
			must(t, consumer.Process.Kill())
			wantError(t, consumer.Wait(), "killed")
		}
	}
	stop()
	must(t, queue.Flush(ctx))
	for i := range acknowledged {
		equal(t, "views", post(t, env.Plain, int64(i+1)).Views, acknowledged[i].Load())
	}
}
