package main

import "fmt"

// answers counts how a contender's reads were answered, and the keys that its writes invalidated.
type answers struct{ local, redis, misses, bypasses, invalidations int64 }

func (a answers) plus(b answers, sign int64) answers {
	return answers{
		a.local + sign*b.local, a.redis + sign*b.redis, a.misses + sign*b.misses,
		a.bypasses + sign*b.bypasses, a.invalidations + sign*b.invalidations,
	}
}

func (a answers) reads() int64 { return a.local + a.redis + a.misses + a.bypasses }

func (s *site) answers() answers {
	sum := answers{misses: s.peerLoads.Load()}
	for _, cache := range s.caches {
		for _, table := range cache.Stats() {
			sum = sum.plus(answers{
				local: int64(table.LocalHits), redis: int64(table.RedisHits), misses: int64(table.Misses),
				invalidations: int64(table.Invalidations + table.Retirements),
			}, 1)
			for _, n := range table.Bypasses {
				sum.bypasses += int64(n)
			}
		}
	}
	return sum
}

// An expectation is what a workload claims of a cache's answers.
type expectation string

const (
	anything      expectation = ""
	hits          expectation = "hits"
	localHits     expectation = "hits in process memory"
	mostlyHits    expectation = "mostly hits"
	misses        expectation = "misses"
	bypasses      expectation = "bypasses"
	invalidations expectation = "invalidations"
)

// verify returns what is untrue of a contender's rounds, or "". It allows for the odd Redis timeout
// or late lease on a busy machine.
func (s *site) verify(a answers, operations int64) string {
	if len(s.caches) == 0 && !s.peer {
		return ""
	}
	if stale := s.stale.Load(); stale > 0 && !s.peer {
		return fmt.Sprintf("%d stale reads", stale)
	}
	expect := s.expect
	if s.peer { // which tells us only of its loads
		a.redis, a.invalidations = max(operations-a.misses, 0), operations
		if expect == localHits {
			expect = hits
		}
	}
	count, share := int64(0), 0.99
	switch expect {
	case anything:
		return ""
	case hits:
		count = a.local + a.redis
	case localHits:
		count, share = a.local, 0.9
	case mostlyHits:
		count, share = a.local+a.redis, 0.8
	case misses:
		count = a.misses
	case bypasses:
		count = a.bypasses
	case invalidations:
		count, a = a.invalidations, answers{}
	}
	if total := max(operations, a.reads()); float64(count) < share*float64(total) {
		return fmt.Sprintf("expected %s, and had %d of %d (%+v)", expect, count, total, a)
	}
	return ""
}
