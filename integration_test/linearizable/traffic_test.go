package linearizable_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

// maxTimeouts bounds the cancelled writes in a group. Each of them can double the checker's work.
const maxTimeouts = 3

// traffic is goroutines that repeat steps until they are stopped.
type traffic struct {
	*fleet
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (f *fleet) newTraffic() *traffic {
	ctx, cancel := context.WithCancel(f.t.Context())
	return &traffic{fleet: f, ctx: ctx, cancel: cancel}
}

// stop returns when every step and every background job has ended.
func (tr *traffic) stop() {
	tr.cancel()
	tr.running.Wait()
}

// repeat runs a step again and again, with random pauses of the given average.
func (tr *traffic) repeat(pause time.Duration, step func()) {
	tr.running.Go(func() {
		for tr.ctx.Err() == nil && !tr.t.Failed() {
			step()
			select {
			case <-time.After(rand.N(2 * pause)):
			case <-tr.ctx.Done():
			}
		}
	})
}

// keepReading has every process look up rows of the groups, and the test read them uncached. That is
// far more keys than there are writes, which the table needs in order to stay cached.
func (tr *traffic) keepReading(groups ...*group) {
	for _, m := range tr.members {
		for _, front := range fronts {
			tr.repeat(6*time.Millisecond, func() { tr.read(m, front, anyOf(groups...), randomRows()...) })
		}
	}
	tr.repeat(6*time.Millisecond, func() { tr.readUncached(anyOf(groups...)) })
}

// keepWriting has every process make random changes to the groups. Each change is followed at once
// by lookups in the writer's process and in any other.
func (tr *traffic) keepWriting(pause time.Duration, groups ...*group) {
	members := tr.members
	for _, m := range members {
		tr.repeat(pause, func() {
			g := anyOf(groups...)
			tr.write(m, g, randomChange(g))
			for _, reader := range []*member{anyOf(members[:]...), m} {
				tr.read(reader, anyOf(fronts...), g, randomRows()...)
			}
		})
	}
}

func anyOf[T any](choices ...T) T { return choices[rand.N(len(choices))] }

// randomRows returns one row more often than several.
func randomRows() []int {
	return slices.Sorted(slices.Values(rand.Perm(groupSize)[:anyOf(1, 1, 1, 2, groupSize)]))
}

func randomChange(g *group) remote.Change {
	c := remote.Change{Front: anyOf(fronts...), Mode: anyOf(remote.Autocommit, remote.Autocommit, remote.Default, remote.Commit, remote.Commit, remote.Rollback)}
	count := 1
	if c.Mode == remote.Commit || c.Mode == remote.Rollback {
		count, c.Linger = 1+rand.N(3), anyOf(0, 15*time.Millisecond)
	}
	for range count {
		verb := anyOf(remote.Update, remote.Update, remote.Update, remote.Insert, remote.Upsert, remote.Upsert,
			remote.Delete, remote.UpdateOlder, anyOf(remote.UpdateOlder, remote.DeleteOlder))
		c.Statements = append(c.Statements, g.statement(verb, randomRows()...))
	}
	if rand.N(8) == 0 && g.timeouts.Add(1) <= maxTimeouts {
		c.Timeout = 1 + rand.N(anyOf(3*time.Millisecond, 30*time.Millisecond))
	}
	return c
}
