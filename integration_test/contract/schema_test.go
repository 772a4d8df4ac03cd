package contract_test

import (
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// Each case changes the schema on a third instance. Then the writer, which has not heard, writes.
func TestDDLOnAnotherInstance(t *testing.T) {
	for name, c := range map[string]struct {
		ddl, write string
		read       query
	}{
		"new cascade":  {"ALTER TABLE loose ADD FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE", "DELETE FROM items WHERE id = 1", rows("loose", "id = 1")},
		"new column":   {"ALTER TABLE items ADD extra INT DEFAULT 7 FIRST", "INSERT INTO items VALUES (5, 4, 'd', 40)", item(4)},
		"new unique":   {"ALTER TABLE loose ADD UNIQUE (item_id)", "INSERT INTO loose VALUES (9, 1) ON DUPLICATE KEY UPDATE item_id = 2", rows("loose", "id = 1")},
		"new key":      {"ALTER TABLE loose DROP PRIMARY KEY, ADD PRIMARY KEY (item_id, id)", "UPDATE loose SET item_id = 2 WHERE id = 1", rows("loose", "id = 1 AND item_id = 1")},
		"wider key":    {"ALTER TABLE loose MODIFY id INT", "INSERT INTO loose VALUES (300, 1)", rows("loose", "id = 300")},
		"wider unique": {"ALTER TABLE items MODIFY sku VARCHAR(30)", "UPDATE items SET sku = 'longer than it was' WHERE id = 1", rows("items", "sku = 'longer than it was'")},
		"swap":         {"RENAME TABLE items TO gone, loose TO items", "UPDATE items SET item_id = 5 WHERE id = 1", item(1)},
		"drop":         {"DROP TABLE loose", "DO 1", rows("loose", "id = 1")},
		"lost unique":  {"ALTER TABLE items DROP INDEX sku", "UPDATE items SET sku = 'a' WHERE id = 2", rows("items", "sku = 'a'")},
	} {
		for _, informed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/reader informed=%t", name, informed), func(t *testing.T) {
				f := newFleet(t, "CREATE TABLE loose (id TINYINT PRIMARY KEY, item_id INT NOT NULL)", "INSERT INTO loose VALUES (1, 1)",
					"ALTER TABLE items MODIFY sku VARCHAR(10) COLLATE utf8mb4_bin")
				f.cached(c.read)
				must(t, f.Instance(steady()).Exec(c.ddl).Error)
				if informed { // then it has cached the row anew
					f.same(c.read)(f.reader.DB)
					f.same(c.read)(f.reader.DB)
				}
				must(t, f.writer.Exec(c.write).Error)
				f.agree(c.read, c.read)
			})
		}
	}
}

func TestTableThatComesBackIsCachedAgain(t *testing.T) {
	f := newFleet(t)
	f.Exec("RENAME TABLE items TO away")
	f.agree(item(1))
	f.Exec("RENAME TABLE away TO items")
	f.cached(item(1))
}

// account returns the setup of a new account that has the grants, and the account's name.
func (f fleet) account(grants ...string) (harness.Setup, string) {
	name := f.Database[max(0, len(f.Database)-30):]
	f.Exec("CREATE USER " + name + " IDENTIFIED BY 'secret'")
	f.T.Cleanup(func() { f.Exec("DROP USER " + name) })
	for _, grant := range grants {
		f.Exec("GRANT " + grant + " TO " + name)
	}
	setup := steady()
	setup.DSN = func(c *mysql.Config) { c.User, c.Passwd = name, "secret" }
	return setup, name
}

const stateGrant = "SELECT, INSERT, UPDATE ON cacheplugin_state"

func TestAccountWithOnlyDML(t *testing.T) {
	f := newFleet(t, parts...)
	setup, _ := f.account("SELECT, INSERT, UPDATE, DELETE ON *")
	f.writer = f.Instance(setup)
	f.changes(func(db *gorm.DB) error { return db.Delete(&Item{}, 1).Error }, item(1), part(1), note(1))
}

func TestAccountSeesOnlyWhatItMay(t *testing.T) {
	f := newFleet(t, parts...)
	f.cached(item(1), part(1), note(1))
	setup, name := f.account(stateGrant, "SELECT (id, sku), UPDATE (qty) ON items", "INSERT, SELECT ON notes")
	limited := fleet{&harness.Env{T: t, Plain: f.Open(setup)}, f.Instance(setup), f.Instance(setup)}
	limited.agree(item(1), part(1), as(func(db *gorm.DB, to *Item) *gorm.DB { return db.Select("sku").Take(to, 1) }))
	limited.cached(note(1))
	f.changes(func(*gorm.DB) error { return limited.writer.Exec("UPDATE items SET qty = 0 WHERE id = 1").Error }, item(1))

	f.Exec("REVOKE SELECT ON notes FROM " + name)
	must(t, f.writer.Cache.InvalidateAll(t.Context()))
	limited.agree(part(1), note(2)) // any miss makes an instance reload its catalog
	f.cached(note(1))
	limited.agree(note(1))
}
