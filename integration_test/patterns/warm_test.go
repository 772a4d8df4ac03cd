package patterns

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func warm(t testing.TB, in *harness.Instance, warmup cacheplugin.Warmup, cached, failed int) {
	t.Helper()
	progress, err := in.Cache.Warm(ctx, warmup)
	must(t, err)
	equal(t, "progress", progress, cacheplugin.WarmProgress{Cached: cached, Failed: failed})
}

// series is a table of the numbers n from 0 to 99,999.
const series = `(WITH d AS (SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)
	SELECT a.n + 10*b.n + 100*c.n + 1000*e.n + 10000*f.n AS n FROM d a, d b, d c, d e, d f) series`

func TestWarmByKeysAndByQuery(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	in, other := instance(env, cacheplugin.Policy{}), instance(env, cacheplugin.Policy{})
	pool, err := in.DB.DB()
	must(t, err)
	pool.SetMaxOpenConns(1)
	warm(t, in, cacheplugin.Warmup{Table: "posts", Keys: []any{1, "1", 1}}, 1, 0)
	warm(t, in, cacheplugin.Warmup{Table: "posts", Query: "SELECT p.id FROM posts p, posts q WHERE p.slug = ?", Args: []any{"two"}}, 1, 0)
	warm(t, in, cacheplugin.Warmup{Table: "posts", Keys: []any{}}, 0, 0)
	other.WantHit(func(db *gorm.DB) { post(t, db, 1); post(t, db, 2) })
	equal(t, "a hit on the row left out", other.Observe(func(db *gorm.DB) { post(t, db, 3) })[0].Hit(), false)

	for want, warmup := range map[string]cacheplugin.Warmup{
		"not both":             {Table: "posts", Keys: []any{1}, Query: "SELECT 1"},
		"must be a SELECT":     {Table: "posts", Query: "DELETE FROM posts"},
		"just the primary key": {Table: "posts", Query: "SELECT * FROM posts"},
		"no Query":             {Table: "posts", Args: []any{1}},
		"has 1 columns":        {Table: "posts", Keys: []any{[]any{1, 2}}},
		"BatchSize":            {Table: "posts", BatchSize: -1},
		"no such table":        {Table: "typo"},
	} {
		_, err := in.Cache.Warm(ctx, warmup)
		wantError(t, err, want)
	}
}

func TestWarmManyPagesOfCompositeTextKeys(t *testing.T) {
	t.Parallel()
	const rows = 21_000
	env := harness.New(t)
	env.Exec("CREATE TABLE tags (name VARCHAR(30), n INT, PRIMARY KEY (name, n))",
		fmt.Sprintf("INSERT INTO tags SELECT CONCAT(ELT(1 + n %% 3, 'a', 'B', 'c'), ' it''s: ', n %% 7), n - 5000 FROM %s WHERE n < %d", series, rows))
	in := instance(env, cacheplugin.Policy{})
	for _, query := range []string{"", "SELECT name, n FROM tags"} {
		must(t, in.Cache.InvalidateTable(ctx, "tags"))
		last := 0
		warm(t, in, cacheplugin.Warmup{Table: "tags", Query: query, Progress: func(p cacheplugin.WarmProgress) {
			if p.Cached <= last || p.Cached > last+500 {
				t.Errorf("progress went from %d to %d", last, p.Cached)
			}
			last = p.Cached
		}}, rows, 0)
		for n := 0; n < rows; n += 499 {
			in.WantHit(func(db *gorm.DB) {
				must(t, db.Table("tags").Take(&map[string]any{}, "name = ? AND n = ?", fmt.Sprintf("%c it's: %d", "aBc"[n%3], n%7), n-5000).Error)
			})
		}
	}
}

