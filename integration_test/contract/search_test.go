package contract_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"
)

// inTurn returns a write that runs statements one after another.
func inTurn(statements ...string) func(*gorm.DB) error {
	return func(db *gorm.DB) error {
		for _, statement := range statements {
			if err := db.Exec(statement).Error; err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
		}
		return nil
	}
}

func inTransaction(statements ...string) func(*gorm.DB) error {
	return func(db *gorm.DB) error { return db.Transaction(inTurn(statements...)) }
}

// Each condition selects row 1 for the writer. On another connection, or a moment later, it selects row 2
// instead, so the count of the rows does not give the mistake away.
func TestConditionsThatAnotherConnectionCannotRepeat(t *testing.T) {
	const update = "UPDATE items SET sku = NULL WHERE "
	for name, statements := range map[string][]string{
		"subquery":            {"UPDATE picks SET item_id = 1", update + "id IN (SELECT item_id FROM picks)"},
		"scalar subquery":     {"UPDATE picks SET item_id = 1", update + "qty > 0 AND id = (SELECT MAX(item_id) FROM picks)"},
		"correlated subquery": {"UPDATE picks SET item_id = 1", "DELETE FROM items WHERE EXISTS (SELECT 1 FROM picks WHERE item_id = items.id)"},
		"subquery under OR":   {"UPDATE picks SET item_id = 1", update + "qty < 0 OR id IN (SELECT item_id FROM picks)"},
		"variable":            {"SET @pick = 1", update + "id = COALESCE(@pick, 2)"},
		"last insert ID":      {"DO LAST_INSERT_ID(1)", update + "id = 2 - LAST_INSERT_ID()"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, "CREATE TABLE picks (id INT PRIMARY KEY, item_id INT)", "INSERT INTO picks VALUES (1, 2)")
			f.changes(inTransaction(statements...), item(1))
		})
	}
}

// The server's clock stands still for a statement. This one sleeps past the moment at which row 1 expires and
// row 2 starts, so that a later query with its condition would find row 2 in place of row 1.
func TestConditionsOnTheClock(t *testing.T) {
	for _, clock := range []string{"NOW(6)", "CURRENT_TIMESTAMP(6)", "LOCALTIME(6)", "FROM_UNIXTIME(UNIX_TIMESTAMP(NOW(6)))"} {
		for place, within := range map[string]func(...string) func(*gorm.DB) error{"alone": inTurn, "in a transaction": inTransaction} {
			t.Run(clock+" "+place, func(t *testing.T) {
				f := newFleet(t, "CREATE TABLE offers (id INT PRIMARY KEY, opens DATETIME(6), closes DATETIME(6), taken INT)",
					"INSERT INTO offers VALUES (1, '2001-01-01', '2001-01-01', 0), (2, '2001-01-01', '2101-01-01', 0)")
				taken := func(db *gorm.DB) string {
					var n int
					err := db.Raw("SELECT taken FROM offers WHERE id = 1").Scan(&n).Error
					return fmt.Sprint(n, err)
				}
				f.changes(func(db *gorm.DB) error {
					// The cache does not hear of this write, which leaves the column that is read as it was.
					f.Exec("UPDATE offers SET closes = IF(id = 1, NOW(6) + INTERVAL 1 SECOND, closes), opens = IF(id = 2, NOW(6) + INTERVAL 1 SECOND, opens)")
					return within("UPDATE offers SET taken = 1 + SLEEP(1.1) WHERE opens <= " + clock + " AND closes > " + clock)(db)
				}, taken)
			})
		}
	}
}

