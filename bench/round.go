package main

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// errExhausted ends a round early, when an operation has no more rows to use.
var errExhausted = errors.New("no rows left")

// A caller is the state of one of a round's goroutines.
type caller struct {
	*rand.Rand
	index int
	// thorough asks the operation to compare every column, which is too slow for a timed round.
	thorough bool
	zipf     *rand.Zipf

	operations int
	latencies  []time.Duration
	err        error

	source rand.PCG
	_      [64]byte // keeps callers off each other's cache lines
}

// uniform returns one of the rows 1 to n.
func (c *caller) uniform(n int) int { return 1 + c.IntN(n) }

// skewed returns one of the rows 1 to n, by Zipf's law with an exponent of 1.01.
func (c *caller) skewed(n int) int {
	if c.zipf == nil {
		c.zipf = rand.NewZipf(c.Rand, 1.01, 1, uint64(n-1))
	}
	return 1 + int(c.zipf.Uint64())
}

// spread returns count different rows among 1 to n, in ascending order.
func (c *caller) spread(count, n int) []int {
	rows, gap := make([]int, count), n/count
	for i := range rows {
		rows[i] = i*gap + c.uniform(gap)
	}
	return rows
}

// A round is what one contender did in one turn.
type round struct {
	operations         int
	elapsed            time.Duration
	latencies          []time.Duration
	allocations, bytes uint64
	answers            answers
	background         lookups
}

func (r round) rate() float64 { return float64(r.operations) / r.elapsed.Seconds() }

// drive calls the operation from all callers for a time, and at least once from each. It times one
// call in stride. Every contender gets the same random choices for the same seed.
func (s *site) drive(seed int, length time.Duration, stride int, leadIn bool) (r round, err error) {
	if s.before != nil {
		if err := s.before(); err != nil {
			return r, err
		}
	}
	callers := make([]*caller, s.workload.callers)
	for i := range callers {
		c := &caller{index: i, thorough: leadIn, latencies: make([]time.Duration, 0, 1<<14/len(callers))}
		c.source.Seed(uint64(seed), uint64(i))
		c.Rand, callers[i] = rand.New(&c.source), c
	}
	if leadIn {
		runtime.GC() // the last contender's garbage
	}

	var (
		stop          atomic.Bool
		running       sync.WaitGroup
		before, after runtime.MemStats
	)
	answered := s.answers()
	runtime.ReadMemStats(&before)
	var stopReader func() (lookups, error)
	if s.reader != nil {
		stopReader = s.reader.start()
	}
	began := time.Now()
	defer time.AfterFunc(length, func() { stop.Store(true) }).Stop()
	for _, c := range callers {
		running.Go(func() { c.err = s.loop(c, &stop, stride) })
	}
	running.Wait()
	if s.finish != nil {
		err = s.finish()
	}
	r.elapsed = time.Since(began)
	if stopReader != nil {
		background, readErr := stopReader()
		r.background, err = background, cmp.Or(err, readErr)
	}
	runtime.ReadMemStats(&after)
	r.allocations, r.bytes = after.Mallocs-before.Mallocs, after.TotalAlloc-before.TotalAlloc
	r.answers = s.answers().plus(answered, -1)

	for _, c := range callers {
		r.operations += c.operations * s.weight
		r.latencies = append(r.latencies, c.latencies...)
		if !errors.Is(c.err, errExhausted) {
			err = cmp.Or(err, c.err)
		}
	}
	if s.untimed != nil {
		r.elapsed = 0
		for _, latency := range r.latencies {
			r.elapsed += latency
		}
	}
	if err == nil && s.after != nil {
		err = s.after(r)
	}
	return r, err
}

func (s *site) loop(c *caller, stop *atomic.Bool, stride int) (err error) {
	for untilSample := 0; c.operations == 0 || !stop.Load(); untilSample-- {
		if s.untimed != nil {
			if err := s.untimed(c); err != nil {
				return err
			}
			untilSample = 0
		}
		if untilSample > 0 {
			err = s.operation(c)
		} else {
			began := time.Now()
			err = s.operation(c)
			c.latencies, untilSample = append(c.latencies, time.Since(began)), stride
		}
		if err != nil {
			return err
		}
		c.operations++
		c.thorough = false
	}
	return nil
}
