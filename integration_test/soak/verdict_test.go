package soak_test

import (
	"slices"
	"time"

	"github.com/cacheplugin/cacheplugin"
)

const (
	// minHitShare allows for the faults, many of which take the fleet off the cache for seconds.
	minHitShare = 0.4
	// A shorter soak may be one long fault, and is all warm-up.
	longEnough = time.Minute
)

// judge checks what the workers have reported. Breaches have failed the test already.
func (s *soak) judge() {
	for _, w := range s.workers {
		w.awaitReport()
		w.Kill()
		var total cacheplugin.TableStats
		var bypasses uint64
		for _, life := range w.lives {
			if len(life) == 0 {
				continue
			}
			for _, t := range life[len(life)-1].Tables {
				total.LocalHits += t.LocalHits
				total.RedisHits += t.RedisHits
				total.Misses += t.Misses
				total.Audits += t.Audits
				total.Mismatches += t.Mismatches
				for _, n := range t.Bypasses {
					bypasses += n
				}
			}
		}
		share := float64(total.Hits()) / float64(total.Hits()+total.Misses+bypasses)
		s.Logf("%s: %d breaches; %.0f%% hits (%d local, %d in Redis, %d misses, %d bypasses); %d mismatches in %d audits",
			w.name, w.breaches, 100*share, total.LocalHits, total.RedisHits, total.Misses, bypasses, total.Mismatches, total.Audits)
		if total.Mismatches > 0 {
			s.Errorf("%s: the audit found stale entries", w.name)
		}
		if total.RedisHits == 0 || *length >= longEnough && (share < minHitShare || total.LocalHits == 0 || total.Audits == 0) {
			s.Errorf("%s: too few hits or audits to prove anything", w.name)
		}
		if len(w.lives) == 1 && *length >= longEnough {
			s.wantFlat(w, "heap bytes", 1<<20, func(r report) uint64 { return r.Heap })
			s.wantFlat(w, "goroutines", 2, func(r report) uint64 { return r.Goroutines })
			// The first stall of MySQL fills the pools, and may come late.
			s.wantFlat(w, "connections", idleConnections, func(r report) uint64 { return r.Connections })
		}
	}
	s.outside.mu.Lock()
	defer s.outside.mu.Unlock()
	s.Logf("%d reads checked, %d stale within a lease of a loss; outside writes due: %d by the daemon's lag, %d by the TTL",
		s.ledger.Checked.Load(), s.ledger.Excused.Load(), s.outside.byDaemon, s.outside.byTTL)
}

// wantFlat compares the median of the soak's last quarter with the higher of its first two, since
// pools open and close connections as faults come and go.
func (s *soak) wantFlat(w *worker, what string, slack uint64, measure func(report) uint64) {
	reports := w.lives[0]
	var medians [4]uint64
	for quarter := range medians {
		var values []uint64
		for _, r := range reports[quarter*len(reports)/4 : (quarter+1)*len(reports)/4] {
			values = append(values, measure(r))
		}
		if slices.Sort(values); values != nil {
			medians[quarter] = values[len(values)/2]
		}
	}
	s.Logf("%s: %s by quarter: %v", w.name, what, medians)
	if early := max(medians[0], medians[1]); medians[3] > early+early/10+slack {
		s.Errorf("%s: %s grew", w.name, what)
	}
}
