// A user's program: it reads a row until that is a hit, and then waits for the daemon to show it a
// write that the cache did not see.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

type Product struct{ ID, Price int }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	db := must(gorm.Open(mysql.Open(os.Args[1])))
	cache := cacheplugin.New(cacheplugin.Config{Redis: redis.NewClient(must(redis.ParseURL(os.Args[2]))), DeleteDelay: -1})
	must(0, db.Use(cache))
	defer cache.Close()
	must(0, db.AutoMigrate(&Product{}))
	product := Product{Price: 1}
	must(0, db.Create(&product).Error)

	hit := false
	db = db.WithContext(cacheplugin.WithObserver(context.Background(), func(o cacheplugin.Outcome) { hit = o.Hit() }))
	awaitHit := func(price int) {
		for range 500 {
			if must(0, db.First(&product).Error); hit && product.Price == price {
				fmt.Println("a hit with price", price)
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		log.Fatalf("no hit with price %d", price)
	}
	awaitHit(1)
	time.Sleep(time.Second) // or the second delete, not the daemon, would show the outside write
	awaitHit(1)
	must(must(db.DB()).Exec("UPDATE products SET price = 2"))
	awaitHit(2)
}
