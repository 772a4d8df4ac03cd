package contract_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"testing"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/cacheplugin/cacheplugin"
)

// fromZero is a key that counts from 0 where the table counts from 1.
type fromZero int

func (k fromZero) GormValue(context.Context, *gorm.DB) clause.Expr { return gorm.Expr("?", int(k)+1) }

func TestFinderKeyThatWritesItsOwnSQL(t *testing.T) {
	f := newFleet(t)
	finder, err := cacheplugin.NewFinder[Item, any](f.reader.DB)
	must(t, err)
	for _, key := range []any{2, fromZero(1), gorm.Expr("1 + ?", 1)} {
		if got, err := finder.Get(t.Context(), key); got.ID != 2 || err != nil {
			t.Errorf("%#v: got item %d and error %v", key, got.ID, err)
		}
	}
}

// selfish is a Scanner that keeps a pointer into its row.
type selfish struct {
	value int64
	at    *int64
}

func (s *selfish) Scan(value any) error {
	s.value, s.at = value.(int64), &s.value
	return nil
}

func (s selfish) Value() (driver.Value, error) { return s.value, nil }

type selfishItem struct {
	ID  int
	Qty selfish
}

func (selfishItem) TableName() string { return "items" }

func TestFinderCallsLeaveNothingToTheNext(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1), item(2), item(9))
	plain, err := cacheplugin.NewFinder[Item, int](f.reader.DB)
	must(t, err)
	scanning, err := cacheplugin.NewFinder[selfishItem, int](f.reader.DB)
	must(t, err)
	ctx := cacheplugin.WithObserver(t.Context(), func(o cacheplugin.Outcome) {
		if !o.Hit() {
			t.Errorf("not a hit: %v", o)
		}
	})
	first, _ := plain.Get(ctx, 1)
	second, _ := plain.Get(ctx, 2)
	none, err := plain.Get(ctx, 9)
	if *first.SKU != "a" || *second.SKU != "b" || none != (Item{}) || !errors.Is(err, gorm.ErrRecordNotFound) {
		t.Errorf("got %q, %q, then %v and error %v", *first.SKU, *second.SKU, none, err)
	}
	kept, _ := scanning.Get(ctx, 1)
	if _, err := scanning.Get(ctx, 2); *kept.Qty.at != 10 || err != nil {
		t.Errorf("the first row's quantity became %d, with error %v", *kept.Qty.at, err)
	}
}

func TestOwnQueriesStayOutOfTheStatementCache(t *testing.T) {
	const update = "UPDATE items SET qty = 11 WHERE qty = 10"
	f := newFleet(t)
	setup := steady()
	setup.GORM.PrepareStmt = true
	f.writer = f.Instance(setup)
	f.changes(func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			return tx.Session(&gorm.Session{PrepareStmt: true}).Exec(update).Error
		})
	}, item(1))
	for _, text := range f.writer.ConnPool.(*gorm.PreparedStmtDB).Stmts.Keys() {
		if text != update && text != "SELECT * FROM `items` WHERE id = ?" {
			t.Errorf("GORM keeps %q", text)
		}
	}
}
