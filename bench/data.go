package main

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"
)

// A dataset is the contents of one database.
type dataset struct {
	name   string
	tables []string
	fill   func(*gorm.DB)
}

// A table has rows of the model T with keys of type K. They are numbered from 1, and each follows
// from its number, so that any result can be checked.
type table[T, K any] struct {
	name   string
	rows   int
	row    func(n int) T
	number func(T) int
	key    func(n int) K
	// where, with args, selects a row by its key.
	where string
	args  func(n int) []any
}

// numbered returns a table whose primary key is the row's number.
func numbered[T any](name string, rows int, row func(int) T, number func(T) int) table[T, int] {
	return table[T, int]{name, rows, row, number, func(n int) int { return n }, "id = ?", func(n int) []any { return []any{n} }}
}

func (t table[T, K]) dataset() dataset {
	return dataset{fmt.Sprint(t.name, t.rows), []string{t.name}, t.fill}
}

func (t table[T, K]) fill(db *gorm.DB) {
	check(db.AutoMigrate(new(T)))
	for first := 1; first <= t.rows; first += 250 {
		var batch []T
		for n := first; n < first+250 && n <= t.rows; n++ {
			batch = append(batch, t.row(n))
		}
		check(db.Create(&batch).Error)
	}
}

// verify checks that a read gave row n.
func (t *table[T, K]) verify(c *caller, n int, row T, err error) error {
	switch {
	case err != nil:
		return err
	case t.number(row) != n:
		return fmt.Errorf("asked for row %d and got row %d", n, t.number(row))
	case c.thorough && !cmp.Equal(t.row(n), row):
		return fmt.Errorf("row %d is wrong: %s", n, cmp.Diff(t.row(n), row))
	}
	return nil
}

// verifyAll checks that a read gave the numbered rows, in order.
func (t *table[T, K]) verifyAll(c *caller, numbers []int, rows []T, err error) error {
	if err == nil && len(rows) != len(numbers) {
		return fmt.Errorf("asked for %d rows and got %d", len(numbers), len(rows))
	}
	for i := 0; err == nil && i < len(rows); i++ {
		err = t.verify(c, numbers[i], rows[i], nil)
		c.thorough = c.thorough && i < 100
	}
	return err
}

// Product is the usual row: 12 columns and about 300 bytes.
type Product struct {
	ID          int64
	SKU         string `gorm:"size:32;uniqueIndex"`
	Name        string `gorm:"size:100"`
	Description string `gorm:"size:255"`
	Brand       string `gorm:"size:32"`
	CategoryID  int64  `gorm:"index"`
	PriceCents  int64
	Stock       int64
	Weight      float64
	Active      bool
	CreatedAt   time.Time
	UpdatedAt   time.Time
}

const (
	productRows  = 10_000
	categorySize = 10
)

var (
	products     = productTable(productRows)
	manyProducts = productTable(10 * productRows)
	created      = time.Date(2024, time.March, 1, 12, 0, 0, 0, time.UTC)
)

func productTable(rows int) table[Product, int] {
	return numbered("products", rows, func(n int) Product {
		at := created.Add(time.Duration(n) * time.Second)
		return Product{
			ID: int64(n), SKU: sku(n), Name: prose(n, 40), Description: prose(-n, 180), Brand: prose(n%50, 12),
			CategoryID: int64((n-1)/categorySize + 1), PriceCents: int64(100 + n*7%9900), Weight: float64(n%400) / 8,
			Active: n%10 != 0, CreatedAt: at, UpdatedAt: at,
		}
	}, func(p Product) int { return int(p.ID) })
}

func sku(n int) string { return fmt.Sprintf("sku-%08d", n) }

// prose returns words from a vocabulary of a thousand, which compress about as well as real text.
func prose(seed, size int) string {
	random := rand.NewPCG(uint64(seed), 0)
	text := make([]byte, 0, size+10)
	for len(text) < size {
		word := (random.Uint64()%1000 + 1) * 0x9e3779b97f4a7c15
		for range 3 + word>>61 {
			text, word = append(text, 'a'+byte(word%26)), word/26
		}
		text = append(text, ' ')
	}
	return string(text[:size])
}

// Narrow has 3 columns.
type Narrow struct {
	ID    int64
	Name  string `gorm:"size:32"`
	Count int64
}

