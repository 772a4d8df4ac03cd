package patterns

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/binlog"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

type numbers = *cacheplugin.Values[int64]

// fleet returns the same values on two instances, and the first of those.
func fleet(env *harness.Env, options cacheplugin.ValueOptions) (a, b numbers, in *harness.Instance) {
	for range 2 {
		in = instance(env, cacheplugin.Policy{})
		values, err := cacheplugin.NewValues[int64](in.Cache, "numbers", options)
		must(env.T, err)
		a, b = values, a
	}
	return a, b, in
}

// counter is a loader that returns how often it has been called.
type counter struct{ atomic.Int64 }

func (c *counter) load(context.Context) (int64, error) { return c.Add(1), nil }

type loader = func(context.Context) (int64, error)

func get(t testing.TB, values numbers, key string, load loader, on ...cacheplugin.Dependency) (value int64, outcome cacheplugin.Outcome) {
	t.Helper()
	value, err := values.Get(cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { outcome = o }), key, load, on...)
	must(t, err)
	return value, outcome
}

// hit returns a value once it is a hit.
func hit(t testing.TB, values numbers, key string, load loader, on ...cacheplugin.Dependency) (value int64) {
	t.Helper()
	eventually(t, "a hit", func() bool {
		var outcome cacheplugin.Outcome
		value, outcome = get(t, values, key, load, on...)
		return outcome.Hit()
	})
	return value
}

var errLoader = errors.New("the loader failed")

func failing(context.Context) (int64, error) { return 0, errLoader }

func TestValuesAreSharedAndInvalidatedByKey(t *testing.T) {
	t.Parallel()
	a, b, in := fleet(harness.New(t), cacheplugin.ValueOptions{})
	var c counter
	long := strings.Repeat("k", 300)
	keys := []string{"", "a b", "a+b", "{x}|gen", "|version", long, long + "2"}
	for i, key := range keys {
		equal(t, "on one instance", hit(t, a, key, c.load), int64(i+1))
		equal(t, "on the other", hit(t, b, key, failing), int64(i+1))
	}
	eventually(t, "a local hit", func() bool { _, o := get(t, b, long, failing); return o.Source == cacheplugin.Local })
	must(t, a.Invalidate(ctx, long))
	equal(t, "after Invalidate", hit(t, b, long, c.load), int64(len(keys)+1))
	equal(t, "another key", hit(t, b, "", failing), 1)

	texts, err := cacheplugin.NewValues[string](in.Cache, "numbers", cacheplugin.ValueOptions{})
	must(t, err)
	text, err := texts.Get(ctx, "", func(context.Context) (string, error) { return "text", nil })
	must(t, err)
	equal(t, "another type of the same name", text, "text")
}

func TestValuesExpire(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	env := harness.New(t)
	fixed, _, _ := fleet(env, cacheplugin.ValueOptions{Policy: cacheplugin.Policy{TTL: ttl}})
	sliding, _, _ := fleet(env, cacheplugin.ValueOptions{Policy: cacheplugin.Policy{TTL: ttl}, Sliding: true})
	var f, s counter
	hit(t, fixed, "fixed", f.load)
	hit(t, sliding, "sliding", s.load)
	for end := time.Now().Add(3 * ttl / 2); time.Now().Before(end); time.Sleep(time.Millisecond) {
		get(t, sliding, "sliding", s.load)
	}
	equal(t, "loads of a sliding value in use", s.Load(), 1)
	equal(t, "after its TTL", hit(t, fixed, "fixed", f.load), 2)
	time.Sleep(3 * ttl / 2)
	equal(t, "a sliding value left alone", hit(t, sliding, "sliding", s.load), 2)
}

