package soak_test

import (
	"slices"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
)

const (
	// lag is the most that a daemon in good order may take, on a busy machine.
	lag = 2 * time.Second
	// recovery is the time that it gets to reconnect, or to take over from its dead self.
	recovery = 6 * time.Second
)

// outsider writes feeds without the cache. It holds readers to each write after the daemon's lag or
// the TTL, whichever is shorter.
type outsider struct {
	mu sync.Mutex
	// sound is when the daemon has recovered from the last fault that touched it.
	sound time.Time
	// byDaemon and byTTL count the writes that fell due under each limit.
	byDaemon, byTTL int
}

type outsideWrite struct {
	record
	committed time.Time
}

func (s *soak) startOutsider() *outsider {
	o := new(outsider)
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() {
		var pending []outsideWrite
		for background.Sleep(s.Context(), 200*time.Millisecond) == nil {
			row := record{feeds.any(), s.ledger.Next()}
			if err := s.env.Plain.Exec("UPDATE feeds SET version = ? WHERE id = ?", row.Version, row.ID).Error; err != nil {
				s.Errorf("an outside write failed: %v", err)
				return
			}
			pending = slices.DeleteFunc(append(pending, outsideWrite{row, time.Now()}), func(w outsideWrite) bool {
				due := o.due(w.committed)
				if due {
					s.ledger.Raise(w.ID, w.Version)
				}
				return due
			})
		}
	})
	return o
}

func (o *outsider) due(committed time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case min(time.Since(committed), time.Since(o.sound)) > lag:
		o.byDaemon++
	case time.Since(committed) > feedTTL:
		o.byTTL++
	default:
		return false
	}
	return true
}

// delay runs a fault that may hold the daemon up.
func (o *outsider) delay(fault func()) {
	soundIn := func(d time.Duration) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.sound = time.Now().Add(d)
	}
	soundIn(time.Hour)
	defer soundIn(recovery)
	fault()
}
