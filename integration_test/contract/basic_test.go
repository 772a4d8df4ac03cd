package contract_test

import (
	"errors"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMissHitWriteFreshRead(t *testing.T) {
	type Product struct {
		gorm.Model
		SKU   string `gorm:"size:20;uniqueIndex"`
		Price int
	}
	env := harness.New(t)
	setup := harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1}}
	writer, reader := env.Instance(setup), env.Instance(setup)
	harness.Must(t, writer.AutoMigrate(&Product{}))
	price := func(want int, conds ...any) func(*gorm.DB) {
		return func(db *gorm.DB) {
			t.Helper()
			var got Product
			err := db.First(&got, conds...).Error
			if got.Price != want || (want == 0) != errors.Is(err, gorm.ErrRecordNotFound) {
				t.Fatalf("%v: got price %d and error %v, want price %d", conds, got.Price, err, want)
			}
		}
	}
	missThenHit := func(read func(*gorm.DB)) {
		t.Helper()
		if got := reader.Observe(read)[0]; got.Source != cacheplugin.Database {
			t.Fatalf("not a miss: %v", got)
		}
		reader.Warm(read) // The miss stores nothing if it comes before the writer has cleared its marks.
		writer.WantHit(read)
	}

	missThenHit(price(0, 1))
	harness.Must(t, writer.Create([]Product{{SKU: "a", Price: 10}, {SKU: "b", Price: 20}}).Error)
	missThenHit(price(10, 1))
	missThenHit(price(20, "sku = ?", "B"))

	if !harness.Eventually(5*time.Second, func() bool { return reader.Observe(price(10, 1))[0].Source == cacheplugin.Local }) {
		t.Fatal("a hot row was not promoted")
	}
	harness.Must(t, writer.Model(&Product{}).Where("price < ?", 15).Update("price", 11).Error)
	missThenHit(price(11, 1))
	harness.Must(t, writer.Exec("UPDATE products SET price = 12 WHERE id = ?", 1).Error)
	missThenHit(price(12, 1))
	harness.Must(t, writer.Delete(&Product{}, 1).Error)
	missThenHit(price(0, 1))
	reader.WantHit(price(20, 2))
}
