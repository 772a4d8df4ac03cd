package topology

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

func TestClusterSpreadsWork(t *testing.T) {
	t.Parallel()
	const items, reads = 10_000, 300
	d := Start(t, Cluster, testserver.RedisOptions{})
	env, config := newEnv(t, d, items), cacheplugin.Config{DisableLocal: true, DeleteDelay: -1}
	env.Exec("CREATE TABLE others LIKE items", "INSERT INTO others SELECT * FROM items LIMIT 100")
	writer := instance(env, strictClient(t, d), config)
	harness.Eventually(patience, func() bool {
		progress, _ := writer.Cache.Warm(t.Context(), cacheplugin.Warmup{Table: "items"})
		return progress.Cached == items
	})

	t.Run("no key or node is needed by every read", func(t *testing.T) {
		visits := map[string]int{}
		hook := &spy{see: func(command redis.Cmder) {
			if command.Name() == "mget" {
				for _, key := range command.Args()[1:] {
					visits[fmt.Sprint(key)]++
				}
			}
		}}
		client := strictClient(t, d)
		client.AddHook(hook)
		reader := instance(env, client, config)
		for _, id := range firstIDs(reads) {
			reader.Warm(wantItems(t, 1, 0, id))
		}
		hook.Lock()
		defer hook.Unlock()
		byNode, all := map[*testserver.Redis]int{}, 0
		for key, n := range visits {
			if n > reads/10 {
				t.Errorf("%d of %d reads needed %s", n, reads, key)
			}
			_, node := d.SlotOf(key)
			byNode[node] += n
			all += n
		}
		for _, node := range d.Primaries() {
			if byNode[node] <= all/20 {
				t.Errorf("%s had only %d of %d keys read", node.Addr(), byNode[node], all)
			}
		}
	})

	t.Run("retiring a big table leaves other reads alone", func(t *testing.T) {
		stored := func() (keys int64) {
			for _, node := range d.Primaries() {
				keys += d.Admin(node).DBSize(context.Background()).Val()
			}
			return keys
		}
		others := wantItems(t, 100, 0, firstIDs(100))
		reader := instance(env, strictClient(t, d), config)
		reader.Warm(func(db *gorm.DB) { others(db.Table("others")) })
		done := make(chan error, 1)
		go func() { done <- writer.Exec("UPDATE items SET version = 1").Error }()
		for len(done) == 0 {
			reader.Warm(func(db *gorm.DB) { others(db.Table("others")) })
			time.Sleep(10 * time.Millisecond)
		}
		harness.Must(t, <-done)
		reader.WantHit(func(db *gorm.DB) { others(db.Table("others")) })
		// The entries are left to expire: deleting them would keep Redis from other work.
		if retired, left := writer.Cache.Stats()["items"].Retirements, stored(); retired == 0 || left < items {
			t.Errorf("%d retirements left %d keys, want at least one, and %d keys", retired, left, items)
		}
		reader.Warm(wantItems(t, reads, 1, firstIDs(reads)))
	})
}
