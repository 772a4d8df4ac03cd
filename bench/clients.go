package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/zeromicro/go-zero/core/logx"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	zeroredis "github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// peerTTL is the plugin's default TTL.
const peerTTL = 5 * time.Minute

// A client reads and writes products as one process of an application would.
type client struct {
	get func(id int) (Product, error)
	// getMany is nil where a library has no such call.
	getMany func(ids []int) ([]Product, error)
	// update adds one to the stock.
	update func(id int) error
	// remove deletes the row. It is nil except in GORM's own client.
	remove func(id int) error
}

// A library is a kind of client.
type library struct {
	name string
	open func(*site) client
}

var (
	uncached = library{"uncached GORM", func(s *site) client { return gormClient(s.plainGORM()) }}
	byHand   = library{"by hand", openByHand}
	goZero   = library{"go-zero", openGoZero}
	goRedis  = library{"go-redis/cache", func(s *site) client { return openGoRedis(s, nil) }}
	// Its local tier has room for every product, as the plugin's has.
	goRedisLocal = library{"go-redis/cache, local tier", func(s *site) client {
		return openGoRedis(s, rediscache.NewTinyLFU(productRows, time.Minute))
	}}

	noLocal       = cacheplugin.Config{DisableLocal: true}
	plugin        = pluginWith("plugin", cacheplugin.Config{})
	pluginNoLocal = pluginWith("plugin, DisableLocal", noLocal)
	finder        = finderWith("Finder", cacheplugin.Config{})
	finderNoLocal = finderWith("Finder, DisableLocal", noLocal)
)

// each returns a contender for each library, which does a job on one client.
func each(job func(*site, client) operation, libraries ...library) []contender {
	contenders := make([]contender, len(libraries))
	for i, l := range libraries {
		contenders[i] = contender{l.name, func(s *site) operation { return job(s, l.open(s)) }}
	}
	return contenders
}

func gormClient(db *gorm.DB) client {
	return client{
		get: func(id int) (product Product, err error) {
			err = db.First(&product, id).Error
			return product, err
		},
		getMany: func(ids []int) (products []Product, err error) {
			err = db.Find(&products, ids).Error
			return products, err
		},
		update: func(id int) error {
			return affected(db.Model(&Product{ID: int64(id)}).Update("stock", gorm.Expr("stock + 1")), 1)
		},
		remove: func(id int) error { return affected(db.Delete(&Product{}, id), 1) },
	}
}

func affected(result *gorm.DB, rows int64) error {
	if result.Error == nil && result.RowsAffected != rows {
		return fmt.Errorf("a write changed %d rows, not %d", result.RowsAffected, rows)
	}
	return result.Error
}

func pluginWith(name string, config cacheplugin.Config) library {
	return library{name, func(s *site) client {
		db, _ := s.cachedGORM(config)
		return gormClient(db)
	}}
}

func finderWith(name string, config cacheplugin.Config) library {
	return library{name, func(s *site) client {
		db, _ := s.cachedGORM(config)
		return finderClient(db)
	}}
}

func finderClient(db *gorm.DB) client {
	finder := must(cacheplugin.NewFinder[Product, int](db))
	return client{
		get:     func(id int) (Product, error) { return finder.Get(ctx, id) },
		getMany: func(ids []int) ([]Product, error) { return finder.GetMany(ctx, ids) },
		update:  gormClient(db).update,
	}
}

// forAll calls do for the rows 1 to n, many at a time.
func forAll(n int, do func(n int) error) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error { return do(i + 1) })
	}
	check(group.Wait())
}

// aside is what the peers share: they load through uncached GORM and delete after a write.
type aside struct {
	site     *site
	database client
	prefix   string
}

func newAside(s *site, prefix string) aside {
	s.peer = true
	return aside{s, gormClient(s.plainGORM()), prefix + ":product:"}
}

func (a aside) key(id int) string { return a.prefix + strconv.Itoa(id) }

func (a aside) load(id int) (Product, error) {
	a.site.peerLoads.Add(1)
	return a.database.get(id)
}

func (a aside) warm(set func(key string, product Product) error) {
	if !a.site.workload.cold {
		forAll(products.rows, func(id int) error { return set(a.key(id), products.row(id)) })
	}
}

func (a aside) update(del func(key string) error) func(int) error {
	return func(id int) error {
		if err := a.database.update(id); err != nil {
			return err
		}
		return del(a.key(id))
	}
}

// openByHand is cache-aside as most programs have it: GET or MGET, encoding/json, and DEL after a write.
func openByHand(s *site) client {
	a, rdb := newAside(s, "hand"), s.redis()
	set := func(key string, product Product) error {
		data, err := json.Marshal(product)
		if err != nil {
			return err
		}
		return rdb.Set(ctx, key, data, peerTTL).Err()
	}
	fill := func(id int) (Product, error) {
		product, err := a.load(id)
		if err != nil {
			return product, err
		}
		return product, set(a.key(id), product)
	}
	a.warm(set)
	return client{
		get: func(id int) (product Product, err error) {
			data, err := rdb.Get(ctx, a.key(id)).Bytes()
			if errors.Is(err, redis.Nil) {
				return fill(id)
			} else if err == nil {
				err = json.Unmarshal(data, &product)
			}
			return product, err
		},
		getMany: func(ids []int) ([]Product, error) {
			keys, products := make([]string, len(ids)), make([]Product, len(ids))
			for i, id := range ids {
				keys[i] = a.key(id)
			}
			values, err := rdb.MGet(ctx, keys...).Result()
			for i := 0; err == nil && i < len(values); i++ {
				if data, ok := values[i].(string); ok {
					err = json.Unmarshal([]byte(data), &products[i])
				} else {
					products[i], err = fill(ids[i]) // no workload has misses in a list
				}
			}
			return products, err
		},
		update: a.update(func(key string) error { return rdb.Del(ctx, key).Err() }),
	}
}

// openGoZero uses the calls that go-zero's generated models make. It insists on making its own
// go-redis client, which has the default pool size as the others do.
func openGoZero(s *site) client {
	logx.Disable()
	a := newAside(s, "zero")
	node := must(zeroredis.NewRedis(zeroredis.RedisConf{Host: s.route(s.servers.redis.Addr()), Type: zeroredis.NodeType}))
	cache := zerocache.NewNode(node, syncx.NewSingleFlight(), zerocache.NewStat("bench"), gorm.ErrRecordNotFound, zerocache.WithExpiry(peerTTL))
	a.warm(func(key string, product Product) error { return cache.SetCtx(ctx, key, product) })
	return client{
		get: func(id int) (product Product, err error) {
			err = cache.TakeCtx(ctx, &product, a.key(id), func(into any) (err error) {
				*into.(*Product), err = a.load(id)
				return err
			})
			return product, err
		},
		update: a.update(func(key string) error { return cache.DelCtx(ctx, key) }),
	}
}

func openGoRedis(s *site, local rediscache.LocalCache) client {
	a := newAside(s, fmt.Sprint("cache-", local != nil))
	cache := rediscache.New(&rediscache.Options{Redis: s.redis(), LocalCache: local})
	a.warm(func(key string, product Product) error {
		return cache.Set(&rediscache.Item{Ctx: ctx, Key: key, Value: product, TTL: peerTTL})
	})
	return client{
		get: func(id int) (product Product, err error) {
			err = cache.Once(&rediscache.Item{
				Ctx: ctx, Key: a.key(id), Value: &product, TTL: peerTTL,
				Do: func(*rediscache.Item) (any, error) { return a.load(id) },
			})
			return product, err
		},
		update: a.update(func(key string) error { return cache.Delete(ctx, key) }),
	}
}
