package contract_test

import (
	"context"
	"strings"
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

func TestOwnQueriesStayOutOfTheStatementCache(t *testing.T) {
	f := newFleet(t)
	setup := steady()
	setup.GORM.PrepareStmt = true
	f.writer = f.Instance(setup)
	f.changes(func(db *gorm.DB) error {
		return db.Transaction(func(tx *gorm.DB) error {
			return tx.Session(&gorm.Session{PrepareStmt: true}).Exec("UPDATE items SET qty = 11 WHERE qty = 10").Error
		})
	}, item(1))
	for _, text := range f.writer.ConnPool.(*gorm.PreparedStmtDB).Stmts.Keys() {
		if strings.Contains(text, "FOR UPDATE") {
			t.Errorf("GORM keeps %q", text)
		}
	}
}
