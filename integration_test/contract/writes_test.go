package contract_test

import (
	"database/sql"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var parts = []string{
	"CREATE TABLE parts (id INT PRIMARY KEY, item_id INT, FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE ON UPDATE CASCADE)",
	"CREATE TABLE notes (id INT PRIMARY KEY, part_id INT, FOREIGN KEY (part_id) REFERENCES parts (id) ON DELETE SET NULL)",
	"INSERT INTO parts VALUES (1, 1), (3, 3)",
	"INSERT INTO notes VALUES (1, 1), (3, 3)",
}

func part(id int) query { return rows("parts", "id = ?", id) }
func note(id int) query { return rows("notes", "id = ?", id) }

func TestEverydayWritesRetireNoTable(t *testing.T) {
	upsert := clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"qty"})}
	one, cascade := []query{item(1)}, []query{item(1), part(1), note(1)}
	for name, c := range map[string]struct {
		write   func(*gorm.DB) *gorm.DB
		changed []query
	}{
		"create":          {func(db *gorm.DB) *gorm.DB { return db.Create(make([]Item, 3)) }, []query{item(4), item(5), item(6)}},
		"save":            {func(db *gorm.DB) *gorm.DB { return db.Save(&Item{ID: 1}) }, one},
		"save a new row":  {func(db *gorm.DB) *gorm.DB { return db.Save(&Item{ID: 9}) }, []query{item(9)}},
		"save collides":   {func(db *gorm.DB) *gorm.DB { return db.Save(&Item{ID: 9, SKU: new("a")}) }, one},
		"updates":         {func(db *gorm.DB) *gorm.DB { return db.Updates(&Item{ID: 1, Qty: 1}) }, one},
		"own key":         {func(db *gorm.DB) *gorm.DB { return db.Model(&Item{ID: 1}).Updates(Item{ID: 1, Qty: 1}) }, one},
		"update column":   {func(db *gorm.DB) *gorm.DB { return db.Model(&Item{ID: 1}).UpdateColumn("qty", gorm.Expr("qty + 1")) }, one},
		"filtered column": {func(db *gorm.DB) *gorm.DB { return db.Model(&Item{}).Where("qty < 25").Update("qty", 99) }, []query{item(1), item(2)}},
		"table and map": {func(db *gorm.DB) *gorm.DB {
			return db.Table("items").Where("sku = ?", "A").Updates(map[string]any{"qty": 1})
		}, one},
		"exec":          {func(db *gorm.DB) *gorm.DB { return db.Exec("UPDATE items SET qty = 1 WHERE id = 1") }, one},
		"upsert by key": {func(db *gorm.DB) *gorm.DB { return db.Clauses(upsert).Create(&Item{ID: 1}) }, one},
		"upsert by sku": {func(db *gorm.DB) *gorm.DB { return db.Clauses(upsert).Create([]Item{{SKU: new("a")}, {SKU: new("z")}}) }, one},
		"do nothing": {func(db *gorm.DB) *gorm.DB {
			return db.Clauses(clause.OnConflict{DoNothing: true}).Create([]Item{{ID: 2}, {ID: 9}})
		}, []query{item(9)}},
		"delete by key":       {func(db *gorm.DB) *gorm.DB { return db.Delete(&Item{}, 1) }, cascade},
		"delete by condition": {func(db *gorm.DB) *gorm.DB { return db.Where("qty = ?", 10).Delete(&Item{}) }, cascade},
	} {
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted} {
			t.Run(name+"/"+level.String(), func(t *testing.T) {
				f := newFleet(t, parts...)
				others := []query{item(3), item(50), part(3), note(3)}
				f.cached(others...)
				f.changes(func(db *gorm.DB) error {
					if level == sql.LevelDefault {
						return c.write(db).Error
					}
					return db.Transaction(func(tx *gorm.DB) error { return c.write(tx).Error }, &sql.TxOptions{Isolation: level})
				}, c.changed...)
				for _, q := range others {
					f.reader.WantHit(f.same(q))
				}
				for table, counts := range f.writer.Cache.Stats() {
					if counts.Retirements > 0 {
						t.Errorf("%q was retired", table)
					}
				}
			})
		}
	}
}

