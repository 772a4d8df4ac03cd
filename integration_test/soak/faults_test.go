package soak_test

import (
	"context"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

type fault struct {
	name string
	// daemon is set if the fault may hold the daemon up.
	daemon bool
	run    func()
}

// injectFaults runs one fault at a time, every kind in each round, and returns how often each ran.
func (s *soak) injectFaults(end time.Time) map[string]int {
	done := map[string]int{}
	rest := func(d time.Duration) bool {
		time.Sleep(min(d, time.Until(end)))
		return time.Now().Before(end) && !s.Failed()
	}
	// The daemon is held to its lag before any fault can excuse it.
	for going := rest(2 * lag); going; {
		faults := s.faults()
		for _, i := range s.random.Perm(len(faults)) {
			f := faults[i]
			s.Logf("%s %s", time.Now().Format(time.StampMilli), f.name)
			if done[f.name]++; f.daemon {
				s.outside.delay(f.run)
			} else {
				f.run()
			}
			if going = rest(s.between(2*time.Second, 9*time.Second)); !going {
				break
			}
		}
	}
	return done
}

func (s *soak) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)))
}

// outage waits for a time on either side of a lease.
func (s *soak) outage() { time.Sleep(s.between(200*time.Millisecond, 2500*time.Millisecond)) }

func (s *soak) freeze(target interface {
	Freeze() error
	Thaw() error
}) {
	harness.Must(s, target.Freeze())
	s.outage()
	harness.Must(s, target.Thaw())
}

func (s *soak) breakLinks(how func(*testserver.Proxy)) {
	for _, link := range s.links {
		how(link)
		defer link.Restore()
	}
	s.outage()
}

func (s *soak) primary() *testserver.Redis {
	primaries := s.redis.Primaries()
	return primaries[s.random.IntN(len(primaries))]
}

// faults returns the kinds of fault. Only those that call Lose excuse a stale read.
func (s *soak) faults() []fault {
	ctx := context.Background()
	faults := []fault{
		{"pause a worker", false, func() { s.freeze(s.workers[s.random.IntN(len(s.workers))]) }},
		{"kill a worker", false, func() {
			victim := s.workers[len(s.workers)-1] // the others live long enough to show a leak
			victim.Kill()
			victim.Start()
		}},
		{"cut a worker's link", false, func() { s.breakLinks((*testserver.Proxy).Cut) }},
		{"freeze a worker's link", false, func() { s.breakLinks((*testserver.Proxy).Freeze) }},
		{"pause the daemon", true, func() { s.freeze(s.daemon) }},
		{"kill the daemon", true, func() {
			s.daemon.Kill()
			s.outage()
			s.daemon.Start()
		}},
		{"stall MySQL", true, func() { s.freeze(s.env.MySQL) }},
		{"freeze Redis", true, func() { s.freeze(s.primary()) }},
		{"flush Redis", true, func() {
			admin := s.redis.Admin(s.primary())
			s.ledger.Lose(func() { harness.Must(s, admin.FlushAll(ctx).Err()) })
		}},
	}
	if !*cluster {
		return append(faults, fault{"restart Redis from an old snapshot", true, func() {
			node := s.primary()
			harness.Must(s, s.redis.Admin(node).Save(ctx).Err())
			s.outage()
			s.ledger.Lose(func() {
				harness.Must(s, node.Kill())
				harness.Must(s, node.Restart(ctx))
			})
		}})
	}
	return append(faults, fault{"fail over to a replica that is behind", true, func() {
		primary := s.primary()
		replica := s.redis.ReplicaOf(primary)
		s.redis.Detach(replica)
		s.outage()
		s.ledger.Lose(func() { s.redis.FailOver(primary, replica) })
		harness.Must(s, primary.Restart(ctx))
		s.redis.ReplicaOf(replica)
	}}, fault{"move a hash slot", true, func() {
		if key, err := s.redis.Admin(s.primary()).RandomKey(ctx).Result(); err == nil { // the node may be empty
			s.redis.MoveSlot(key, s.between(time.Millisecond, 300*time.Millisecond))
		}
	}})
}
