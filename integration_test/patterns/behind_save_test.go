package patterns

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestSavingALookedUpRowNeverCountsIncrementsTwice(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	// The saver has no queue open.
	saver, queue := instance(env, behind), open(t, instance(env, behind), "posts", manual)
	inner, err := mysql.NewConnector(env.DSN(nil))
	must(t, err)
	connector, err := saver.Cache.Connector(ctx, inner)
	must(t, err)
	pool := sql.OpenDB(connector)
	defer pool.Close()
	var views int64
	for name, save := range map[string]func(Post) error{
		"Save":           func(p Post) error { return saver.Save(&p).Error },
		"Save of a list": func(p Post) error { return saver.Save([]Post{post(t, saver.DB, 2), p}).Error },
		"Updates":        func(p Post) error { return saver.Updates(&p).Error },
		"a transaction":  func(p Post) error { return saver.Transaction(func(tx *gorm.DB) error { return tx.Save(&p).Error }) },
		"a connection":   func(p Post) error { return saver.Connection(func(tx *gorm.DB) error { return tx.Save(&p).Error }) },
		"REPLACE": func(p Post) error {
			return saver.Exec("REPLACE INTO posts (id, slug, views) VALUES (?, ?, ?)", p.ID, p.Slug, p.Views).Error
		},
		"database/sql": func(p Post) error {
			_, err := pool.Exec("UPDATE posts SET slug = ?, VIEWS = ? WHERE id = ?", p.Slug, p.Views, p.ID)
			return err
		},
	} {
		must(t, queue.Add(ctx, "views", 5, 1))
		views += 5
		p := cachedPost(t, saver, 1)
		err := save(p)
		must(t, queue.Flush(ctx))
		equal(t, "views after "+name, post(t, env.Plain, 1).Views, views)
		wantError(t, err, `column "views" of "posts"`)
		equal(t, "ErrIncrementsQueued", errors.Is(err, cacheplugin.ErrIncrementsQueued), true)

		must(t, save(p)) // the increments that it has are applied now
		equal(t, "views after another "+name, cachedPost(t, saver, 1).Views, views)
	}
}

func TestWritesThatCannotRepeatAnIncrementAreNotRefused(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	in := instance(env, behind)
	queue := open(t, in, "posts", manual)
	must(t, queue.Add(ctx, "views", 5, 1))
	must(t, queue.Add(ctx, "stock", 9, 1)) // the Set replaces it
	must(t, queue.Set(ctx, "stock", 2, 1))
	p, other := cachedPost(t, in, 1), cachedPost(t, in, 2)
	p.Slug, other.Views = "first", 7
	must(t, in.Omit("views").Save(&p).Error)
	must(t, in.Omit("views").Save([]Post{p}).Error)
	must(t, in.Save(&other).Error)
	must(t, in.Model(&Post{ID: 1}).Update("views", gorm.Expr("views + ?", 100)).Error)
	must(t, queue.Flush(ctx))
	equal(t, "post 1", post(t, env.Plain, 1), Post{ID: 1, Slug: "first", Views: 105, Stock: 2})
	equal(t, "post 2", post(t, env.Plain, 2), other)
}
