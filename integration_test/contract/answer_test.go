package contract_test

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// as is a query that reads into a new T.
func as[T any](read func(db *gorm.DB, dest *T) *gorm.DB) query {
	return func(db *gorm.DB) string {
		dest := new(T)
		done := read(db, dest)
		text, err := json.Marshal(dest)
		return fmt.Sprint(string(text), err, done.RowsAffected, done.Error)
	}
}

func newShop(t *testing.T) fleet {
	f := newFleet(t)
	createShop(f.Env)
	return f
}

func TestNarrowAndWideReadsShareARow(t *testing.T) {
	f := newFleet(t)
	shapes := func(id int) []query {
		return []query{
			as(func(db *gorm.DB, to *Item) *gorm.DB { return db.Select("qty").First(to, id) }),
			as(func(db *gorm.DB, to *Item) *gorm.DB { return db.Omit("qty").First(to, id) }),
			as(func(db *gorm.DB, to *struct{ SKU string }) *gorm.DB { return db.Model(&Item{}).First(to, id) }),
			as(func(db *gorm.DB, to *map[string]any) *gorm.DB { return db.Model(&Item{}).First(to, id) }),
			as(func(db *gorm.DB, to *[]int) *gorm.DB { return db.Model(&Item{}).Where(id).Pluck("qty", to) }),
			as(func(db *gorm.DB, to *Item) *gorm.DB { return db.First(to, id) }),
		}
	}
	f.cached(item(1), shapes(2)[0])
	for _, q := range append(shapes(1), shapes(2)...) {
		f.reader.WantHit(f.same(q))
	}
	f.wantBypass(f.reader, "not_lookup", as(func(db *gorm.DB, to *int64) *gorm.DB { return db.Model(&Item{}).Where(1).Count(to) }))
}

func TestAFailedConditionIsNotAnAbsence(t *testing.T) {
	f := newFleet(t)
	tenant := func(db *gorm.DB) *gorm.DB { return db.Where("qty = ?", 99) }
	f.cached(as(func(db *gorm.DB, to *Item) *gorm.DB { return db.Scopes(tenant).First(to, 1) }))
	f.reader.WantHit(f.same(item(1)))
	f.reader.WantHit(f.same(rows("items", "id = 1 AND qty = 99")))
	f.wantBypass(f.reader, "not_lookup", rows("items", "id = 1 OR qty = 20"))
}

func TestSoftDeletedRow(t *testing.T) {
	f := newShop(t)
	normal := as(func(db *gorm.DB, to *User) *gorm.DB { return db.First(to, 1) })
	unscoped := as(func(db *gorm.DB, to *User) *gorm.DB { return db.Unscoped().First(to, 1) })
	f.changes(func(db *gorm.DB) error { return db.Delete(&User{}, 1).Error }, unscoped, normal)
}

func TestLockingReadsTakeTheirLock(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1))
	for _, strength := range []string{"UPDATE", "SHARE"} {
		must(t, f.reader.Transaction(func(tx *gorm.DB) error {
			must(t, tx.Clauses(clause.Locking{Strength: strength}).First(&Item{}, 1).Error)
			if f.Plain.Exec("SELECT 1 FROM items WHERE id = 1 FOR UPDATE NOWAIT").Error == nil {
				t.Errorf("FOR %s took no lock", strength)
			}
			return nil
		}))
	}
}

func TestPreloadAfterALinkIsRemoved(t *testing.T) {
	f := newShop(t)
	f.Exec("INSERT INTO user_tags VALUES (1, 'go'), (1, 'sql')")
	preload := as(func(db *gorm.DB, to *User) *gorm.DB { return db.Preload("Tags").Preload("Company").First(to, 1) })
	f.cached(rows("users", "id = ?", 1), rows("tags", "code = 'go'"), rows("companies", "id = 1"))
	f.agree(preload)
	must(t, f.writer.Model(&User{Model: gorm.Model{ID: 1}}).Association("Tags").Delete(&Tag{Code: "sql"}))
	f.agree(preload)

	var user User
	f.cached(rows("users", "id = ?", 1))
	f.reader.WantHit(func(db *gorm.DB) { must(t, db.Preload("Company").First(&user, 1).Error) })
	if user.Finds != 1 {
		t.Errorf("AfterFind ran %d times", user.Finds)
	}
}

