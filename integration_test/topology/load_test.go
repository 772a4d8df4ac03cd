package topology

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/integration_test/soak/ledger"
	"github.com/cacheplugin/cacheplugin/internal/background"
)

const loadItems = 24

// load is two instances, one with a local tier, that read and write until the test ends. It fails
// the test at a query's error or a stale read.
type load struct {
	ledger.Ledger
	t         *testing.T
	instances []*harness.Instance
}

// startLoad writes only the first so many items.
func startLoad(t *testing.T, d *Deployment, written int) *load {
	l, env := &load{t: t}, newEnv(t, d, loadItems)
	for _, disable := range []bool{false, true} {
		// Without the second delete, nothing hides a lost invalidation.
		l.instances = append(l.instances, instance(env, d.Client(), cacheplugin.Config{DisableLocal: disable, DeleteDelay: -1}))
	}
	l.awaitHits()
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(func() { stop(); running.Wait() })
	repeat := func(pause time.Duration, step func()) {
		running.Go(func() {
			for !t.Failed() && background.Sleep(ctx, pause) == nil {
				step()
			}
		})
	}
	for _, i := range l.instances {
		repeat(5*time.Millisecond, func() { l.read(i.DB, 1+rand.N(loadItems)) })
		repeat(25*time.Millisecond, func() { l.read(i.DB, firstIDs(loadItems)...) })
		repeat(25*time.Millisecond, func() { l.write(i.DB, 1+rand.N(written)) })
	}
	return l
}

func (l *load) read(db *gorm.DB, ids ...int) {
	read := l.Begin(ids...)
	var items []Item
	err := db.Order("id").Find(&items, ids).Error
	if err == nil {
		versions := map[int]int64{}
		for _, item := range items {
			versions[item.ID] = item.Version
			l.Raise(item.ID, item.Version)
		}
		err = read.Check(versions)
	}
	if err != nil {
		l.t.Error(err)
	}
}

func (l *load) write(db *gorm.DB, id int) {
	version := l.Next()
	if err := db.Model(&Item{ID: id}).Update("version", gorm.Expr("GREATEST(version, ?)", version)).Error; err != nil {
		l.t.Error(err)
		return
	}
	l.Raise(id, version)
}

// awaitHits returns once every instance has had a hit on every item.
func (l *load) awaitHits() {
	l.t.Helper()
	for _, i := range l.instances {
		for _, id := range firstIDs(loadItems) {
			var last cacheplugin.Outcome
			if !harness.Eventually(patience, func() bool {
				last = i.Observe(func(db *gorm.DB) { l.read(db, id) })[0]
				return last.Hit()
			}) {
				l.t.Fatalf("never a hit on item %d: %v", id, last)
			}
		}
	}
}
