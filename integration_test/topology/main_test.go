package topology

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type Item struct {
	ID      int
	SKU     string `gorm:"size:20;uniqueIndex"`
	Version int64
}

// newEnv returns a database whose items are numbered from 1, all at version 0.
func newEnv(t *testing.T, d *Deployment, items int) *harness.Env {
	env := harness.NewOn(t, nil, d.Nodes[0])
	harness.Must(t, env.Plain.AutoMigrate(&Item{}))
	rows := make([]Item, items)
	for i := range rows {
		rows[i] = Item{ID: i + 1, SKU: fmt.Sprint("sku", i+1)}
	}
	harness.Must(t, env.Plain.CreateInBatches(rows, 5000).Error)
	return env
}

func instance(env *harness.Env, client redis.UniversalClient, config cacheplugin.Config) *harness.Instance {
	config.Redis = client
	return env.Instance(harness.Setup{Cache: config})
}

func firstIDs(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i + 1
	}
	return ids
}

// wantItems returns a lookup that must find so many items, all at one version.
func wantItems(t *testing.T, count int, version int64, conditions ...any) func(*gorm.DB) {
	return func(db *gorm.DB) {
		t.Helper()
		var items []Item
		harness.Must(t, db.Order("id").Find(&items, conditions...).Error)
		if len(items) != count {
			t.Fatalf("got %d items, want %d", len(items), count)
		}
		for _, item := range items {
			if item.Version != version {
				t.Fatalf("got %+v, want version %d", item, version)
			}
		}
	}
}

// spy is a client hook that sees every command once it has its reply.
type spy struct {
	sync.Mutex
	see func(redis.Cmder)
}

func (s *spy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		err := next(ctx, command)
		command.SetErr(err)
		s.report(command)
		return err
	}
}

func (s *spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		defer s.report(commands...)
		return next(ctx, commands)
	}
}

func (s *spy) report(commands ...redis.Cmder) {
	s.Lock()
	defer s.Unlock()
	for _, command := range commands {
		s.see(command)
	}
}

// strictClient returns a client that fails the test if Redis refuses one of the cache's commands.
// The cache itself would hide that, by going to the database.
func strictClient(t *testing.T, d *Deployment) redis.UniversalClient {
	refusals := map[string]int{}
	hook := &spy{see: func(command redis.Cmder) {
		err, replied := errors.AsType[redis.Error](command.Err())
		expected := errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "NOSCRIPT") || redis.HasErrorPrefix(err, "BUSYGROUP")
		if replied && !expected && command.Name() != "client" { // go-redis tries CLIENT's options on connecting
			refusals[command.Name()+": "+err.Error()]++
		}
	}}
	t.Cleanup(func() {
		hook.Lock()
		defer hook.Unlock()
		if len(refusals) > 0 {
			t.Errorf("Redis refused commands: %v", refusals)
		}
	})
	client := d.Client()
	client.AddHook(hook)
	return client
}
