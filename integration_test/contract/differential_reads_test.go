package contract_test

import (
	"database/sql"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/cacheplugin/cacheplugin"
)

func (d *dice) id() int       { return 1 + d.IntN(pick(d, 5, 12)) }
func (d *dice) ids() []int    { return []int{d.id(), d.id(), d.id(), d.id()}[d.IntN(4):] }
func (d *dice) email() string { return fmt.Sprintf("%s%d@x", pick(d, "u", "u", "U"), d.IntN(12)) }
func (d *dice) name() string  { return pick(d, "", "n1", "N1", "n2", "n2 ", "ñ1") }
func (d *dice) code() string  { return pick(d, "go", "GO", "gó", "go ", "sql", "c", "a|b:c", "") }
func (d *dice) token() []byte { return token(d.IntN(4)) }

func token(n int) []byte { return append([]byte{byte(n), 0xff, '\''}, make([]byte, 13)...) }

// spelling returns a key as one of the Go values that select it.
func (d *dice) spelling() any {
	id := d.id()
	return pick[any](d, id, uint8(id), int64(id), uint64(id), &id, fmt.Sprint(id), sql.NullInt64{Int64: int64(id), Valid: true})
}

// into runs a finisher on a new T.
func into[T any](d *dice, finish func(any, ...any) *gorm.DB, conds ...any) {
	dest := new(T)
	d.note(dest, finish(dest, conds...))
}

func one(d *dice, db *gorm.DB) func(any, ...any) *gorm.DB {
	return pick(d, db.First, db.Take, db.Last, db.Find)
}

func scan(db *gorm.DB) func(any, ...any) *gorm.DB {
	return func(dest any, _ ...any) *gorm.DB { return db.Scan(dest) }
}

func upTo(n int) (ids []int) {
	for id := range n {
		ids = append(ids, id+1)
	}
	return ids
}

// sweeps read every key that a program is likely to write.
var sweeps = []operation{
	{"users", func(db *gorm.DB, d *dice) { into[[]User](d, db.Unscoped().Order("id").Find, upTo(90)) }},
	{"companies", func(db *gorm.DB, d *dice) { into[[]Company](d, db.Order("id").Find, upTo(30)) }},
	{"orders", func(db *gorm.DB, d *dice) { into[[]Order](d, db.Order("id").Find, upTo(60)) }},
	{"tallies", func(db *gorm.DB, d *dice) { into[[]Tally](d, db.Order("id").Find, upTo(3)) }},
	{"lines", func(db *gorm.DB, d *dice) {
		into[[]Line](d, db.Order("order_id, no").Find, "order_id IN ? AND no IN ?", upTo(12), upTo(3))
	}},
	{"tokens", func(db *gorm.DB, d *dice) {
		into[[]Token](d, db.Order("id").Find, "id IN ?", []any{token(0), token(1), token(2), token(3)})
	}},
	{"tags", func(db *gorm.DB, d *dice) {
		d.mayBypass = true // while an accented key is stored
		for _, code := range []string{"go", "go ", "sql", "c", "a|b:c"} {
			into[Tag](d, db.Take, "code = ?", code)
		}
	}},
}

type brief struct {
	Name string
	Age  *int8
}

