package contract_test

import (
	"context"
	"testing"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// lastText is a logger that keeps the last statement, with its arguments.
type lastText struct {
	logger.Interface
	text string
}

func (l *lastText) Trace(_ context.Context, _ time.Time, describe func() (string, int64), _ error) {
	l.text, _ = describe()
}

// The cache reuses the texts of plain queries, so each of these follows others that it resembles.
func TestReusedTextsAreThoseGORMBuilds(t *testing.T) {
	type Note struct {
		gorm.Model
		Body string
	}
	type summary struct{ ID, Body string }
	queries := []func(db *gorm.DB, id int){
		func(db *gorm.DB, id int) { db.First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Last(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Take(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Find(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Find(&[]*Note{}, []int{id, 3}) },
		func(db *gorm.DB, id int) { db.Limit(id).Find(&[]Note{}, []int{id, 3}) },
		func(db *gorm.DB, id int) { db.Limit(1).Offset(id).Find(&[]Note{}, []int{id, 3}) },
		func(db *gorm.DB, id int) { db.Unscoped().First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.First(&Note{Model: gorm.Model{ID: 3}}, id) },
		func(db *gorm.DB, id int) { db.First(&Note{}, "id = ?", id) },
		func(db *gorm.DB, id int) { db.First(&Note{}, "id IN (?)", id) },
		func(db *gorm.DB, id int) { db.First(&Note{}, "id IN (?)", []int{id, 3}) },
		func(db *gorm.DB, id int) { db.Where("body = ?", "a").First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Or("body = ?", "a").First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Not(id).First(&Note{}) },
		func(db *gorm.DB, id int) { db.Order("body").First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Omit("body").First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Distinct().First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Table("others").First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Model(&Note{}).First(&summary{}, id) },
		func(db *gorm.DB, id int) { db.Clauses(clause.Locking{Strength: "UPDATE"}).First(&Note{}, id) },
		func(db *gorm.DB, id int) { db.Session(&gorm.Session{QueryFields: true}).First(&Note{}, id) },
	}
	env, got, want := harness.New(t), &lastText{Interface: logger.Discard}, &lastText{Interface: logger.Discard}
	must(t, env.Plain.AutoMigrate(&Note{}))
	cached := env.Instance(harness.Setup{})
	for id := 1; id <= 2; id++ {
		for i, query := range queries {
			query(cached.Session(&gorm.Session{Logger: got}), id)
			if query(env.Plain.Session(&gorm.Session{Logger: want}), id); got.text != want.text || got.text == "" {
				t.Errorf("query %d:\n got %s\nwant %s", i, got.text, want.text)
			}
		}
	}
	cached.Warm(func(db *gorm.DB) { queries[0](db, 1) })
}
