package contract_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

func (d *dice) user() *User {
	return &User{
		Email: pick(d, nil, new(d.email()), new(d.email())), Name: d.name(), Age: d.IntN(5), Active: d.IntN(2) == 0,
		Score: pick[float32](d, 0, 1.2345678, -1e20), Balance: pick(d, "0", "-0.0001", "12345678901234567890.1234"),
		Big: pick[uint64](d, 0, 1<<53+1, math.MaxUint64), Avatar: pick(d, nil, []byte{}, []byte{0, 0xff}),
		Note: sql.NullString{String: d.name(), Valid: d.IntN(2) == 0}, Prefs: pick(d, nil, map[string]int{"a": d.IntN(9)}),
		Born: pick(d, nil, new(time.Unix(int64(d.Int32N(2e9)), 999_999_000).UTC())), CompanyID: pick(d, nil, new(int32(1+d.IntN(4)))),
	}
}

// keyed returns a user with a key, or sometimes without.
func (d *dice) keyed() *User {
	user := d.user()
	user.ID = uint(pick(d, d.id(), d.id(), 0))
	return user
}

func (d *dice) model() *User { return &User{Model: gorm.Model{ID: uint(d.id())}} }

// condition narrows a write of users in one of many ways.
func (d *dice) condition(db *gorm.DB) *gorm.DB {
	db = db.Session(&gorm.Session{})
	return pick(d, db.Where("id = ?", d.spelling()), db.Where(d.ids()), db.Where("age = ?", d.IntN(5)), db.Where("email = ?", d.email()),
		db.Where("id = ?", d.id()).Or("name = ?", d.name()), db.Where("id = ?", fmt.Sprint("0", d.id())), db.Where("id = ?", float64(d.id())),
		db.Where("id BETWEEN ? AND 6", d.id()), db.Where("age < ?", d.IntN(5)).Order("id DESC").Limit(1),
		db.Where("id IN (?)", db.Model(&Order{}).Select("user_id").Where("total = ?", d.IntN(5))))
}

func (d *dice) conflict() clause.Expression {
	return pick[clause.Expression](d, clause.OnConflict{DoNothing: true}, clause.OnConflict{UpdateAll: true}, clause.Insert{Modifier: "IGNORE"},
		clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"age", "email"})},
		clause.OnConflict{DoUpdates: clause.Assignments(map[string]any{"age": gorm.Expr("age + 1")})},
		clause.OnConflict{DoUpdates: clause.Assignments(map[string]any{"email": d.email()})})
}

func (d *dice) create(db *gorm.DB, value any) { d.note(value, db.Create(value)) }

func (d *dice) exec(db *gorm.DB, text string, args ...any) { d.note(nil, db.Exec(text, args...)) }