var reads = []operation{
	{"inline key", func(db *gorm.DB, d *dice) { into[User](d, one(d, db), d.id()) }},
	{"key spellings", func(db *gorm.DB, d *dice) {
		into[User](d, one(d, db.Where(pick(d, "id = ?", "`id`=?", "users.id = ?", "(id = ?)", "id IN (?)"), d.spelling())))
	}},
	{"odd keys", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[Company](d, one(d, db), "id = ?", pick[any](d, "01", "1abc", 1.0, 1.5, true, nil, -1, 1<<40, " 2", "", []byte("1")))
	}},
	{"struct and map conditions", func(db *gorm.DB, d *dice) {
		into[User](d, one(d, db), pick[any](d, &User{Model: gorm.Model{ID: uint(d.id())}}, map[string]any{"id": d.id(), "age": d.IntN(4)},
			clause.Eq{Column: clause.PrimaryColumn, Value: d.id()}))
	}},
	{"used destination", func(db *gorm.DB, d *dice) {
		user := d.user()
		user.ID = uint(d.id())
		d.note(user, one(d, db)(user))
		users := []User{*d.user(), *d.user()}
		d.note(&users, db.Order("id").Find(&users, d.ids()))
	}},
	{"list", func(db *gorm.DB, d *dice) { into[[]*User](d, db.Find, d.ids()) }},
	{"ordered list", func(db *gorm.DB, d *dice) {
		into[[]Order](d, db.Order(pick(d, "id", "id DESC")).Limit(pick(d, -1, 1, 2)).Find, d.ids())
	}},
	{"first of a list", func(db *gorm.DB, d *dice) { into[User](d, pick(d, db.First, db.Last), d.ids()) }},
	{"list on another index", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[[]Order](d, db.Select(pick(d, "id", "id, user_id", "total")).Order(pick(d, "", "total, id")).Find, d.ids())
	}},
	{"extra condition", func(db *gorm.DB, d *dice) {
		condition := pick(d, "age = ?", "age > ?", "age <= ?", "age <> ?", "company_id = ?", "company_id <> ?", "active = ?", "company_id IS NULL AND age >= ?")
		into[User](d, one(d, db.Where(condition, d.IntN(4))), d.id())
	}},
	{"text condition", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[User](d, one(d, db.Where(pick(d, "name = ?", "name <> ?", "name > ?", "name LIKE ?", "note = ?"), d.name())), d.id())
	}},
	{"or, not and offset", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		db = db.Order("id").Where("id IN ?", d.ids()).Session(&gorm.Session{})
		into[[]User](d, pick(d, db.Or("age = ?", 2), db.Not("age = ?", 2), db.Offset(1).Limit(2), db.Limit(0), db.Distinct("id", "age")).Find)
	}},
	{"unique key", func(db *gorm.DB, d *dice) {
		into[User](d, one(d, db.Unscoped()), "email = ?", d.email())
		d.mayMiss = d.results[0].Rows == 0 // a value that no row has is asked for every time
	}},
	{"unique keys", func(db *gorm.DB, d *dice) {
		d.mayMiss = true
		into[[]User](d, db.Order("id").Find, "email IN ?", []string{d.email(), d.email(), d.email()})
	}},
	{"column list", func(db *gorm.DB, d *dice) {
		into[User](d, one(d, pick(d, db.Select("age", "name"), db.Select("big"), db.Omit("prefs", "id"), db.Select("users.*"))), d.id())
	}},
	{"smaller struct", func(db *gorm.DB, d *dice) { into[brief](d, one(d, db.Model(&User{})), d.id()) }},
	{"map", func(db *gorm.DB, d *dice) {
		into[map[string]any](d, db.Table("users").Take, "id = ?", d.id())
		into[[]map[string]any](d, db.Model(&Order{}).Order("id").Find, d.ids())
	}},
	{"pluck and count", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		var names []sql.NullString
		var count int64
		d.note(&names, db.Model(&User{}).Where(d.ids()).Order("id").Pluck(pick(d, "name", "big", "score", "born"), &names))
		d.note(&count, db.Model(&User{}).Where(d.ids()).Count(&count))
	}},
	{"raw", func(db *gorm.DB, d *dice) {
		into[User](d, scan(db.Raw("SELECT * FROM users WHERE id = ?", d.id())))
		into[Order](d, db.Raw(fmt.Sprint("select * from orders where id = ", d.id())).First)
		into[brief](d, scan(db.Raw("SELECT name, age FROM users WHERE id = @id", sql.Named("id", d.id()))))
	}},
	{"driver values", func(db *gorm.DB, d *dice) {
		// An argument and a literal use different protocols, which round a FLOAT differently.
		const text = "SELECT id, big, score, active, born, balance, avatar FROM users WHERE id = "
		var v [7]any
		row := pick(d, db.Raw(text+"?", d.id()), db.Raw(fmt.Sprint(text, d.id()))).Row()
		d.noteError(&v, 0, row.Scan(&v[0], &v[1], &v[2], &v[3], &v[4], &v[5], &v[6]))
	}},
	{"preload", func(db *gorm.DB, d *dice) { into[[]User](d, db.Preload("Company").Order("id").Find, d.ids()) }},
	{"preload all", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[User](d, db.Preload(clause.Associations).First, d.id())
	}},
	{"text key", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[Tag](d, one(d, db), "code = ?", pick(d, d.code(), d.code(), "much too long"))
		// Another text, since MySQL casts to a number whatever a prepared statement gets after one.
		into[Tag](d, db.First, "`code` = ?", 0)
		into[[]Tag](d, db.Order("code").Find, "code IN ?", []string{d.code(), d.code(), d.code()})
	}},
	{"binary key", func(db *gorm.DB, d *dice) { into[Token](d, one(d, db), "id = ?", d.token()[:pick(d, 16, 16, 3)]) }},
	{"composite key", func(db *gorm.DB, d *dice) {
		into[Line](d, one(d, db), &Line{OrderID: uint64(d.id()), No: pick[int8](d, 1, 2)})
		into[[]Line](d, db.Order("order_id, no").Find, "(order_id, no) IN ?", [][]any{{d.id(), 2}, {d.id(), 1}})
	}},
	{"generic", func(db *gorm.DB, d *dice) {
		user, err := gorm.G[User](db).Where("id = ?", d.id()).First(db.Statement.Context)
		d.noteError(user, 0, err)
		orders, err := gorm.G[Order](db).Where("id IN ?", d.ids()).Order("id").Find(db.Statement.Context)
		d.noteError(orders, 0, err)
	}},
	{"finder", func(db *gorm.DB, d *dice) {
		var user User
		users, id, ids := []User{}, d.id(), d.ids()
		finder, err := cacheplugin.NewFinder[User, int](db)
		if err != nil { // this is the side without the cache
			d.noteError(&user, 0, db.Take(&user, id).Error)
			d.noteError(&users, 0, db.Order("id").Find(&users, ids).Error)
			return
		}
		user, err = finder.Get(db.Statement.Context, id)
		d.noteError(&user, 0, err)
		users, err = finder.GetMany(db.Statement.Context, ids)
		d.noteError(&users, 0, err)
	}},
	{"mistakes", func(db *gorm.DB, d *dice) {
		d.mayBypass = true
		into[User](d, pick(d, db.Select("nope"), db.Where("nope = 1"), db.Order("nope"), db.Table("nope"), db.Where("other.id = 1")).Take, d.id())
	}},
}
