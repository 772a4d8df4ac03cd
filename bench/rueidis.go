package main

import (
	"fmt"

	"github.com/redis/rueidis"
	"github.com/vmihailenco/msgpack/v5"
)

var (
	rueidisDo = library{"rueidis", func(s *site) client { return openRueidis(s, false) }}
	// Its copies in memory are dropped when Redis says so, which can be after a write has returned.
	rueidisDoCache = library{"rueidis, DoCache", func(s *site) client { return openRueidis(s, true) }}
)

// closerFunc makes an io.Closer of a function that cannot fail.
type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

// openRueidis is cache-aside with msgpack. The client pipelines concurrent commands by itself.
func openRueidis(s *site, inMemory bool) client {
	a := newAside(s, fmt.Sprint("rueidis-", inMemory))
	rdb := must(rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.route(s.servers.redis.Addr())}, ForceSingleClient: true, DisableCache: !inMemory,
	}))
	closing(s, closerFunc(rdb.Close))

	set := func(key string, product Product) error {
		data, err := msgpack.Marshal(&product)
		if err != nil {
			return err
		}
		return rdb.Do(ctx, rdb.B().Set().Key(key).Value(rueidis.BinaryString(data)).Ex(peerTTL).Build()).Error()
	}
	// decode turns Redis's reply into a product, which it loads if Redis had none.
	decode := func(id int, data []byte, err error) (product Product, _ error) {
		if rueidis.IsRedisNil(err) {
			if product, err = a.load(id); err == nil {
				err = set(a.key(id), product)
			}
		} else if err == nil {
			err = msgpack.Unmarshal(data, &product)
		}
		return product, err
	}
	app := client{update: a.update(func(key string) error { return rdb.Do(ctx, rdb.B().Del().Key(key).Build()).Error() })}
	a.warm(set)

	if inMemory {
		app.get = primed(func(id int) (Product, error) {
			data, err := rdb.DoCache(ctx, rdb.B().Get().Key(a.key(id)).Cache(), peerTTL).AsBytes()
			return decode(id, data, err)
		}).get
		return app
	}
	app.get = func(id int) (Product, error) {
		data, err := rdb.Do(ctx, rdb.B().Get().Key(a.key(id)).Build()).AsBytes()
		return decode(id, data, err)
	}
	app.getMany = func(ids []int) ([]Product, error) {
		keys, products := make([]string, len(ids)), make([]Product, len(ids))
		for i, id := range ids {
			keys[i] = a.key(id)
		}
		values, err := rdb.Do(ctx, rdb.B().Mget().Key(keys...).Build()).ToArray()
		for i := 0; err == nil && i < len(values); i++ {
			data, replyErr := values[i].AsBytes()
			products[i], err = decode(ids[i], data, replyErr)
		}
		return products, err
	}
	return app
}
