package store

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"
)

// maxTrips is how many round trips a lane has under way. More would make batches smaller; with one,
// two callers could not overlap.
const maxTrips = 2

// lane lets concurrent callers share round trips. A lone caller talks to Redis on its own goroutine.
// Callers that arrive meanwhile leave together in the next batch, which closes before it is sent,
// so that nobody is handed a reply older than their call.
type lane struct {
	store     *Store
	budget    time.Duration
	breaker   *gobreaker.TwoStepCircuitBreaker[struct{}] // may be nil
	deadlines deadlines

	mu struct {
		sync.Mutex
		trips   int
		waiting *batch
	}
}

// request is one caller's part of a batch: slots to read, calls of a script, or commands.
type request struct {
	read     *slotRead
	calls    []execution
	commands []redis.Cmder
	// allowance is the time that the request's size adds to the budget.
	allowance time.Duration
}

type batch struct {
	requests []request
	err      error
	done     chan struct{}
}

// allowance is the time allowed for moving rows of a given size, at a pessimistic 100 MB/s.
func allowance(rows int, size int64) time.Duration {
	return time.Duration(rows) * (10*time.Microsecond + time.Duration(size)*10*time.Nanosecond)
}

// do sends a request. An error means that the round trip failed and the request's results must not
// be read. Errors that Redis gave to single commands are left in those commands.
func (l *lane) do(ctx context.Context, r request) error {
	l.mu.Lock()
	if l.mu.trips < maxTrips {
		l.mu.trips++
		l.mu.Unlock()
		return l.lead(ctx, r)
	}
	if l.mu.waiting == nil {
		l.mu.waiting = &batch{requests: make([]request, 0, 32), done: make(chan struct{})}
	}
	b := l.mu.waiting
	b.requests = append(b.requests, r)
	l.mu.Unlock()
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *lane) lead(ctx context.Context, r request) (err error) {
	defer func() { // deferred, so that a panic in a client hook does not block the lane
		if b := l.next(err); b != nil {
			go l.drain(b)
		}
	}()
	return l.send(ctx, []request{r})
}

func (l *lane) drain(b *batch) {
	for b != nil {
		err := l.send(context.Background(), b.requests)
		b.err = err
		close(b.done)
		if err == nil {
			runtime.Gosched() // the callers just woken may be back in time for the next batch
		}
		b = l.next(err)
	}
}

// next ends a round trip and returns the batch to send next, if there is one. After a failure the
// waiting callers fail too, rather than wait through a second budget.
func (l *lane) next(failure error) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.mu.waiting
	l.mu.waiting = nil
	if b != nil && failure != nil {
		b.err = failure
		close(b.done)
		b = nil
	}
	if b == nil {
		l.mu.trips--
	}
	return b
}

// send takes only values from ctx. Its deadline would cost a connection and count against Redis.
func (l *lane) send(ctx context.Context, requests []request) (err error) {
	if l.breaker != nil {
		report, open := l.breaker.Allow()
		if open != nil {
			return open
		}
		defer func() { report(err) }()
	}
	budget := l.budget
	for _, r := range requests {
		budget += r.allowance
	}
	commands := mergeCalls(mergeReads(requests), requests)
	for _, r := range requests {
		commands = append(commands, r.commands...)
	}
	return l.store.until(l.deadlines.after(ctx, budget), func(ctx context.Context) error { return l.store.exchange(ctx, commands) })
}

// exchange sends commands in one round trip a node, and returns the first failure to get a reply.
func (s *Store) exchange(ctx context.Context, commands []redis.Cmder) error {
	var err error
	if len(commands) == 1 {
		err = s.client.Process(ctx, commands[0])
		commands[0].SetErr(err)
	} else {
		pipeline := s.client.Pipeline()
		if err = pipeline.BatchProcess(ctx, commands...); err == nil {
			_, err = pipeline.Exec(ctx)
		}
	}
	if err == nil {
		return nil
	}
	attributed := false
	for _, command := range commands {
		if failure := command.Err(); failure != nil {
			if _, replied := errors.AsType[redis.Error](failure); !replied {
				return failure
			}
			attributed = true
		}
	}
	if attributed {
		return nil
	}
	return err
}

// command sends a single command and returns its error.
func (l *lane) command(ctx context.Context, command redis.Cmder) error {
	if err := l.do(ctx, request{commands: []redis.Cmder{command}}); err != nil {
		return err
	}
	return command.Err()
}
