package daemon_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var rounds = flag.Int("rounds", 3, "how often the trial kills the daemon")

// kills ends the daemon with SIGKILL under random writes and reads, and now and then a server too.
// Each round is judged by itself, since a later restart would wipe out what it left stale.
func (p program) kills(t *testing.T) {
	const keys = 300
	server, cache := harness.PrivateMySQL(t), harness.PrivateRedis(t)
	w := newWorld(harness.NewOn(t, server, cache))
	var rows []row
	for id := range keys {
		rows = append(rows, byID("items", id))
	}
	start := func() *process { return p.run(t, w.DSN(nil).FormatDSN(), cache.URL(), "--delete-delay=0") }
	daemon := start()
	daemon.invalidates(w)
	writes := []string{"REPLACE INTO items VALUES (?, RAND() * 1e9)", "UPDATE items SET v = v + 1 WHERE id = ?",
		"DELETE FROM items WHERE id = ?", "UPDATE IGNORE items SET id = (id + 7) % 300 WHERE id = ?"}

	for round := range *rounds {
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		// Errors are expected while a server is down.
		for _, work := range []func(){
			func() { w.Plain.Exec(writes[rand.N(len(writes))], rand.N(keys)) },
			func() { w.app.Table("items").Where("id = ?", rand.N(keys)).Find(&[]map[string]any{}) },
		} {
			load.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
					work()
				}
			})
		}
		time.Sleep(rand.N(400 * time.Millisecond))
		daemon.kill()
		time.Sleep(100 * time.Millisecond)
		switch round % 10 {
		case 1:
			must(t, server.Restart(t.Context()))
		case 2:
			must(t, w.Client(cache.Addr()).Save(t.Context()).Err())
			time.Sleep(100 * time.Millisecond)
			must(t, cache.Kill())
			must(t, cache.Restart(t.Context()))
		case 6:
			must(t, server.Kill())
			must(t, server.Restart(t.Context()))
		}
		// The writes end first, so that no later one can hide one that was missed.
		stop()
		load.Wait()
		daemon = start()
		daemon.await("/readyz", "leading")
		w.warm(other1)
		w.Exec("UPDATE others SET v = v + 1 WHERE id = 1")
		eventually(t, "the daemon has caught up", func() bool { return w.isFresh(other1) })
		if stale := slices.DeleteFunc(slices.Clone(rows), w.isFresh); len(stale) > 0 {
			t.Fatalf("round %d left stale rows: %v", round, stale)
		}
		w.warm(rows[0])
	}
}