func TestIndirectWrites(t *testing.T) {
	const bump = "UPDATE items SET qty = qty + 1 WHERE id = 1"
	const function = "CREATE FUNCTION bump() RETURNS INT DETERMINISTIC BEGIN " + bump + "; RETURN 1; END"
	for name, c := range map[string]struct {
		schema, write string
		changed       query
	}{
		"truncate":            {"", "TRUNCATE notes", note(1)},
		"cascaded key":        {"", "UPDATE items SET id = 9 WHERE id = 1", part(1)},
		"replace":             {"", "REPLACE INTO items VALUES (9, 'a', 0)", item(1)},
		"view":                {"CREATE VIEW stock AS SELECT * FROM items", "UPDATE stock SET qty = 0", item(1)},
		"procedure":           {"CREATE PROCEDURE bump() " + bump, "CALL bump()", item(1)},
		"function":            {function, "SELECT bump()", item(1)},
		"function in a write": {function, "UPDATE notes SET part_id = bump() WHERE id = 3", item(1)},
		"trigger":             {"CREATE TRIGGER bump AFTER DELETE ON notes FOR EACH ROW " + bump, "DELETE FROM notes WHERE id = 3", item(1)},
		"trigger sets a key":  {"CREATE TRIGGER shift BEFORE INSERT ON items FOR EACH ROW SET NEW.id = 9", "INSERT INTO items (id) VALUES (8)", item(9)},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, parts...)
			// The writer has to learn of the DDL by itself.
			if f.cached(c.changed); c.schema != "" {
				must(t, f.Instance(steady()).Exec(c.schema).Error)
			}
			f.reader.Warm(f.same(c.changed))
			before := c.changed(f.Plain)
			if must(t, f.writer.Raw(c.write).Scan(&[]int{}).Error); c.changed(f.Plain) == before {
				t.Fatal("nothing changed")
			}
			f.cached(c.changed)
		})
	}
}

func TestFunctionCalledByATrigger(t *testing.T) {
	f := newFleet(t, "CREATE FUNCTION bump() RETURNS INT DETERMINISTIC BEGIN UPDATE items SET qty = qty + 1 WHERE id = 1; RETURN 1; END",
		"CREATE TABLE others (id INT PRIMARY KEY)", "CREATE TRIGGER indirect AFTER INSERT ON others FOR EACH ROW SET @n = bump()")
	f.changes(exec("INSERT INTO others VALUES (1)"), item(1))
}

func TestSeveralStatementsInOneText(t *testing.T) {
	f := newFleet(t)
	setup := steady()
	setup.DSN = func(c *mysql.Config) { c.MultiStatements, c.InterpolateParams = true, true }
	f.writer = f.Instance(setup)
	f.changes(func(db *gorm.DB) error {
		if db.Exec("UPDATE items SET qty = ? WHERE id = ?; DELETE FROM items WHERE id = ?; SELECT nope", 0, 1, 2).Error == nil {
			t.Error("the last statement did not fail")
		}
		return nil
	}, item(1), item(2))
}

func TestTransactionsThatTheCacheDidNotBegin(t *testing.T) {
	f := newFleet(t)
	f.changes(func(db *gorm.DB) error {
		pool, err := db.DB()
		must(t, err)
		tx, err := pool.Begin()
		must(t, err)
		db = db.WithContext(t.Context())
		db.Statement.ConnPool = tx
		must(t, db.Model(&Item{ID: 1}).Update("qty", 11).Error)
		f.agree(item(1), item(1))
		return tx.Commit()
	}, item(1))
	f.changes(func(*gorm.DB) error {
		return f.Instance(steady()).Connection(func(conn *gorm.DB) error {
			must(t, conn.Exec("BEGIN").Exec("DELETE FROM items WHERE id = 2").Exec("ROLLBACK").Exec("BEGIN").Exec("DELETE FROM items WHERE id = 3").Error)
			f.agree(item(2), item(3), item(3))
			return conn.Exec("COMMIT").Error
		})
	}, item(3))
	if f.Plain.Take(&Item{}, 2).Error != nil {
		t.Error("a write that was rolled back has been committed")
	}
}

func TestOneConnectionIsEnough(t *testing.T) {
	for name, config := range map[string]gorm.Config{"default": {}, "prepared": {PrepareStmt: true, SkipDefaultTransaction: true}} {
		t.Run(name, func(t *testing.T) {
			f, setup := newFleet(t, parts...), steady()
			setup.GORM = config
			f.writer = f.Instance(setup)
			pool, err := f.writer.DB.DB()
			must(t, err)
			pool.SetMaxOpenConns(1)
			f.changes(exec("UPDATE items SET qty = 0 WHERE qty = ?", 10), item(1))
			f.changes(func(db *gorm.DB) error {
				return db.Transaction(func(tx *gorm.DB) error {
					must(t, f.reader.Exec("CREATE TABLE later (id INT PRIMARY KEY)").Error) // the writer must reload its catalog
					return tx.Exec("INSERT INTO later VALUES (1)").Delete(&Item{}, 1).Error
				})
			}, item(1), note(1))
			f.changes(func(db *gorm.DB) error { return db.Connection(exec("ALTER TABLE items ADD extra INT")) }, item(2))
		})
	}
}

