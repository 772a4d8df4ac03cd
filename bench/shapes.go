package main

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
)

// shapeWorkloads time inputs that nothing was tuned for, through each interface that can take them.
func shapeWorkloads() []workload {
	usual := products.dataset()
	small := productTable(20)
	crowd := small.copies(500)
	return []workload{
		cachedShape("columns-3", "A row of 3 columns", narrows.dataset(), link{}, narrows.fronts()...),
		cachedShape("columns-80", "A row of 80 columns", wides.dataset(), link{}, wides.fronts()...),
		cachedShape("large-row", "A row of 50 KB", documents.dataset(), link{}, documents.fronts()...),
		cachedShape("string-key", "A row by a string key", accounts.dataset(), link{}, accounts.fronts()...),
		cachedShape("composite-key", "A row by a composite key", members.dataset(), link{}, members.fronts()...),
		cachedShape("keys-10", "10 keys in one query", usual, link{}, listFronts(10)...),
		cachedShape("keys-5000", "5,000 keys in one query", usual, link{}, listFronts(5000)...),
		cachedShape("preload", "An order with its product, by Preload", shop, link{}, throughGORM(preload)),
		cachedShape("map", "A row into a map", usual, link{}, throughGORM(intoMap)),
		cachedShape("raw-scan", "A row by Raw and Scan", usual, link{}, throughGORM(rawScan)),
		cachedShape("prepared", "A row by a prepared statement", usual, link{prepared: true}, products.fronts()...),
		cachedShape("no-interpolation", "A row without interpolateParams", usual, link{noInterpolation: true}, products.fronts()...),
		cachedShape("delay", "A row, with at least 1 ms more on each round trip", usual, link{delay: time.Millisecond}, products.fronts()...),
		cachedShape("tables-500", "A row from one of 500 tables", crowd, link{}, crowdFronts(small, crowd.tables)...),
		cachedShape("rows-100k", "One of 100,000 rows", manyProducts.dataset(), link{}, manyProducts.fronts()...),

		bypassedShape("bypass-range", "A range of 10 rows", throughGORM(rangeGORM), throughSQL(rangeSQL)),
		bypassedShape("bypass-transaction", "A row in a transaction", throughGORM(transactionGORM), throughSQL(transactionSQL)),

		writeShape("write-autocommit", "An update by key without a default transaction", link{noTransaction: true},
			throughGORM(func(db *gorm.DB) operation { return updateAny(nil, gormClient(db)) }), throughSQL(updateSQL("id", 1))),
		writeShape("write-condition", "An update of 10 rows by an indexed condition", link{},
			throughGORM(updateCategory), throughSQL(updateSQL("category_id", categorySize))),
	}
}

// compare adds a contender, its baseline and the least ratio between them.
func (w *workload) compare(c contender, ratio float64, baseline contender) {
	if !slices.ContainsFunc(w.contenders, func(c contender) bool { return c.name == baseline.name }) {
		w.contenders = append(w.contenders, baseline)
	}
	w.contenders = append(w.contenders, c)
	w.targets = append(w.targets, atLeast(c.name, ratio, baseline.name))
}

// cachedShape wants nothing cached to be slower than uncached. The first front also runs with
// DisableLocal, since the in-process tier would hide a slow way to Redis on a small table.
func cachedShape(name, title string, data dataset, link link, fronts ...front) workload {
	w := workload{name: "shapes/" + name, title: title, callers: 2, data: data, link: link, expect: hits, brief: true}
	w.compare(fronts[0].noLocal, 1, fronts[0].uncached)
	for _, f := range fronts {
		w.compare(f.cached, 1, f.uncached)
	}
	return w
}

// bypassedShape wants a query that the cache cannot answer to cost 3% more at most.
func bypassedShape(name, title string, fronts ...front) workload {
	w := workload{name: "shapes/" + name, title: title, callers: 2, data: products.dataset(), cold: true, expect: bypasses, close: true}
	for _, f := range fronts {
		w.compare(f.cached, 1/1.03, f.uncached)
	}
	return w
}

func writeShape(name, title string, link link, fronts ...front) workload {
	w := workload{
		name: "shapes/" + name, title: title, callers: 8, data: products.dataset(), link: link,
		writes: true, backgroundReader: true, expect: invalidations, brief: true,
	}
	for _, f := range fronts {
		w.compare(f.cached, 0, f.uncached)
	}
	return w
}