var writes = []operation{
	{"create", func(db *gorm.DB, d *dice) { d.create(db, d.keyed()) }},
	{"create batch", func(db *gorm.DB, d *dice) { d.create(db, []*User{d.user(), pick(d, d.user(), d.keyed())}) }},
	{"create in batches", func(db *gorm.DB, d *dice) {
		companies := []Company{{Name: d.name()}, {ID: int32(pick(d, 0, d.id()))}, {Name: "z"}}
		d.note(companies, db.CreateInBatches(companies, 2))
	}},
	{"create from a map", func(db *gorm.DB, d *dice) {
		d.note(nil, db.Table("companies").Create(map[string]any{"id": d.spelling(), "name": d.name()}))
	}},
	{"create with associations", func(db *gorm.DB, d *dice) {
		user := d.keyed()
		user.Company, user.Orders = &Company{ID: int32(pick(d, 0, d.id()))}, []Order{{Total: 1}, {ID: uint64(d.id())}}
		user.Tags = []Tag{{Code: d.code()}}
		d.create(db.Session(&gorm.Session{FullSaveAssociations: d.IntN(2) == 0}), user)
	}},
	{"upsert", func(db *gorm.DB, d *dice) { d.create(db.Clauses(d.conflict()), d.keyed()) }},
	{"upsert batch", func(db *gorm.DB, d *dice) {
		d.create(db.Clauses(d.conflict()), []*User{d.keyed(), d.keyed(), d.user()})
	}},
	{"save", func(db *gorm.DB, d *dice) {
		value := pick[any](d, d.keyed(), &Tag{d.code(), d.IntN(9)}, &Token{d.token(), d.IntN(9)},
			&Line{uint64(d.id()), pick[int8](d, 1, 2, 3), d.IntN(9)}, []Order{{uint64(d.id()), uint(d.id()), d.IntN(5)}})
		d.note(value, db.Save(value))
	}},
	{"first or create", func(db *gorm.DB, d *dice) {
		into[Company](d, db.Assign(Company{Name: d.name()}).FirstOrCreate, Company{ID: int32(d.id())})
	}},
	{"update by key", func(db *gorm.DB, d *dice) { d.note(nil, db.Model(d.model()).Updates(d.keyed())) }},
	{"update by condition", func(db *gorm.DB, d *dice) {
		d.note(nil, d.condition(db.Model(&User{})).Update("age", pick[any](d, d.IntN(5), gorm.Expr("(age + 1) % 5"))))
	}},
	{"update a unique value", func(db *gorm.DB, d *dice) {
		d.note(nil, d.condition(db.Table("users")).UpdateColumn("email", pick[any](d, d.email(), nil)))
	}},
	{"undelete", func(db *gorm.DB, d *dice) {
		d.note(nil, db.Unscoped().Model(&User{}).Where(d.ids()).Update("deleted_at", nil))
	}},
	{"move a key", func(db *gorm.DB, d *dice) {
		d.note(nil, db.Table(pick(d, "users", "companies", "orders")).Where("id = ?", d.id()).Update("id", pick[any](d, d.id(), gorm.Expr("id + 3"))))
		d.note(nil, db.Model(&Line{}).Where("order_id = ? AND no = 1", d.id()).Update("no", 3))
	}},
	{"text key", func(db *gorm.DB, d *dice) {
		d.exec(db, "INSERT IGNORE INTO tags VALUES (?, 1)", d.code())
		d.exec(db, pick(d, "UPDATE tags SET uses = uses + 1 WHERE code = ?", "DELETE FROM tags WHERE code = ?", "UPDATE tags SET code = 'GO' WHERE code = ?"), d.code())
	}},
	{"binary key", func(db *gorm.DB, d *dice) {
		d.exec(db, pick(d, "REPLACE INTO tokens VALUES (?, 7)", "DELETE FROM tokens WHERE id = ?"), d.token()[:pick(d, 16, 3)])
	}},
	{"lines", func(db *gorm.DB, d *dice) {
		d.create(db.Clauses(clause.OnConflict{UpdateAll: true}), []Line{{uint64(d.id()), 1, d.IntN(9)}, {1, 2, d.IntN(9)}})
	}},
	{"soft delete", func(db *gorm.DB, d *dice) { d.note(nil, d.condition(db).Delete(&User{})) }},
	{"cascading delete", func(db *gorm.DB, d *dice) { d.note(nil, d.condition(db.Unscoped()).Delete(&User{})) }},
	{"delete by key", func(db *gorm.DB, d *dice) { d.note(nil, db.Delete(pick[any](d, &Company{}, &Order{}), d.id())) }},
	{"delete with associations", func(db *gorm.DB, d *dice) { d.note(nil, db.Select("Orders", "Tags").Delete(d.model())) }},
	{"association mode", func(db *gorm.DB, d *dice) {
		orders, tags := db.Model(d.model()).Association("Orders"), db.Model(d.model()).Association("Tags")
		d.noteError(nil, 0, pick(d, orders.Append, orders.Replace, orders.Delete)(&Order{ID: uint64(d.id())}))
		d.noteError(nil, 0, pick(d, tags.Append, tags.Replace, tags.Delete)(&Tag{Code: d.code()}))
	}},
	{"generic", func(db *gorm.DB, d *dice) {
		rows, err := gorm.G[Order](db).Where("user_id = ?", d.id()).Update(db.Statement.Context, "total", d.IntN(5))
		d.noteError(nil, int64(rows), err)
	}},
	{"exec", func(db *gorm.DB, d *dice) {
		d.exec(db, pick(d, "UPDATE users u SET u.age = 4 - age WHERE u.id = ?", "REPLACE INTO users (id, email) VALUES (?, 'u2@x')",
			"UPDATE users JOIN orders ON user_id = users.id SET total = age, age = 1 WHERE orders.id = ?",
			"DELETE orders FROM orders JOIN users ON user_id = users.id WHERE users.id = ?", "INSERT INTO companies SET name = 's', id = ? + 1",
			"INSERT INTO orders (user_id, total) SELECT id, age FROM users WHERE id = ?", "UPDATE /* c */ companies SET name = CONCAT('x', id) WHERE NOT id = ?",
			"INSERT INTO tallies VALUES (? % 3 + 1, 1) ON DUPLICATE KEY UPDATE qty = qty + 1", "UPDATE users SET nope = 1 WHERE id = ?"), d.id())
	}},
	{"write as a query", func(db *gorm.DB, d *dice) {
		db = db.Raw("UPDATE orders SET total = total + 1 WHERE "+pick(d, "id", "user_id")+" = ?", d.id())
		into[[]Order](d, pick(d, db.Find, scan(db)))
	}},
}

