package main

import (
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// farWorkloads time writes to servers that are half a millisecond away, where round trips decide.
func farWorkloads() []workload {
	transaction, autocommit := link{far: true}, link{far: true, noTransaction: true}
	byKey, oneRow := each(updateAny, uncached, plugin), each(updateFirst, uncached, plugin)
	viaGORM := func(job func(*gorm.DB) operation) []contender {
		f := throughGORM(job)
		return []contender{f.uncached, f.cached}
	}
	return []workload{
		farCached("transaction-1", "An update by key in a default transaction", 1, transaction, 0.9, byKey),
		farCached("transaction-8", "An update of one row in a default transaction", 8, transaction, 0.9, oneRow),
		farCached("autocommit-1", "An autocommit update by key", 1, autocommit, 0.45, byKey),
		farCached("autocommit-8", "An autocommit update of one row", 8, autocommit, 0.7, oneRow),

		farUnread("transaction-1", "An update by key in a default transaction", 1, transaction, byKey),
		farUnread("transaction-8", "An update of one row in a default transaction", 8, transaction, oneRow),
		farUnread("autocommit-1", "An autocommit update by key", 1, autocommit, byKey),
		farUnread("autocommit-8", "An autocommit update of one row", 8, autocommit, oneRow),
		farUnread("condition", "An update of 10 rows by an indexed condition", 1, transaction, viaGORM(updateCategory)),
		farUnread("insert", "An insert", 1, transaction, viaGORM(insertProducts(1))),
		farUnread("batch-insert", "An insert of 20 rows", 1, transaction, viaGORM(insertProducts(20))),
		farUnread("upsert", "An upsert through a unique key", 1, transaction, viaGORM(upsertBySKU)),
		farUnread("delete", "A delete by key", 1, transaction, each(deleteEach, uncached, plugin)),
	}
}

// farCached writes to a table whose other rows another instance reads.
func farCached(name, title string, callers int, link link, goal float64, contenders []contender) workload {
	return workload{
		name: "far/cached-" + name, title: title + ", on far servers", callers: callers, link: link,
		data: products.dataset(), writes: true, backgroundReader: true, warmUp: true, expect: invalidations,
		contenders: contenders, targets: []target{atLeast(plugin.name, goal, uncached.name)},
	}
}

// farUnread writes to a table that nobody looks up, which should cost next to nothing.
func farUnread(name, title string, callers int, link link, contenders []contender) workload {
	return workload{
		name: "far/unread-" + name, title: title + ", on far servers, where nobody looks up the table", callers: callers, link: link,
		data: products.dataset(), writes: true, cold: true, warmUp: true,
		contenders: contenders, targets: []target{atLeast(plugin.name, 0.95, uncached.name)},
	}
}

func updateFirst(_ *site, app client) operation {
	return func(*caller) error { return app.update(1) }
}

// insertProducts adds rows in one statement, and leaves their keys to the database.
func insertProducts(count int) func(*gorm.DB) operation {
	return func(db *gorm.DB) operation {
		var inserted atomic.Int64
		return func(*caller) error {
			batch := make([]Product, count)
			for i := range batch {
				batch[i] = products.row(productRows + int(inserted.Add(1)))
				batch[i].ID = 0
			}
			return affected(db.Create(&batch), int64(count))
		}
	}
}

// upsertBySKU always meets an existing row, which MySQL counts as two.
func upsertBySKU(db *gorm.DB) operation {
	restock := clause.OnConflict{DoUpdates: clause.Assignments(map[string]any{"stock": gorm.Expr("stock + 1")})}
	return func(c *caller) error {
		product := products.row(c.uniform(writtenRows))
		product.ID = 0
		return affected(db.Clauses(restock).Create(&product), 2)
	}
}

// deleteEach deletes each row once, and fills the table again between rounds before it runs out.
func deleteEach(s *site, app client) operation {
	var last atomic.Int64
	outside := s.plainGORM()
	s.before = func() error {
		if last.Load() < productRows/2 {
			return nil
		}
		deleted := make([]Product, min(last.Swap(0), productRows))
		for i := range deleted {
			deleted[i] = products.row(i + 1)
		}
		return outside.CreateInBatches(deleted, 250).Error
	}
	return func(*caller) error {
		id := int(last.Add(1))
		if id > productRows {
			return errExhausted
		}
		return app.remove(id)
	}
}
