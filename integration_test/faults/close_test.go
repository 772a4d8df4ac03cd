package faults_test

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// It is not parallel, since it looks at every goroutine of the process.
func TestCloseLeaksNothing(t *testing.T) {
	for _, state := range []string{"working", "frozen", "frozen from the start"} {
		t.Run(state, func(t *testing.T) {
			w := newWorld(t, 2)
			db, client := w.Open(harness.Setup{}), w.Client(w.Redis.Addr())
			pool, err := db.DB()
			harness.Must(t, err)
			before := goleak.IgnoreCurrent()
			if state == "frozen from the start" {
				harness.Must(t, w.Redis.Freeze())
			}
			cache := w.NewCache(config{Redis: client, Defaults: policy{Bloom: true, AuditRate: 1}})
			harness.Must(t, db.Use(cache))
			n := node{&harness.Instance{DB: db, Cache: cache}, t}
			if state != "frozen from the start" {
				n.promote(1, 0)
				n.awaitFilter()
			}
			if state == "frozen" {
				harness.Must(t, w.Redis.Freeze())
			}
			together(8, func(int) { n.want(2, 0) })()
			if took := timed(func() { harness.Must(t, cache.Close()) }); took > 8*time.Second {
				t.Errorf("Close took %v, as if it waited for the client's own timeouts", took)
			}
			equal(t, "source", n.want(1, 0), cacheplugin.Bypass)
			pool.SetMaxIdleConns(0) // each of the application's connections has a goroutine
			goleak.VerifyNone(t, before)
		})
	}
}
