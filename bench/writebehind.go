package main

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// writeBehindWorkload increments counters. The fewer they are, the more a batch can merge. Direct
// updates go without a transaction, which is their fastest way.
func writeBehindWorkload(name string, counters int) workload {
	direct := contender{uncached.name, func(s *site) operation {
		db := s.plainGORM()
		checkStock(s, db)
		return func(c *caller) error {
			return affected(db.Model(&Product{ID: int64(c.uniform(counters))}).UpdateColumn("stock", gorm.Expr("stock + 1")), 1)
		}
	}}
	queued := contender{"Queue.Add", func(s *site) operation {
		check(closing(s, appendOnly{s.servers}).set("yes"))
		_, cache := s.cachedGORM(cacheplugin.Config{Tables: map[string]cacheplugin.Policy{products.name: {WriteBehind: true}}})
		queue := must(cache.WriteBehind(ctx, products.name, cacheplugin.WriteBehindOptions{}))
		s.finish = func() error { return queue.Flush(ctx) }
		s.note = func() string { return "timed until MySQL has them all" }
		checkStock(s, s.plainGORM())
		return func(c *caller) error { return queue.Add(ctx, "stock", 1, c.uniform(counters)) }
	}}
	return workload{
		name: "patterns/" + name, title: "An increment of one of " + grouped(float64(counters)) + " counters", callers: 64,
		data: products.dataset(), link: link{noTransaction: true}, writes: true, cold: true,
		contenders: []contender{direct, queued}, targets: []target{atLeast(queued.name, 10, direct.name)},
	}
}

// checkStock checks after each round that the table has every increment, once.
func checkStock(s *site, db *gorm.DB) {
	increments := 0
	s.after = func(r round) error {
		increments += r.operations
		var stock int
		err := db.Raw("SELECT SUM(stock) FROM products").Scan(&stock).Error
		if err == nil && stock != increments {
			err = fmt.Errorf("the counters add up to %d after %d increments", stock, increments)
		}
		return err
	}
}

// appendOnly switches Redis's append-only file, which a queue asks for. Close turns it off.
type appendOnly struct{ servers *servers }

func (a appendOnly) set(value string) error {
	return a.servers.admin.ConfigSet(ctx, "appendonly", value).Err()
}

func (a appendOnly) Close() error { return a.set("no") }
