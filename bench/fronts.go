package main

import (
	"database/sql"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// A front is the same code run without the cache, with it, and with Redis alone.
type front struct{ uncached, cached, noLocal contender }

func throughGORM(job func(*gorm.DB) operation) front {
	cached := func(name string, config cacheplugin.Config) contender {
		return contender{name, func(s *site) operation {
			db, _ := s.cachedGORM(config)
			return job(db)
		}}
	}
	return front{
		contender{uncached.name, func(s *site) operation { return job(s.plainGORM()) }},
		cached(plugin.name, cacheplugin.Config{}), cached(pluginNoLocal.name, noLocal),
	}
}

// throughFinder compares a job that makes a Finder with uncached GORM.
func throughFinder(job func(*gorm.DB) operation, plain front) front {
	f := throughGORM(job)
	f.uncached, f.cached.name, f.noLocal.name = plain.uncached, finder.name, finderNoLocal.name
	return f
}

func throughSQL(job func(*site, *sql.DB) operation) front {
	return front{
		contender{"uncached database/sql", func(s *site) operation { return job(s, s.pool(s.connector())) }},
		contender{"Connector", func(s *site) operation { return job(s, s.cachedSQL(cacheplugin.Config{})) }},
		contender{"Connector, DisableLocal", func(s *site) operation { return job(s, s.cachedSQL(noLocal)) }},
	}
}

// first reads any row through GORM.
func (t table[T, K]) first(db *gorm.DB) operation {
	return func(c *caller) error {
		var row T
		n := c.uniform(t.rows)
		err := db.Where(t.where, t.args(n)...).First(&row).Error
		return t.verify(c, n, row, err)
	}
}

// get reads any row through a Finder.
func (t table[T, K]) get(db *gorm.DB) operation {
	finder := must(cacheplugin.NewFinder[T, K](db))
	return func(c *caller) error {
		n := c.uniform(t.rows)
		row, err := finder.Get(ctx, t.key(n))
		return t.verify(c, n, row, err)
	}
}

// selectOne reads any row through database/sql.
func (t table[T, K]) selectOne(s *site, pool *sql.DB) operation {
	query := fmt.Sprintf("SELECT * FROM %s WHERE %s", t.name, t.where)
	send := func(args ...any) *sql.Row { return pool.QueryRow(query, args...) }
	if s.workload.link.prepared {
		send = closing(s, must(pool.Prepare(query))).QueryRow
	}
	return func(c *caller) error {
		var row T
		n := c.uniform(t.rows)
		err := send(t.args(n)...).Scan(columnsOf(&row)...)
		return t.verify(c, n, row, err)
	}
}

// fronts reads any row through each interface.
func (t table[T, K]) fronts() []front {
	viaGORM := throughGORM(t.first)
	return []front{viaGORM, throughFinder(t.get, viaGORM), throughSQL(t.selectOne)}
}

// listFronts reads a list of products through each interface.
func listFronts(keys int) []front {
	viaGORM := throughGORM(func(db *gorm.DB) operation { return readList(keys)(nil, gormClient(db)) })
	viaFinder := throughFinder(func(db *gorm.DB) operation { return readList(keys)(nil, finderClient(db)) }, viaGORM)
	return []front{viaGORM, viaFinder, throughSQL(func(s *site, pool *sql.DB) operation {
		query := "SELECT * FROM products WHERE id IN (?" + strings.Repeat(",?", keys-1) + ")"
		return readList(keys)(s, client{getMany: func(ids []int) ([]Product, error) {
			args := make([]any, len(ids))
			for i, id := range ids {
				args[i] = id
			}
			return selectProducts(pool, query, args...)
		}})
	})}
}

func selectProducts(pool *sql.DB, query string, args ...any) (products []Product, err error) {
	rows, err := pool.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var product Product
	for columns := columnsOf(&product); rows.Next(); products = append(products, product) {
		if err := rows.Scan(columns...); err != nil {
			return nil, err
		}
	}
	return products, rows.Err()
}