func TestImpatientLockingReadsLeaveTheTableCached(t *testing.T) {
	for _, option := range []string{"NOWAIT", "SKIP LOCKED"} {
		t.Run(option, func(t *testing.T) {
			f := newFleet(t)
			f.cached(item(1))
			f.wantBypass(f.writer, "locking_read", as(func(db *gorm.DB, to *Item) *gorm.DB {
				return db.Clauses(clause.Locking{Strength: "UPDATE", Options: option}).Take(to, 1)
			}))
			f.reader.WantHit(f.same(item(1)))
			f.same(item(2))(f.reader.DB)
			f.reader.WantHit(f.same(item(2)))
		})
	}
}

// A connection's writes are seen whatever its session, and its reads bypass the cache while that differs.
func TestSessionChanges(t *testing.T) {
	for name, c := range map[string]struct{ change, undo string }{
		"time zone":   {"SET time_zone = '+05:00'", "SET time_zone = DEFAULT"},
		"autocommit":  {"SET autocommit = 0", "SET autocommit = 1"},
		"lock tables": {"LOCK TABLES items WRITE", "UNLOCK TABLES"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			pool, err := f.writer.DB.DB()
			must(t, err)
			pool.SetMaxOpenConns(1)
			f.cached(item(1))
			before := f.same(item(1))
			must(t, f.writer.Exec(c.change).Error)
			if got := f.writer.Observe(before)[0]; got.Source != cacheplugin.Bypass || got.Reason.String() != "session_changed" {
				t.Errorf("got %v, want a bypass for session_changed", got)
			}
			must(t, f.writer.Exec("UPDATE items SET qty = 11 WHERE id = 1").Exec(c.undo).Error)
			f.cached(item(1))
		})
	}
	t.Run("temporary table", func(t *testing.T) {
		f := newFleet(t)
		pool, err := f.writer.DB.DB()
		must(t, err)
		pool.SetMaxOpenConns(1)
		must(t, f.writer.Exec("CREATE TEMPORARY TABLE scratch (id INT)").Error)
		f.changes(exec("UPDATE items SET qty = 11 WHERE id = 1"), item(1))
		must(t, f.writer.Exec("CREATE TEMPORARY TABLE items (id INT, sku VARCHAR(10), qty INT)").Error)
		f.wantBypass(f.writer, "session_changed", item(9))
		f.reader.Warm(f.same(item(1)))
	})
	t.Run("harmless", func(t *testing.T) {
		f := newFleet(t)
		must(t, f.writer.Exec("SET @a = 1, foreign_key_checks = 1").Error)
		f.cached(item(1))
	})
	t.Run("autocommit off in the DSN", func(t *testing.T) {
		f := newFleet(t)
		odd := f.Instance(harness.Setup{DSN: func(c *mysql.Config) { c.Params = map[string]string{"autocommit": "0"} }})
		f.wantBypass(odd, "session_changed", item(1))
	})
}

// On MySQL the last write changes both rows.
func TestPreparedWriteThatWasOnceGivenANumber(t *testing.T) {
	f := newFleet(t, "CREATE TABLE words (word VARCHAR(9) PRIMARY KEY, n INT)", "INSERT INTO words VALUES ('a', 0), ('b', 0)")
	writer := f.Instance(harness.Setup{GORM: gorm.Config{PrepareStmt: true}, DSN: func(c *mysql.Config) { c.Params = map[string]string{"sql_mode": "''"} }})
	pool, err := writer.DB.DB()
	must(t, err)
	pool.SetMaxOpenConns(1)
	const text = "UPDATE words SET n = n + 1 WHERE word = ?"
	// GORM keeps a statement on its connection only if it was prepared outside a transaction.
	_, err = writer.ConnPool.ExecContext(t.Context(), text, "none")
	must(t, err)
	must(t, writer.Exec(text, 0).Error)
	both := rows("words", "word IN ('a', 'b')")
	f.cached(both)
	must(t, writer.Exec(text, "a").Error)
	f.cached(both)
}