var narrows = numbered("narrows", productRows,
	func(n int) Narrow { return Narrow{int64(n), prose(n, 12), int64(n)} },
	func(row Narrow) int { return int(row.ID) })

// Wide has 80 columns.
type Wide struct {
	ID                                     int64
	A0, A1, A2, A3, A4, A5, A6, A7, A8, A9 int64
	B0, B1, B2, B3, B4, B5, B6, B7, B8, B9 int64
	C0, C1, C2, C3, C4, C5, C6, C7, C8, C9 int64
	D0, D1, D2, D3, D4, D5, D6, D7, D8, D9 string `gorm:"size:32"`
	E0, E1, E2, E3, E4, E5, E6, E7, E8, E9 string `gorm:"size:32"`
	F0, F1, F2, F3, F4, F5, F6, F7, F8, F9 string `gorm:"size:32"`
	G0, G1, G2, G3, G4, G5, G6, G7, G8, G9 float64
	H0, H1, H2, H3, H4, H5, H6, H7, H8     time.Time
}

var wides = numbered("wides", 5000, func(n int) (row Wide) {
	for i, field := range columnsOf(&row) {
		switch field := field.(type) {
		case *int64:
			*field = int64(n * (i + 1))
		case *string:
			*field = prose(n+i, 20)
		case *float64:
			*field = float64(n+i) / 4
		case *time.Time:
			*field = created.Add(time.Duration(n+i) * time.Second)
		}
	}
	return row
}, func(row Wide) int { return int(row.ID) })

// columnsOf returns a pointer to each field of a struct.
func columnsOf(row any) []any {
	value := reflect.ValueOf(row).Elem()
	fields := make([]any, value.NumField())
	for i := range fields {
		fields[i] = value.Field(i).Addr().Interface()
	}
	return fields
}

// Document has 50 KB of text.
type Document struct {
	ID   int64
	Body string `gorm:"type:mediumtext"`
}

var documents = numbered("documents", 300,
	func(n int) Document { return Document{int64(n), prose(n, 50_000)} },
	func(row Document) int { return int(row.ID) })

// Account has a string key.
type Account struct {
	Handle string `gorm:"primaryKey;size:64"`
	Number int
	Bio    string `gorm:"size:255"`
}

func handle(n int) string { return fmt.Sprintf("user-%d@example.com", n) }

var accounts = table[Account, string]{
	name: "accounts", rows: productRows, key: handle, where: "handle = ?",
	row:    func(n int) Account { return Account{handle(n), n, prose(n, 250)} },
	number: func(row Account) int { return row.Number },
	args:   func(n int) []any { return []any{handle(n)} },
}

// Member has a composite key.
type Member struct {
	TeamID int    `gorm:"primaryKey;autoIncrement:false"`
	UserID int    `gorm:"primaryKey;autoIncrement:false"`
	Bio    string `gorm:"size:255"`
}

type memberKey struct{ TeamID, UserID int }

var members = table[Member, memberKey]{
	name: "members", rows: productRows, where: "team_id = ? AND user_id = ?",
	row:    func(n int) Member { return Member{n%100 + 1, n, prose(n, 250)} },
	number: func(row Member) int { return row.UserID },
	key:    func(n int) memberKey { return memberKey{n%100 + 1, n} },
	args:   func(n int) []any { return []any{n%100 + 1, n} },
}

// Order belongs to a Product.
type Order struct {
	ID        int64
	ProductID int64
	Product   *Product
}

var orders = numbered("orders", productRows,
	func(n int) Order { return Order{ID: int64(n), ProductID: int64(n)} },
	func(row Order) int { return int(row.ID) })

var shop = dataset{"shop", []string{products.name, orders.name}, func(db *gorm.DB) {
	products.fill(db)
	orders.fill(db)
}}

// copies returns a dataset of many tables with the same rows.
func (t table[T, K]) copies(count int) dataset {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(t.name, "_", i)
	}
	return dataset{names[count-1], names, func(db *gorm.DB) {
		t.fill(db)
		for _, name := range names {
			check(db.Exec(fmt.Sprintf("CREATE TABLE %s (PRIMARY KEY (id)) SELECT * FROM %s", name, t.name)).Error)
		}
	}}
}
