package main

import (
	"fmt"
	"sync/atomic"

	"gorm.io/gorm/callbacks"
)

// coreWorkloads time the way to Redis, so the plugin runs with DisableLocal.
func coreWorkloads() []workload {
	ours := pluginNoLocal.name
	againstRueidis := atLeast(ours, 0, rueidisDo.name)
	readers := append(each(readAmong(productRows), uncached, byHand, goZero, goRedis, goRedisLocal, rueidisDo, pluginNoLocal, finderNoLocal), gormAlone)
	coldMiss := func(callers int) workload {
		return workload{
			name: fmt.Sprint("core/miss-", callers), title: "A row that is not cached", callers: callers,
			data: manyProducts.dataset(), cold: true, expect: misses,
			contenders: each(readUnseen, uncached, byHand, goZero, goRedis, rueidisDo, pluginNoLocal),
			targets:    []target{atLeast(ours, 0.6, uncached.name)},
		}
	}
	return []workload{
		{
			name: "core/hit-1", title: "One of 10,000 cached rows", callers: 1,
			data: products.dataset(), expect: hits, contenders: readers,
			targets: []target{atLeast(ours, 0.9, byHand.name), againstRueidis},
		},
		{
			name: "core/hit-64", title: "One of 10,000 rows, from Redis", callers: 64, headline: true,
			data: products.dataset(), expect: hits,
			contenders: each(readAmong(productRows), uncached, byHand, goZero, goRedis, rueidisDo, pluginNoLocal, finderNoLocal),
			targets:    []target{atLeast(ours, 2.5, byHand.name), atLeast(ours, 2, byHand.name, goZero.name, goRedis.name), againstRueidis},
		},
		{
			name: "core/ceiling-64", title: "One of 10,000 rows, for those that skip the network", callers: 64,
			data: products.dataset(), expect: hits,
			contenders: append(each(readAmong(productRows), goRedisLocal, rueidisDoCache), gormAlone),
		},
		{
			name: "core/keys-100", title: "100 keys in one query, from Redis", callers: 2, headline: true,
			data: products.dataset(), expect: hits,
			contenders: each(readList(100), uncached, byHand, rueidisDo, pluginNoLocal, finderNoLocal),
			targets:    []target{atLeast(ours, 3, byHand.name), againstRueidis},
		},
		{
			name: "core/update", title: "An update by key", callers: 8, headline: true,
			data: products.dataset(), writes: true, backgroundReader: true, expect: invalidations,
			contenders: each(updateAny, uncached, byHand, goZero, goRedis, goRedisLocal, pluginNoLocal),
			targets:    []target{atLeast(ours, 0.8, uncached.name)},
		},
		coldMiss(1), coldMiss(64),
	}
}

// gormAlone builds the statement and fetches nothing: the most that any GORM plugin could reach.
var gormAlone = contender{"GORM alone", func(s *site) operation {
	db := s.plainGORM()
	check(db.Callback().Query().Replace("gorm:query", callbacks.BuildQuerySQL))
	get := gormClient(db).get
	return func(c *caller) error {
		_, err := get(c.uniform(productRows))
		return err
	}
}}

func readAmong(rows int) func(*site, client) operation {
	return func(_ *site, app client) operation {
		return func(c *caller) error {
			id := c.uniform(rows)
			product, err := app.get(id)
			return products.verify(c, id, product, err)
		}
	}
}

func readList(keys int) func(*site, client) operation {
	return func(_ *site, app client) operation {
		return func(c *caller) error {
			ids := c.spread(keys, productRows)
			rows, err := app.getMany(ids)
			return products.verifyAll(c, ids, rows, err)
		}
	}
}

func updateAny(_ *site, app client) operation {
	return func(c *caller) error { return app.update(c.uniform(writtenRows)) }
}

// readUnseen reads each row once, and starts again on an empty Redis before it runs out.
func readUnseen(s *site, app client) operation {
	var last atomic.Int64
	s.before = func() error {
		if int(last.Load()) < manyProducts.rows/2 {
			return nil
		}
		last.Store(0)
		return s.servers.dropEntries()
	}
	return func(c *caller) error {
		id := int(last.Add(1))
		if id > manyProducts.rows {
			return errExhausted
		}
		product, err := app.get(id)
		return products.verify(c, id, product, err)
	}
}
