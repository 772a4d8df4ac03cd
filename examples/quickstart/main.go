// Command quickstart shows a miss, a hit, an update and a fresh read, and measures the speed-up. It
// starts a MySQL and a Redis of its own, and fails if a read is not what it says.
//
//	go run ./examples/quickstart
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// Product is an ordinary GORM model: the cache needs no tags or methods.
type Product struct {
	ID    uint
	Name  string
	Price int
}

func main() {
	if err := withServers(os.Stdout, run); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, dsn string, rdb *redis.Client) error {
	db, err := gorm.Open(mysql.Open(dsn))
	if err != nil {
		return err
	}
	if err := db.AutoMigrate(&Product{}); err != nil {
		return err
	}
	if err := db.Create(&Product{ID: 42, Name: "Kettle", Price: 30}).Error; err != nil {
		return err
	}

	// This is all that a program has to add.
	cache := cacheplugin.New(cacheplugin.Config{
		Redis:        rdb,
		RedisTimeout: 500 * time.Millisecond, // optional: a busy laptop should not turn the hit into a miss
	})
	if err := db.Use(cache); err != nil {
		return err
	}
	defer cache.Close()

	if err := show(out, db, "miss", 30, cacheplugin.Database); err != nil {
		return err
	}
	if err := show(out, db, "hit", 30, cacheplugin.Redis); err != nil {
		return err
	}

	// Writes are plain GORM too. Once this returns, no instance reads the old price.
	if err := db.Model(&Product{ID: 42}).Update("price", 25).Error; err != nil {
		return err
	}
	fmt.Fprintf(out, "%-11s the price is now 25\n", "update")
	if err := show(out, db, "fresh read", 25, cacheplugin.Database); err != nil {
		return err
	}

	without, err := readsPerSecond(db.WithContext(cacheplugin.WithSkip(context.Background())))
	if err != nil {
		return err
	}
	with, err := readsPerSecond(db)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%-11s %.1f×: %.0f reads a second of this one hot row, against %.0f from MySQL\n", "speed-up", with/without, with, without)

	stats := cache.Stats()["products"]
	fmt.Fprintf(out, "%-11s %d hits in memory, %d hits in Redis, %d misses\n", "stats", stats.LocalHits, stats.RedisHits, stats.Misses)
	return nil
}

// show reads the product, and checks its price and where the answer came from.
func show(out io.Writer, db *gorm.DB, step string, price int, source cacheplugin.Source) error {
	// An observer is optional. It tells how a query was answered, and if not from the cache, why not.
	var outcome cacheplugin.Outcome
	ctx := cacheplugin.WithObserver(context.Background(), func(o cacheplugin.Outcome) { outcome = o })

	var product Product
	if err := db.WithContext(ctx).First(&product, 42).Error; err != nil {
		return err
	}
	if product.Price != price || outcome.Source != source {
		return fmt.Errorf("%s: want the price %d from %v, got %d from %v", step, price, source, product.Price, outcome)
	}
	fmt.Fprintf(out, "%-11s %s costs %d (source: %v)\n", step, product.Name, product.Price, outcome)
	return nil
}

func readsPerSecond(db *gorm.DB) (float64, error) {
	began, reads := time.Now(), 0
	for ; time.Since(began) < time.Second; reads++ {
		var product Product
		if err := db.First(&product, 42).Error; err != nil {
			return 0, err
		}
		if product.Price != 25 {
			return 0, fmt.Errorf("read the old price %d", product.Price)
		}
	}
	return float64(reads) / time.Since(began).Seconds(), nil
}