func TestExpiredValueIsServedWhileOneRefreshRuns(t *testing.T) {
	t.Parallel()
	a, b, _ := fleet(harness.New(t), cacheplugin.ValueOptions{Policy: cacheplugin.Policy{TTL: time.Second, StaleWhileRefresh: time.Hour, FillWait: patience}})
	var c counter
	hit(t, a, "k", c.load)
	time.Sleep(time.Second)
	release := make(chan struct{})
	slow := func(ctx context.Context) (int64, error) {
		n, err := c.load(ctx)
		select {
		case <-release:
		case <-ctx.Done():
		}
		return n, err
	}
	for i := 0; i < 50 || c.Load() == 1; i++ {
		equal(t, "the old value", hit(t, []numbers{a, b}[i%2], "k", slow), 1)
		time.Sleep(time.Millisecond)
	}
	equal(t, "loads", c.Load(), 2)
	close(release)
	eventually(t, "the new value", func() bool { return hit(t, b, "k", slow) >= 2 })
}

func TestAbsentValues(t *testing.T) {
	t.Parallel()
	a, b, _ := fleet(harness.New(t), cacheplugin.ValueOptions{Policy: cacheplugin.Policy{AbsentTTL: 2 * time.Second}})
	for _, values := range []numbers{a, a, b} {
		var outcome cacheplugin.Outcome
		eventually(t, "a hit", func() bool {
			_, err := values.Get(cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { outcome = o }), "k",
				func(context.Context) (int64, error) { return 0, fmt.Errorf("wrapped: %w", gorm.ErrRecordNotFound) })
			equal(t, "the error", err, cacheplugin.ErrAbsent)
			return outcome.Hit()
		})
	}
	time.Sleep(2500 * time.Millisecond)
	equal(t, "after AbsentTTL", hit(t, b, "k", new(counter).load), 1)
}

func TestOneLoadAcrossInstances(t *testing.T) {
	t.Parallel()
	a, b, _ := fleet(blog(harness.New(t)), cacheplugin.ValueOptions{Policy: cacheplugin.Policy{FillWait: patience}})
	var c counter
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			value, err := []numbers{a, b}[i%2].Get(ctx, "k", func(ctx context.Context) (int64, error) {
				time.Sleep(200 * time.Millisecond)
				return c.load(ctx)
			})
			if value != 1 || err != nil {
				t.Errorf("got %d, %v", value, err)
			}
		})
	}
	callers.Wait()
}

func TestLoaderThatFailsPanicsOrNests(t *testing.T) {
	t.Parallel()
	a, b, _ := fleet(blog(harness.New(t)), cacheplugin.ValueOptions{Policy: cacheplugin.Policy{FillWait: time.Hour, MaxLoads: 1}})
	_, err := a.Get(ctx, "k", failing)
	equal(t, "the error", err, errLoader)
	var outcome cacheplugin.Outcome
	safe := cacheplugin.WithObserver(cacheplugin.WithFallback(ctx, int64(7)), func(o cacheplugin.Outcome) { outcome = o })
	value, err := a.Get(safe, "k", failing)
	equal(t, "the fallback", []any{value, err, outcome.Source}, []any{int64(7), nil, cacheplugin.Fallback})
	for want, on := range map[string]cacheplugin.Dependency{"no such table": cacheplugin.OnTable("typo"), "has 1 columns": cacheplugin.OnRow("posts")} {
		_, err = a.Get(safe, "k", failing, on)
		wantError(t, err, want)
	}
	func() {
		defer func() { equal(t, "the panic", recover(), "oops") }()
		_, _ = a.Get(ctx, "k", func(context.Context) (int64, error) { panic("oops") })
	}()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	value, err = b.Get(limited, "k", func(ctx context.Context) (int64, error) { return b.Get(ctx, "inner", new(counter).load) })
	must(t, err)
	equal(t, "a value made of another", value, 1)
}

func TestLoadThatRacesAChangeIsNotServed(t *testing.T) {
	t.Parallel()
	a, b, in := fleet(blog(harness.New(t)), cacheplugin.ValueOptions{})
	write := func() error { return in.Exec("UPDATE posts SET views = views + 1 WHERE id = 1").Error }
	for key, c := range map[string]struct {
		change func() error
		on     []cacheplugin.Dependency
	}{
		"key":   {func() error { return a.Invalidate(ctx, "key") }, nil},
		"row":   {write, []cacheplugin.Dependency{cacheplugin.OnRow("posts", 1)}},
		"table": {write, []cacheplugin.Dependency{cacheplugin.OnTable("posts")}},
	} {
		get(t, b, key, func(context.Context) (int64, error) { return -1, c.change() }, c.on...)
		var fresh counter
		if hit(t, b, key, fresh.load, c.on...) < 0 || hit(t, a, key, fresh.load, c.on...) < 0 {
			t.Fatalf("%s: the value from before the change was served", key)
		}
	}
}