// write makes one random write.
func (d *dice) write(db *gorm.DB) {
	chosen := pick(d, writes...)
	d.names = append(d.names, chosen.name)
	chosen.do(db.Session(&gorm.Session{}), d)
}

var errRollBack = errors.New("roll back")

// transact writes in a transaction, reads its own writes, and may nest another or roll back.
func (d *dice) transact(db *gorm.DB, depth int) {
	level := pick(d, sql.LevelDefault, sql.LevelReadCommitted, sql.LevelSerializable)
	d.noteError(nil, 0, db.Transaction(func(tx *gorm.DB) error {
		if d.write(tx); depth > 0 && d.IntN(2) == 0 {
			d.transact(tx, depth-1)
		}
		d.write(tx)
		sweeps[0].do(tx, d)
		return pick(d, nil, nil, errRollBack)
	}, &sql.TxOptions{Isolation: level}))
}

// ways are the settings in which writes are made.
var ways = []operation{
	{"plain", func(db *gorm.DB, d *dice) { d.write(db) }},
	{"plain twice", func(db *gorm.DB, d *dice) { d.write(db); d.write(db) }},
	{"session", func(db *gorm.DB, d *dice) {
		d.write(db.Session(&gorm.Session{SkipDefaultTransaction: d.IntN(2) == 0, PrepareStmt: d.IntN(2) == 0}))
	}},
	{"transaction", func(db *gorm.DB, d *dice) { d.transact(db, 2) }},
	{"savepoint", func(db *gorm.DB, d *dice) {
		tx := db.Begin()
		d.write(tx)
		d.write(tx.SavePoint("here"))
		d.write(tx.RollbackTo("here"))
		d.noteError(nil, 0, tx.Commit().Error)
	}},
	{"connection", func(db *gorm.DB, d *dice) {
		d.noteError(nil, 0, db.Connection(func(conn *gorm.DB) error {
			conn = conn.Session(&gorm.Session{SkipDefaultTransaction: d.IntN(2) == 0})
			if d.write(conn); d.IntN(2) == 0 {
				d.transact(conn, 1)
			}
			return nil
		}))
	}},
	{"migration", func(db *gorm.DB, d *dice) {
		if d.write(db); d.IntN(3) > 0 {
			return
		}
		type Order struct {
			Extra int `gorm:"default:7"`
		}
		switch migrator := db.Migrator(); {
		case d.IntN(3) == 0:
			d.exec(db, "TRUNCATE "+pick(d, "tags", "tokens", "`lines`"))
		case migrator.HasColumn(&Order{}, "Extra"):
			d.noteError(nil, 0, migrator.DropColumn(&Order{}, "Extra"))
		default:
			d.noteError(nil, 0, migrator.AddColumn(&Order{}, "Extra"))
		}
	}},
}
