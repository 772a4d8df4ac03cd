package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"

	"github.com/cacheplugin/cacheplugin"
)

// patternWorkloads time the other ways to use the cache. Hits come from Redis, with DisableLocal.
func patternWorkloads() []workload {
	anyProduct := readAmong(productRows)
	sqlHit := throughSQL(products.selectOne)
	values := library{"Values.Get, DisableLocal", openValues}
	bySKU := library{"plugin by unique key, DisableLocal", openBySKU}
	return []workload{
		{
			name: "patterns/sql", title: "One of 10,000 rows through database/sql", callers: 64,
			data: products.dataset(), expect: hits,
			contenders: append(each(anyProduct, byHand, rueidisDo), sqlHit.uncached, sqlHit.noLocal),
			targets:    []target{atLeast(sqlHit.noLocal.name, 2.5, byHand.name), atLeast(sqlHit.noLocal.name, 0, rueidisDo.name)},
		},
		{
			name: "patterns/values", title: "One of 10,000 read-through values", callers: 64,
			data: products.dataset(), expect: hits,
			contenders: each(anyProduct, goZero, goRedis, rueidisDo, values),
			targets:    []target{atLeast(values.name, 2, goZero.name, goRedis.name), atLeast(values.name, 0, rueidisDo.name)},
		},
		{
			name: "patterns/unique", title: "One of 10,000 rows by primary and by unique key", callers: 64,
			data: products.dataset(), expect: hits,
			contenders: each(anyProduct, pluginNoLocal, bySKU),
			targets:    []target{atLeast(bySKU.name, 0.6, pluginNoLocal.name)},
		},
		writeBehindWorkload("write-behind-100", 100), writeBehindWorkload("write-behind-10k", productRows),
		warmWorkload(products), warmWorkload(manyProducts),
	}
}

// primed reads every product once, for the entries that Warm does not make.
func primed(get func(id int) (Product, error)) client {
	forAll(productRows, func(id int) error {
		_, err := get(id)
		return err
	})
	return client{get: get}
}

func openValues(s *site) client {
	_, cache := s.cachedGORM(noLocal)
	warmTable(cache, products.name) // This outlasts the second after a flush, in which nothing is stored.
	values, database := must(cacheplugin.NewValues[Product](cache, "product", cacheplugin.ValueOptions{})), gormClient(s.plainGORM())
	return primed(func(id int) (Product, error) {
		return values.Get(ctx, strconv.Itoa(id), func(context.Context) (Product, error) { return database.get(id) })
	})
}

func openBySKU(s *site) client {
	db, _ := s.cachedGORM(noLocal)
	skus := make([]string, productRows+1)
	for id := range skus {
		skus[id] = sku(id)
	}
	return primed(func(id int) (product Product, err error) {
		err = db.First(&product, "sku = ?", skus[id]).Error
		return product, err
	})
}

// warmWorkload counts rows as operations. Its heap should be the same for tables of any size.
func warmWorkload(t table[Product, int]) workload {
	warm := contender{"Warm", func(s *site) operation {
		_, cache := s.cachedGORM(cacheplugin.Config{})
		var before, growth int64
		s.weight = t.rows
		s.note = func() string { return fmt.Sprintf("the live heap grew by at most %.1f MB", float64(growth)/1e6) }
		s.untimed = func(*caller) error {
			runtime.GC()
			before = liveHeap()
			return s.servers.dropEntries()
		}
		return func(*caller) error {
			done, err := cache.Warm(ctx, cacheplugin.Warmup{
				Table: t.name, Progress: func(cacheplugin.WarmProgress) { growth = max(growth, liveHeap()-before) },
			})
			if err == nil && done.Cached != t.rows {
				err = fmt.Errorf("warmed %d of %d rows", done.Cached, t.rows)
			}
			return err
		}
	}}
	return workload{
		name: fmt.Sprintf("patterns/warm-%dk", t.rows/1000), title: "Rows loaded by a warm-up of " + grouped(float64(t.rows)), callers: 1,
		data: t.dataset(), cold: true, contenders: []contender{warm},
		targets: []target{{of: warm.name, rate: 50_000}},
	}
}

// liveHeap returns the bytes that the last garbage collection found in use.
func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