func TestValuesFollowRowsAndTables(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	_, b, in := fleet(env, cacheplugin.ValueOptions{})
	sum := func(where string) loader {
		return func(context.Context) (n int64, err error) {
			return n, env.Plain.Raw("SELECT COALESCE(SUM(views), -1) FROM posts WHERE " + where).Scan(&n).Error
		}
	}
	read := func() [3]int64 {
		return [3]int64{hit(t, b, "one", sum("id = 1"), cacheplugin.OnRow("posts", 1)),
			hit(t, b, "four", sum("id = 4"), cacheplugin.OnRow("posts", 4)), hit(t, b, "all", sum("TRUE"), cacheplugin.OnTable("posts"))}
	}
	equal(t, "at first", read(), [3]int64{0, -1, 0})
	must(t, in.Model(&Post{ID: 2}).Update("views", 2).Error)
	get(t, b, "one", failing, cacheplugin.OnRow("posts", 1)) // another row's write leaves it cached
	equal(t, "after a write to another row", read(), [3]int64{0, -1, 2})
	must(t, in.Model(&Post{ID: 1}).Update("views", 1).Error)
	must(t, in.Create(&Post{Slug: "four", Views: 4}).Error)
	equal(t, "after an update and an insert", read(), [3]int64{1, 4, 7})
	must(t, in.Exec("TRUNCATE posts").Error)
	equal(t, "after TRUNCATE", read(), [3]int64{-1, -1, -1})

	subscriber, err := binlog.New(binlog.Config{DSN: env.MySQL.DSN(env.Database), Redis: env.Client(env.Redis.Addr()), DeleteDelay: -1})
	must(t, err)
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- subscriber.Run(running) }()
	defer func() { stop(); must(t, <-ended) }()
	eventually(t, "the subscriber", func() bool { s := subscriber.Status(); return s.Ready && s.Leader })
	env.Exec("INSERT INTO posts (id, slug, views) VALUES (1, 'one', 5)")
	eventually(t, "an outside insert", func() bool { return read() == [3]int64{5, -1, 5} })
	env.Exec("UPDATE posts SET views = 6")
	eventually(t, "an outside update", func() bool { return read() == [3]int64{6, -1, 6} })
}

func TestValueIsNotCachedWhileItsRowIsBeingWritten(t *testing.T) {
	t.Parallel()
	a, _, in := fleet(blog(harness.New(t)), cacheplugin.ValueOptions{})
	var c counter
	row := cacheplugin.OnRow("posts", 1)
	hit(t, a, "k", c.load, row)
	writer := in.Begin()
	defer writer.Rollback()
	must(t, writer.Exec("UPDATE posts SET views = 1 WHERE id = 1").Error)
	awaitMark(t, in, 1)
	for range 3 {
		_, outcome := get(t, a, "k", c.load, row)
		equal(t, "the outcome", []any{outcome.Hit(), outcome.Reason.String()}, []any{false, "row_busy"})
	}
	loads := c.Load()
	must(t, writer.Commit().Error)
	equal(t, "loaded after the commit", hit(t, a, "k", c.load, row) > loads, true)
}

func TestValueOfARowThatCannotBeCachedFollowsItsTable(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	a, _, in := fleet(env, cacheplugin.ValueOptions{})
	var c counter
	row := cacheplugin.OnRow("posts", "2abc") // Only the database knows that this is post 2.
	for _, id := range []int64{2, 3} {
		before := hit(t, a, "k", c.load, row)
		must(t, in.Model(&Post{ID: id}).Update("views", 1).Error)
		after, _ := get(t, a, "k", c.load, row)
		equal(t, fmt.Sprint("loaded after a write to post ", id), after > before, true)
	}
}