func preload(db *gorm.DB) operation {
	return func(c *caller) error {
		var order Order
		id := c.uniform(orders.rows)
		if err := db.Preload("Product").First(&order, id).Error; err != nil || order.Product == nil {
			return cmp.Or(err, errors.New("the product was not preloaded"))
		}
		return products.verify(c, id, *order.Product, nil)
	}
}

func intoMap(db *gorm.DB) operation {
	return func(c *caller) error {
		row, id := map[string]any{}, c.uniform(productRows)
		err := db.Model(&Product{}).First(&row, id).Error
		if err == nil && (row["id"] != int64(id) || len(row) != 12) {
			err = fmt.Errorf("asked for row %d and got %v", id, row)
		}
		return err
	}
}

const selectProduct = "SELECT * FROM products WHERE id = ?"

func rawScan(db *gorm.DB) operation {
	return readAmong(productRows)(nil, client{get: func(id int) (product Product, err error) {
		err = db.Raw(selectProduct, id).Scan(&product).Error
		return product, err
	}})
}

// crowdFronts reads any row of any of the tables, which are copies of t.
func crowdFronts(t table[Product, int], names []string) []front {
	anyOf := func(open func(name string) operation) operation {
		operations := make([]operation, len(names))
		for i, name := range names {
			operations[i] = open(name)
		}
		return func(c *caller) error { return operations[c.IntN(len(operations))](c) }
	}
	onTables := func(job func(*gorm.DB) operation) func(*gorm.DB) operation {
		return func(db *gorm.DB) operation {
			return anyOf(func(name string) operation { return job(db.Table(name).Session(&gorm.Session{})) })
		}
	}
	viaGORM := throughGORM(onTables(t.first))
	return []front{viaGORM, throughFinder(onTables(t.get), viaGORM), throughSQL(func(s *site, pool *sql.DB) operation {
		return anyOf(func(name string) operation {
			renamed := t
			renamed.name = name
			return renamed.selectOne(s, pool)
		})
	})}
}

func readRange(scan func(first, last int) ([]Product, error)) operation {
	return func(c *caller) error {
		ids := make([]int, 10)
		first := c.uniform(productRows - len(ids))
		for i := range ids {
			ids[i] = first + i
		}
		rows, err := scan(first, ids[len(ids)-1])
		return products.verifyAll(c, ids, rows, err)
	}
}

func rangeGORM(db *gorm.DB) operation {
	return readRange(func(first, last int) (rows []Product, err error) {
		err = db.Where("id BETWEEN ? AND ?", first, last).Order("id").Find(&rows).Error
		return rows, err
	})
}

func rangeSQL(_ *site, pool *sql.DB) operation {
	return readRange(func(first, last int) ([]Product, error) {
		return selectProducts(pool, "SELECT * FROM products WHERE id BETWEEN ? AND ? ORDER BY id", first, last)
	})
}

func transactionGORM(db *gorm.DB) operation {
	return readAmong(productRows)(nil, client{get: func(id int) (product Product, err error) {
		err = db.Transaction(func(tx *gorm.DB) error { return tx.First(&product, id).Error })
		return product, err
	}})
}

func transactionSQL(s *site, pool *sql.DB) operation {
	return readAmong(productRows)(s, client{get: func(id int) (product Product, err error) {
		tx, err := pool.Begin()
		if err != nil {
			return product, err
		}
		err = tx.QueryRow(selectProduct, id).Scan(columnsOf(&product)...)
		return product, errors.Join(err, tx.Commit())
	}})
}

func updateCategory(db *gorm.DB) operation {
	return func(c *caller) error {
		category := db.Model(&Product{}).Where("category_id = ?", c.uniform(writtenRows/categorySize))
		return affected(category.Update("stock", gorm.Expr("stock + 1")), categorySize)
	}
}

// updateSQL updates by a column in which each value has the given number of rows.
func updateSQL(column string, rows int) func(*site, *sql.DB) operation {
	statement := "UPDATE products SET stock = stock + 1 WHERE " + column + " = ?"
	return func(_ *site, pool *sql.DB) operation {
		return func(c *caller) error {
			result, err := pool.Exec(statement, c.uniform(writtenRows/rows))
			if err != nil {
				return err
			}
			n, err := result.RowsAffected()
			return affected(&gorm.DB{RowsAffected: n, Error: err}, int64(rows))
		}
	}
}
