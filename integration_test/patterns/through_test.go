package patterns

import (
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestWriteThrough(t *testing.T) {
	t.Parallel()
	env := blog(harness.New(t))
	env.Exec("ALTER TABLE posts ALTER views SET DEFAULT 7",
		"CREATE TRIGGER stamp BEFORE UPDATE ON posts FOR EACH ROW SET NEW.visitor = 'trigger'", "CREATE TABLE others (id INT PRIMARY KEY)")
	policy := cacheplugin.Policy{WriteThrough: true, AbsentTTL: time.Minute}
	setup := harness.Setup{Cache: cacheplugin.Config{Tables: map[string]cacheplugin.Policy{"posts": policy}}}
	writer, reader := env.Instance(setup), env.Instance(setup)

	must(t, writer.Omit("views").Create(&Post{Slug: "four"}).Error)
	must(t, writer.Exec("UPDATE posts SET stock = 1 WHERE slug = 'one'").Error)
	must(t, writer.Transaction(func(tx *gorm.DB) error { return tx.Model(&Post{ID: 2}).Update("views", gorm.Expr("views + 2")).Error }))
	must(t, writer.Delete(&Post{}, 3).Error)
	must(t, writer.Exec("INSERT INTO others VALUES (1)").Error)
	equal(t, "a hit on a table without the policy", reader.Observe(func(db *gorm.DB) { db.Table("others").Take(&map[string]any{}, "id = 1") })[0].Hit(), false)

	for _, pause := range []time.Duration{0, time.Second} { // the second is past the delete delay
		time.Sleep(pause)
		reader.WantHit(func(db *gorm.DB) {
			equal(t, "the inserted row", post(t, db, 4), Post{ID: 4, Slug: "four", Views: 7})
			equal(t, "the row updated by a condition", post(t, db, 1), Post{ID: 1, Slug: "one", Stock: 1, Visitor: new("trigger")})
			equal(t, "the row updated in a transaction", post(t, db, 2), Post{ID: 2, Slug: "two", Views: 2, Visitor: new("trigger")})
			equal(t, "the deleted row", db.Take(&Post{}, 3).Error, gorm.ErrRecordNotFound)
		})
	}

	// A write that is rolled back has been announced, so its row may have to be loaded again.
	undone := writer.Begin()
	must(t, undone.Model(&Post{ID: 2}).Update("views", 99).Error)
	equal(t, "views before the rollback", post(t, reader.DB, 2).Views, 2)
	must(t, undone.Rollback().Error)
	equal(t, "views after the rollback", cachedPost(t, reader, 2).Views, 2)
}