func TestWarmCountsFailures(t *testing.T) {
	t.Parallel()
	env := blog(harness.NewOn(t, nil, harness.PrivateRedis(t)))
	in := instance(env, cacheplugin.Policy{})
	writer := in.Begin()
	defer writer.Rollback()
	must(t, writer.Model(&Post{ID: 2}).Update("views", 9).Error)
	awaitMark(t, in, 2)
	warm(t, in, cacheplugin.Warmup{Table: "posts", Keys: []any{1, 2, 3, "1abc"}}, 2, 2)
	must(t, writer.Commit().Error)
	in.WantHit(func(db *gorm.DB) { post(t, db, 1); post(t, db, 3) })
	equal(t, "the row that was being written", post(t, in.DB, 2).Views, 9)

	must(t, in.Cache.InvalidateTable(ctx, "posts"))
	warm(t, instance(env, cacheplugin.Policy{MaxRowBytes: 1}), cacheplugin.Warmup{Table: "posts"}, 0, 3)

	must(t, env.Redis.Kill())
	if progress, err := in.Cache.Warm(ctx, cacheplugin.Warmup{Table: "posts"}); err == nil || progress.Failed != 3 {
		t.Fatalf("without Redis: %+v, %v", progress, err)
	}
}

func TestWarmLiftsAStandingMark(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"writing", "idle"} {
		t.Run("the writer is "+state, func(t *testing.T) {
			t.Parallel()
			env := blog(harness.New(t))
			in, writer := instance(env, cacheplugin.Policy{}), instance(env, cacheplugin.Policy{})
			var done atomic.Bool
			var views int64
			var writing sync.WaitGroup
			stop := func() { done.Store(true); writing.Wait() }
			defer stop()
			writing.Go(func() {
				for ; !done.Load(); time.Sleep(2 * time.Millisecond) {
					views++
					if err := writer.Exec("UPDATE posts SET views = ? WHERE id = 1", views).Error; err != nil {
						t.Error(err)
						return
					}
				}
			})
			eventually(t, "a standing mark", func() bool {
				time.Sleep(200 * time.Millisecond) // More lookups would make the table worth caching.
				return reason(t, in, 1) == "write_heavy"
			})
			if state == "idle" {
				stop()
			}
			warm(t, in, cacheplugin.Warmup{Table: "posts", Keys: []any{2, 3}}, 2, 0)
			in.WantHit(func(db *gorm.DB) { post(t, db, 2); post(t, db, 3) })
			must(t, writer.Exec("UPDATE posts SET views = 7 WHERE id = 2").Error)
			equal(t, "a warmed row after a write", post(t, in.DB, 2).Views, 7)
			stop()
			equal(t, "the row that was being written", cachedPost(t, in, 1).Views, views)
		})
	}
}

func TestWarmIsRateLimitedAndSafeBesideWriters(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	env.Exec("INSERT INTO posts (id, slug) SELECT n, n FROM " + series + " WHERE n BETWEEN 4 AND 200")
	in, writer := instance(env, cacheplugin.Policy{}), instance(env, cacheplugin.Policy{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := range 600 {
			if err := writer.Exec("UPDATE posts SET views = views + 1 WHERE id = ?", 1+i*7%200).Error; err != nil {
				t.Error(err)
			}
		}
	})
	began := time.Now()
	progress, err := in.Cache.Warm(ctx, cacheplugin.Warmup{Table: "posts", BatchSize: 20, RowsPerSecond: 180})
	took := time.Since(began)
	writing.Wait()
	if err != nil || progress.Cached+progress.Failed != 200 || progress.Cached == 0 || took < 990*time.Millisecond {
		t.Fatalf("%+v, %v after %v", progress, err, took)
	}
	for id := range int64(200) {
		equal(t, "views", post(t, in.DB, id+1).Views, 3)
	}

	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err = in.Cache.Warm(cancelled, cacheplugin.Warmup{Table: "posts", RowsPerSecond: 1, Progress: func(cacheplugin.WarmProgress) { cancel() }})
	equal(t, "cancelled", errors.Is(err, context.Canceled), true)
}

func TestWarmRightAfterAFlush(t *testing.T) {
	t.Parallel()
	env := blog(harness.NewOn(t, nil, harness.PrivateRedis(t)))
	in := instance(env, cacheplugin.Policy{})
	must(t, env.Client(env.Redis.Addr()).FlushAll(t.Context()).Err())
	warm(t, in, cacheplugin.Warmup{Table: "posts", Keys: []any{2, 3}}, 2, 0)
	in.WantHit(func(db *gorm.DB) { post(t, db, 2); post(t, db, 3) })
}
