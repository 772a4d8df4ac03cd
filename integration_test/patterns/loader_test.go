package patterns

import (
	"context"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestFallbackInsideALoaderIsNotCached(t *testing.T) {
	t.Parallel()
	a, _, _ := fleet(blog(harness.New(t)), cacheplugin.ValueOptions{})
	doubled := func(ctx context.Context) (int64, error) {
		inner, err := a.Get(ctx, "inner", failing)
		return 2 * inner, err
	}
	value, err := a.Get(cacheplugin.WithFallback(ctx, int64(7)), "k", doubled)
	equal(t, "the caller's fallback", []any{value, err}, []any{int64(7), nil})
	value, outcome := get(t, a, "k", func(ctx context.Context) (int64, error) { return doubled(cacheplugin.WithFallback(ctx, int64(4))) })
	equal(t, "a value made of the loader's fallback", []any{value, outcome.Source}, []any{int64(8), cacheplugin.Fallback})
	equal(t, "the real value", hit(t, a, "k", new(counter).load) < 7, true)
}

func TestValueOfALastKnownRowIsNotCached(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	link := harness.Proxy(t, env.MySQL.Addr())
	in := env.Instance(harness.Setup{DSN: func(c *mysql.Config) { c.Addr = link.Addr() }, Cache: cacheplugin.Config{DisableLocal: true,
		Tables: map[string]cacheplugin.Policy{"posts": {TTL: time.Second, KeepLastKnown: time.Hour}}}})
	values, err := cacheplugin.NewValues[int64](in.Cache, "views", cacheplugin.ValueOptions{})
	must(t, err)
	views := func(ctx context.Context) (int64, error) {
		var p Post
		err := in.WithContext(ctx).Take(&p, 1).Error
		return p.Views, err
	}
	cachedPost(t, in, 1)
	link.Cut()
	env.Exec("UPDATE posts SET views = 5")
	eventually(t, "the row expired", func() bool {
		return in.Observe(func(db *gorm.DB) { db.Take(&Post{}, 1) })[0].Source == cacheplugin.LastKnown
	})
	value, outcome := get(t, values, "k", views)
	equal(t, "during the outage", []any{value, outcome.Source}, []any{int64(0), cacheplugin.LastKnown})
	link.Restore()
	eventually(t, "the row was read", func() bool { return post(t, in.DB, 1).Views == 5 })
	equal(t, "afterwards", hit(t, values, "k", views), 5)
}

func TestCloseWhileALoaderMeetsANewPool(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	db, cache := env.Open(harness.Setup{}), cacheplugin.New(cacheplugin.Config{Redis: env.Client(env.Redis.Addr()), RedisTimeout: 500 * time.Millisecond})
	must(t, db.Use(cache))
	values, err := cacheplugin.NewValues[int64](cache, "numbers", cacheplugin.ValueOptions{Policy: cacheplugin.Policy{TTL: time.Second, FillWait: time.Hour}})
	must(t, err)
	type callerKey struct{}
	refreshing := make(chan struct{}, 1)
	load := func(ctx context.Context) (int64, error) {
		if ctx.Value(callerKey{}) != nil {
			return 1, nil
		}
		refreshing <- struct{}{}
		<-ctx.Done()
		other := db.WithContext(ctx)
		other.Statement.ConnPool = env.Plain.ConnPool // as dbresolver does
		return 0, other.Take(&Post{}, 1).Error
	}
	eventually(t, "a refresh", func() bool {
		_, err := values.Get(context.WithValue(ctx, callerKey{}, true), "k", load)
		must(t, err)
		return len(refreshing) > 0
	})
	closed := make(chan error, 1)
	go func() { closed <- cache.Close() }()
	eventually(t, "Close returned", func() bool { return len(closed) > 0 })
	must(t, <-closed)
}
