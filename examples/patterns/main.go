// Command patterns shows warm-up, write-through, read-through and write-behind. It starts a MySQL and
// a Redis of its own, and fails if what it shows is untrue.
//
//	go run ./examples/patterns
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// Product is an ordinary GORM model.
type Product struct {
	ID    uint
	Price int
	// Views is written only by the queue, so that Save cannot store queued increments a second time.
	Views int `gorm:"<-:false;not null;default:0"`
}

type demo struct {
	out   io.Writer
	db    *gorm.DB
	cache *cacheplugin.Cache
	// outcome is that of the last read.
	outcome cacheplugin.Outcome
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	mysqlServer, err := testserver.StartMySQL(ctx, testserver.MySQLOptions{})
	if err != nil {
		return err
	}
	defer mysqlServer.Close()
	// Write-behind needs a Redis that does not forget.
	redisServer, err := testserver.StartRedis(ctx, testserver.RedisOptions{Args: []string{"--appendonly", "yes"}})
	if err != nil {
		return err
	}
	defer redisServer.Close()
	rdb := redisServer.Client()
	defer rdb.Close()
	database, err := mysqlServer.NewDatabase(ctx)
	if err != nil {
		return err
	}
	db, err := gorm.Open(mysql.Open(mysqlServer.DSN(database)))
	if err != nil {
		return err
	}
	if err := errors.Join(db.AutoMigrate(&Product{}), db.Create([]Product{{ID: 1, Price: 30}, {ID: 2, Price: 40}}).Error); err != nil {
		return err
	}

	d := &demo{out: out, db: db, cache: cacheplugin.New(cacheplugin.Config{
		Redis:        rdb,
		RedisTimeout: 500 * time.Millisecond, // optional: a busy laptop should not turn a hit into a miss
		Tables:       map[string]cacheplugin.Policy{"products": {WriteThrough: true, WriteBehind: true}},
	})}
	if err := db.Use(d.cache); err != nil {
		return err
	}
	defer d.cache.Close()
	ctx = cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { d.outcome = o })
	for _, step := range []func(context.Context) error{d.warmUp, d.writeThrough, d.readThrough, d.writeBehind} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) warmUp(ctx context.Context) error {
	if _, err := d.cache.Warm(ctx, cacheplugin.Warmup{Table: "products"}); err != nil {
		return err
	}
	return d.lookUp(ctx, "warm-up: the first read", Product{1, 30, 0}, true)
}

func (d *demo) writeThrough(ctx context.Context) error {
	if err := d.db.Model(&Product{ID: 1}).Update("price", gorm.Expr("price - 5")).Error; err != nil {
		return err
	}
	return d.lookUp(ctx, "write-through: after an update", Product{1, 25, 0}, true)
}

func (d *demo) readThrough(ctx context.Context) error {
	ranks, err := cacheplugin.NewValues[int](d.cache, "cheaper-than", cacheplugin.ValueOptions{})
	if err != nil {
		return err
	}
	get := func(step string, want int, hit bool) error {
		n, err := ranks.Get(ctx, "2", func(ctx context.Context) (n int, err error) {
			err = d.db.WithContext(ctx).Raw("SELECT COUNT(*) FROM products a, products b WHERE b.id = 2 AND a.price < b.price").Scan(&n).Error
			return n, err
		}, cacheplugin.OnRow("products", 1), cacheplugin.OnRow("products", 2))
		return errors.Join(err, d.check(step, n, want, hit))
	}
	return errors.Join(
		get("read-through: a load", 1, false),
		get("read-through: again", 1, true),
		d.db.Model(&Product{ID: 2}).Update("price", 10).Error,
		get("read-through: after its row changed", 0, false),
	)
}

func (d *demo) writeBehind(ctx context.Context) error {
	queue, err := d.cache.WriteBehind(ctx, "products", cacheplugin.WriteBehindOptions{Interval: time.Minute})
	if err != nil {
		return err
	}
	for range 100 {
		if err := queue.Add(ctx, "views", 1, 1); err != nil {
			return err
		}
	}
	return errors.Join(
		d.lookUp(ctx, "write-behind: 100 views queued", Product{1, 25, 100}, true),
		d.lookUp(cacheplugin.WithSkip(ctx), "write-behind: MySQL meanwhile", Product{1, 25, 0}, false),
		queue.Close(),
		d.lookUp(cacheplugin.WithSkip(ctx), "write-behind: MySQL after Close", Product{1, 25, 100}, false),
	)
}

func (d *demo) lookUp(ctx context.Context, step string, want Product, hit bool) error {
	var product Product
	err := d.db.WithContext(ctx).First(&product, want.ID).Error
	return errors.Join(err, d.check(step, product, want, hit))
}

// check prints the last read, and fails unless its value and its source are the expected ones.
func (d *demo) check(step string, got, want any, hit bool) error {
	if got != want || d.outcome.Hit() != hit {
		return fmt.Errorf("%s: got %+v from %v, want %+v (a hit: %t)", step, got, d.outcome, want, hit)
	}
	_, err := fmt.Fprintf(d.out, "%-36s %+v (source: %v)\n", step, got, d.outcome.Source)
	return err
}