func TestAwkwardValuesInAnotherZone(t *testing.T) {
	f := newShop(t)
	must(t, f.Plain.Save(&User{Model: gorm.Model{ID: 1, CreatedAt: time.Date(1975, 7, 1, 12, 0, 0, 1000, time.UTC)},
		Big: math.MaxUint64, Balance: "0.1", Avatar: []byte{0}, Prefs: map[string]int{"a": 1}, Score: 1.2345678}).Error)
	// Both are CET today, but only one had summer time in 1975.
	for _, location := range []*time.Location{zone("Europe/Rome"), zone("Europe/Berlin"), time.Local} {
		setup := harness.Setup{DSN: func(c *mysql.Config) { c.Loc = location }}
		var want []User
		must(t, f.Open(setup).Find(&want, []int{1, 3}).Error)
		f.Instance(setup).Warm(func(db *gorm.DB) {
			var got []User
			if must(t, db.Find(&got, []int{1, 3}).Error); !reflect.DeepEqual(got, want) {
				t.Fatalf("in %s: got %+v, want %+v", location, got, want)
			}
			got[0].Avatar[0], got[0].Prefs["a"] = 9, 9 // each caller owns its result
		})
	}
}

func TestCaseInsensitiveKey(t *testing.T) {
	for _, collation := range []string{"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "latin1_swedish_ci", ""} {
		t.Run(collation, func(t *testing.T) {
			if collation != "" {
				collation = " COLLATE " + collation
			}
			f := newFleet(t, "CREATE TABLE words (word VARCHAR(9)"+collation+" PRIMARY KEY, n INT)")
			word := func(text string) query { return rows("words", "word = ?", text) }
			for _, spelling := range []string{"foo", "fóo", "foo ", "FOO"} {
				for _, write := range []string{"INSERT INTO words VALUES (?, 1)", "UPDATE words SET n = 2 WHERE word = ?", "DELETE FROM words WHERE word = ?"} {
					f.agree(word("FOO"), word("foo"), word("foo "), word("fóo"))
					must(t, f.writer.Exec(write, spelling).Error)
					f.agree(word("FOO"), word("foo"), word("foo "), word("fóo"))
				}
			}
			must(t, f.writer.Exec("INSERT INTO words VALUES ('foo', 1)").Error)
			f.cached(word("FOO"), word("foo"))
			must(t, f.writer.Exec("UPDATE words SET n = 3 WHERE word IN (?, ?)", "fóo", "foo ").Error)
			f.cached(word("FOO"), word("foo"))
		})
	}
}

func TestTwoDatabasesOnOneRedis(t *testing.T) {
	f, env := newFleet(t), harness.New(t)
	env.Exec(items[0], "INSERT INTO items VALUES (1, 'other', 0)")
	other := fleet{env, env.Instance(harness.Setup{}), env.Instance(harness.Setup{})}
	f.cached(item(1), item(2))
	other.cached(item(1), item(2))
	f.reader.WantHit(f.same(item(1)))
}

func TestCacheIsWarmAfterARestart(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1))
	must(t, f.reader.Cache.Close())
	must(t, f.writer.Cache.Close())
	f.Instance(steady()).WantHit(f.same(item(1)))
}

func TestUniqueValueMovesToAnotherRow(t *testing.T) {
	f := newFleet(t)
	sku := func(text string) query { return rows("items", "sku = ?", text) }
	f.cached(sku("a"), sku("b"))
	must(t, f.writer.Model(&Item{ID: 1}).Update("sku", "z").Error)
	f.agree(sku("a"))
	f.changes(exec("UPDATE items SET sku = IF(id = 1, 'y', 'z') WHERE id IN (1, 2) ORDER BY id"), sku("z"))
	f.agree(sku("b"), sku("y"))
}