// Another connection sees the foreign keys as they were before the transaction, and so cannot tell by
// itself where a cascade leads.
func TestCascadeAfterEarlierChanges(t *testing.T) {
	const deleteItem = "DELETE FROM items WHERE id = 1"
	for name, c := range map[string]struct {
		statements []string
		changed    []query
	}{
		"a child was moved in":      {[]string{"UPDATE parts SET item_id = 1 WHERE id = 3", deleteItem}, []query{part(1), part(3), note(1), note(3)}},
		"a child was moved out":     {[]string{"UPDATE parts SET item_id = 2 WHERE id = 1", deleteItem}, []query{item(1), part(1)}},
		"a grandchild was moved in": {[]string{"UPDATE notes SET part_id = 1 WHERE id = 3", deleteItem}, []query{part(1), note(1), note(3)}},
		"a child was inserted": {[]string{"INSERT INTO parts VALUES (5, 1)", "UPDATE notes SET part_id = 5 WHERE id = 3", deleteItem},
			[]query{part(1), note(1), note(3)}},
		"the parent came to match": {[]string{"UPDATE items SET qty = 20 WHERE id = 1", "DELETE FROM items WHERE qty = 20"},
			[]query{item(1), item(2), part(1), note(1)}},
		"the parent got another key": {[]string{"UPDATE items SET id = 9 WHERE id = 1", "DELETE FROM items WHERE id = 9"},
			[]query{item(1), part(1), note(1)}},
		"the parents swapped keys": {[]string{"UPDATE items SET id = 9 WHERE id = 1", "UPDATE items SET id = 1 WHERE id = 3", deleteItem},
			[]query{item(1), item(3), part(1), part(3), note(3)}},
		"an upsert moved a child": {[]string{"INSERT INTO parts VALUES (3, 1) ON DUPLICATE KEY UPDATE item_id = 1", deleteItem}, []query{part(3), note(3)}},
		"a savepoint came between": {[]string{"UPDATE parts SET item_id = 1 WHERE id = 3", "SAVEPOINT s", deleteItem, "ROLLBACK TO s", deleteItem},
			[]query{part(3), note(3)}},
		"a trigger moved a child":  {[]string{"INSERT INTO moves VALUES (3)", deleteItem}, []query{part(3), note(3)}},
		"a subtree was moved in":   {[]string{"UPDATE nodes SET parent = 1 WHERE id = 3", "DELETE FROM nodes WHERE id = 1"}, []query{rows("nodes", "id = 4")}},
		"a replace ends a subtree": {[]string{"UPDATE nodes SET parent = 1 WHERE id = 3", "REPLACE INTO nodes VALUES (1, NULL)"}, []query{rows("nodes", "id = 4")}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, append(slices.Clone(parts),
				"CREATE TABLE nodes (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES nodes (id) ON DELETE CASCADE)",
				"INSERT INTO nodes VALUES (1, NULL), (2, NULL), (3, 2), (4, 3)",
				"CREATE TABLE moves (id INT PRIMARY KEY)",
				"CREATE TRIGGER move AFTER INSERT ON moves FOR EACH ROW UPDATE parts SET item_id = 1 WHERE id = NEW.id")...)
			f.changes(inTransaction(c.statements...), c.changed...)
		})
	}
}

// With a step of 5 the three rows get the keys 6, 11 and 16, of which the server reports only the first.
func TestAutoIncrementIncrement(t *testing.T) {
	const into = "INTO items (qty) VALUES (1), (2), (3)"
	const insert, set = "INSERT " + into, "SET auto_increment_increment = 5"
	generated := []query{item(6), item(11), item(16)}
	t.Run("in the DSN", func(t *testing.T) {
		f, setup := newFleet(t), steady()
		setup.DSN = func(c *mysql.Config) { c.Params = map[string]string{"auto_increment_increment": "5"} }
		f.writer = f.Instance(setup)
		f.cached(item(7))
		f.changes(exec(insert), generated...)
		f.changes(func(db *gorm.DB) error { return db.Create(make([]Item, 2)).Error }, item(21), item(26))
		f.reader.WantHit(f.same(item(7)))
	})
	for name, c := range map[string]struct {
		// earlier runs before the keys are cached as absent, since it drops every entry.
		earlier []string
		write   func(*gorm.DB) error
		// only is the server that has the syntax, unless both do.
		only string
	}{
		"set on the pool":      {write: inTurn(set, insert)},
		"set in a transaction": {write: inTransaction(set, insert)},
		"set by a procedure":   {earlier: []string{"CALL widen()"}, write: exec(insert)},
		"set by a hint":        {write: exec("INSERT /*+ SET_VAR(auto_increment_increment = 5) */ " + into), only: "MySQL"},
		"set for a statement":  {write: exec("SET STATEMENT auto_increment_increment = 5 FOR " + insert), only: "MariaDB"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, "CREATE PROCEDURE widen() "+set)
			if c.only != "" && (c.only == "MariaDB") != f.MySQL.IsMariaDB() {
				t.Skip("only", c.only, "has this syntax")
			}
			pool, err := f.writer.DB.DB()
			must(t, err)
			pool.SetMaxOpenConns(1)
			// The connection has written with the usual step before.
			f.changes(exec("UPDATE items SET qty = 11 WHERE id = 1"), item(1))
			must(t, inTurn(c.earlier...)(f.writer.DB))
			for _, q := range generated {
				f.reader.Warm(f.same(q))
			}
			must(t, c.write(f.writer.DB))
			must(t, f.Plain.Take(&Item{}, 16).Error)
			f.agree(generated...)
		})
	}
}
