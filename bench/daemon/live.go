package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin"
)

const items = 10_000

// latency times, for one write in twenty, from the commit's return until a read has the new row.
func (s *site) latency() {
	defer s.follow().stop()
	writes := scaled(8000)
	var mu sync.Mutex
	var delays []float64
	var running sync.WaitGroup
	began := time.Now()
	for i := range writes {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
		running.Go(func() {
			var old, now item
			timed := i%20 == 0
			if timed {
				check(s.app.Take(&old, i%items+1).Error)
			}
			check(s.plain.Exec("UPDATE items SET v = v + 1 WHERE id = ?", i%items+1).Error)
			committed := time.Now()
			for timed {
				if check(s.app.Take(&now, i%items+1).Error); now != old {
					mu.Lock()
					defer mu.Unlock()
					delays = append(delays, time.Since(committed).Seconds()*1000)
					return
				}
				time.Sleep(100 * time.Microsecond)
			}
		})
	}
	running.Wait()
	slices.Sort(delays)
	report("outside writes", "%.0f/s", float64(writes)/time.Since(began).Seconds(), "1,000/s")
	report("commit to fresh read, p50", "%.2f ms", delays[len(delays)/2], "under 5 ms")
	report("commit to fresh read, p99", "%.2f ms", delays[len(delays)*99/100], "under 25 ms")
}

// hitRate runs the same skewed reads, with 1% writes through the plugin, without and with the daemon.
func (s *site) hitRate() {
	measure := func() float64 {
		check(s.app.Find(&[]item{}, everyID()).Error)
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, items-1)
		var hits, reads float64
		db := s.app.WithContext(cacheplugin.WithObserver(context.Background(), func(o cacheplugin.Outcome) {
			if reads++; o.Hit() {
				hits++
			}
		}))
		for i := range scaled(80_000) {
			if id := int(zipf.Uint64()) + 1; i%100 == 0 {
				check(s.app.Model(&item{ID: id}).Update("v", rand.Int32()).Error)
			} else {
				check(db.Take(&item{}, id).Error)
			}
		}
		return 100 * hits / reads
	}
	time.Sleep(time.Second) // past the second delete
	without := measure()
	defer s.follow().stop()
	time.Sleep(time.Second)
	with := measure()
	report("hit rate, Zipf 1.01, 1% plugin writes, no daemon", "%.2f%%", without, "")
	report("hit rate lost to the daemon", "%.2f points", without-with, "not much")
}

func everyID() []int {
	ids := make([]int, items)
	for i := range ids {
		ids[i] = i + 1
	}
	return ids
}
