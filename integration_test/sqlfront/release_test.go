package sqlfront_test

import (
	"database/sql"
	"database/sql/driver"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestClosedPoolIsNotKeptInMemory(t *testing.T) {
	t.Parallel()
	env := shop(t)
	cache := env.NewCache(cacheplugin.Config{})
	type marked struct{ driver.Connector }
	used := func() weak.Pointer[marked] {
		inner := &marked{connectorOf(env, nil)}
		connector, err := cache.Connector(t.Context(), inner)
		must(t, err)
		db := sql.OpenDB(connector)
		must(t, db.QueryRow(selectPrice, 1).Scan(new(int)))
		must(t, db.Close())
		return weak.Make(inner)
	}()
	if !harness.Eventually(20*time.Second, func() bool { runtime.GC(); return used.Value() == nil }) {
		t.Fatal("the cache still refers to the pool's connector")
	}
}
