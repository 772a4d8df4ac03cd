package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cacheplugin/cacheplugin"
)

const (
	// writtenRows are the products that write workloads change. The background reader has the rest.
	writtenRows = productRows - 1000
	// readerList is how many keys the background reader looks up in one query.
	readerList = 200
	// The background reader aims at keysPerWrite, so that it stays above leastKeysPerWrite.
	keysPerWrite, leastKeysPerWrite = 6, 5
)

// A pace is the highest rate of writes that any contender in a workload has reached. All of their
// background readers follow it, so that a slow writer has the same load beside it as a fast one.
type pace struct{ writesPerSecond float64 }

// A backgroundReader is another instance of the cache, which reads from Redis the rows that nobody
// writes. Without it the table would stop being cached, and its writes would invalidate nothing.
type backgroundReader struct {
	pace   *pace
	app    client
	caller caller
	// writes counts the operations of the current round.
	writes atomic.Int64
	// done belongs to the reader's goroutine while that runs.
	done lookups
}

// lookups counts a background reader's queries, and those of them that Redis answered.
type lookups struct{ lists, hits int }

func newBackgroundReader(s *site, pace *pace) *backgroundReader {
	db := s.plainGORM()
	cache := closing(s, s.unlistedCache(noLocal))
	check(db.Use(cache))
	check(awaitTrust(cache))
	warmTable(cache, products.name)

	r := &backgroundReader{pace: pace}
	r.caller.Rand = rand.New(&r.caller.source)
	r.app = gormClient(db.WithContext(cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) {
		if o.Source == cacheplugin.Redis {
			r.done.hits++
		}
	})))
	return r
}

// counting returns an operation that also tells the reader of each call.
func (r *backgroundReader) counting(write operation) operation {
	return func(c *caller) error {
		r.writes.Add(1)
		return write(c)
	}
}

// start reads until the returned function is called.
func (r *backgroundReader) start() (stop func() (lookups, error)) {
	r.done = lookups{}
	r.writes.Store(0)
	running, cancel := context.WithCancel(ctx)
	began := time.Now()
	var group errgroup.Group
	group.Go(func() error {
		for running.Err() == nil {
			// The writes themselves set the pace until it is known, and whenever they outrun it.
			writes := max(r.pace.writesPerSecond*time.Since(began).Seconds(), float64(r.writes.Load()))
			if float64(r.done.lists*readerList) > keysPerWrite*writes {
				time.Sleep(time.Millisecond)
			} else if err := r.readList(); err != nil {
				return fmt.Errorf("the background reader: %w", err)
			}
		}
		return nil
	})
	return func() (lookups, error) {
		rate := float64(r.writes.Load()) / time.Since(began).Seconds()
		cancel()
		err := group.Wait()
		r.pace.writesPerSecond = max(r.pace.writesPerSecond, rate)
		return r.done, err
	}
}

func (r *backgroundReader) readList() error {
	ids := r.caller.spread(readerList, productRows-writtenRows)
	for i := range ids {
		ids[i] += writtenRows
	}
	rows, err := r.app.getMany(ids)
	r.done.lists++
	return products.verifyAll(&r.caller, ids, rows, err)
}

// verify returns what is untrue of the lookups that were made beside some writes, or "". It allows
// for the odd Redis timeout on a busy machine.
func (l lookups) verify(writes int) string {
	switch keys := l.lists * readerList; {
	case keys < leastKeysPerWrite*writes:
		return fmt.Sprintf("the background reader looked up only %d keys beside %d writes", keys, writes)
	case float64(l.hits) < 0.98*float64(l.lists):
		return fmt.Sprintf("the background reader had only %d hits in %d queries", l.hits, l.lists)
	}
	return ""
}
