package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// localWorkloads time the in-process tier.
func localWorkloads() []workload {
	small := pluginWith("plugin, 1 MiB LocalBytes", cacheplugin.Config{LocalBytes: 1 << 20})
	againstRueidis := atLeast(finder.name, 0, rueidisDoCache.name)
	return []workload{
		{
			name: "local/hot", title: "One of 100 hot rows", callers: 2, headline: true,
			data: products.dataset(), expect: localHits,
			contenders: append(each(readAmong(100), uncached, byHand, goZero, goRedis, goRedisLocal, rueidisDo, rueidisDoCache, plugin, finder), gormAlone),
			targets:    []target{atLeast(plugin.name, 0.7, gormAlone.name), atLeast(finder.name, 2, goRedisLocal.name), againstRueidis},
		},
		{
			name: "local/zipf", title: "Zipf reads with 1% writes", callers: 64, headline: true,
			data: products.dataset(), writes: true, expect: mostlyHits,
			contenders: mixed(1, uncached, byHand, goZero, goRedis, goRedisLocal, rueidisDo, rueidisDoCache, plugin, finder),
			targets:    []target{atLeast(plugin.name, 2, byHand.name), atLeast(finder.name, 1, goRedisLocal.name), againstRueidis},
		},
		{
			name: "local/two-instances", title: "Zipf reads with 1% writes on two instances", callers: 64,
			data: products.dataset(), writes: true, expect: mostlyHits,
			contenders: mixed(2, goRedisLocal, rueidisDoCache, finder),
			targets:    []target{atLeast(finder.name, 0, goRedisLocal.name), againstRueidis},
		},
		{
			name: "local/uniform", title: "One of 100,000 cached rows, of which about 1,500 fit in 1 MiB", callers: 64,
			data: manyProducts.dataset(), expect: hits, close: true,
			contenders: each(readAmong(manyProducts.rows), pluginNoLocal, small, plugin),
			targets:    []target{atLeast(small.name, 0.95, pluginNoLocal.name), atLeast(plugin.name, 0, pluginNoLocal.name)},
		},
		{
			name: "local/write-unheld", title: "An update of a row that nobody holds", callers: 8,
			data: products.dataset(), writes: true, backgroundReader: true, expect: invalidations, close: true,
			contenders: each(updateAny, pluginNoLocal, plugin),
			targets:    []target{atLeast(plugin.name, 1, pluginNoLocal.name)},
		},
		{
			name: "local/write-held", title: "An update of a row that 8 other instances hold", callers: 1,
			data: products.dataset(), writes: true, expect: invalidations,
			contenders: []contender{updateHeld(pluginNoLocal.name, noLocal), updateHeld(plugin.name, cacheplugin.Config{})},
			targets:    []target{{of: plugin.name, against: []string{pluginNoLocal.name}, extra: 2 * time.Millisecond}},
		},
	}
}

// A ledger counts the updates of each product that have returned. A read that begins afterwards and
// shows a smaller stock is stale.
type ledger [productRows + 1]atomic.Int64

func (l *ledger) update(app client, id int) error {
	err := app.update(id)
	l[id].Add(1)
	return err
}

func (l *ledger) read(s *site, app client, id int) error {
	least := l[id].Load()
	product, err := app.get(id)
	switch {
	case err != nil:
		return err
	case product.ID != int64(id):
		return fmt.Errorf("asked for row %d and got row %d", id, product.ID)
	case product.Stock < least:
		s.stale.Add(1)
	}
	return nil
}

// mixed spreads the callers over instances, and counts stale reads.
func mixed(instances int, libraries ...library) []contender {
	contenders := make([]contender, len(libraries))
	for i, l := range libraries {
		contenders[i] = contender{l.name, func(s *site) operation {
			apps := make([]client, instances)
			for i := range apps {
				apps[i] = l.open(s)
			}
			// The plugin's tier empties while others have their turns, which a peer's does not.
			if len(s.caches) > 0 {
				s.leadRounds = 4
			}
			var updates ledger
			total := 0
			s.after = func(r round) error { total += r.operations; return nil }
			s.note = func() string {
				return fmt.Sprintf("%s stale in %s operations", grouped(float64(s.stale.Load())), grouped(float64(total)))
			}
			return func(c *caller) error {
				app, id := apps[c.index%instances], c.skewed(productRows)
				if c.IntN(100) == 0 {
					return updates.update(app, id)
				}
				return updates.read(s, app, id)
			}
		}}
	}
	return contenders
}

// updateHeld times just the update. Before it, each reader checks that it sees the last update, and
// then reads the next row until that comes from the nearest tier that it has. These lookups
// keep the table cached, so it needs no background reader.
func updateHeld(name string, config cacheplugin.Config) contender {
	return contender{name, func(s *site) operation {
		writer, readers := pluginWith(name, config).open(s), make([]*gorm.DB, 8)
		var source cacheplugin.Source
		observed := cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { source = o.Source })
		for i := range readers {
			db, _ := s.cachedGORM(config)
			readers[i] = db.WithContext(observed)
		}
		nearest := cacheplugin.Local
		if config.DisableLocal {
			nearest = cacheplugin.Redis
		}
		var updates ledger
		id := 1
		s.untimed = func(*caller) error {
			last := id
			id = id%productRows + 1
			for _, db := range readers {
				app := gormClient(db)
				if err := updates.read(s, app, last); err != nil {
					return err
				}
				err := await("a row to be held", func() (_ bool, err error) {
					for i := 0; i < 10 && err == nil; i++ {
						err = updates.read(s, app, id)
					}
					return source == nearest, err
				})
				if err != nil {
					return err
				}
			}
			return nil
		}
		return func(*caller) error { return updates.update(writer, id) }
	}}
}
