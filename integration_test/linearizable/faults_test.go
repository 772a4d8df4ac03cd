package linearizable_test

import (
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

// In each scene one process writes rows that another holds, and the holder then reads them.
func TestPausesAndRedisFaults(t *testing.T) {
	overtake := func(s *stage, writer, holder *member) {
		s.write(writer, s.rows, s.update(anyOf(fronts...), anyOf(remote.Autocommit, remote.Default)))
		s.readEach(holder)
	}
	during := func(fault func(*stage)) func(*stage) {
		return func(s *stage) {
			s.holdEverywhere()
			s.churn(1, 200*time.Millisecond)
			fault(s)
			overtake(s, s.other, s.victim)
		}
	}
	pause := func(while time.Duration) func(*stage) {
		return func(s *stage) {
			s.running.Go(func() {
				if err := s.victim.Pause(while); err != nil {
					s.t.Error(err)
				}
			})
			time.Sleep(20 * time.Millisecond)
		}
	}
	perform(t,
		scene{"no fault", during(func(*stage) {})},
		scene{"a holder's frozen link", during(func(s *stage) { s.victim.redis.Freeze() })},
		scene{"a short pause", during(pause(300 * time.Millisecond))},
		scene{"a holder's cut link", during(func(s *stage) { s.victim.redis.Cut() })},
		scene{"a long pause", during(pause(1500 * time.Millisecond))},
		scene{"a holder's slow link", during(func(s *stage) { s.victim.slow(0, 100*time.Millisecond) })},
		scene{"a writer's cut link", during(func(s *stage) { s.other.redis.Cut() })},
	)
}
