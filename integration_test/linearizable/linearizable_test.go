// Package linearizable_test checks with Porcupine that separate processes, with the local tier on, read
// and write each row as one register while they are paused and killed and their links to Redis fail.
//
// For a longer run: go test ./integration_test/linearizable -v -rounds 10
package linearizable_test

import (
	"context"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var rounds = flag.Int("rounds", 1, "how many times to go through the faults")

const (
	processes = 3
	// Items up to busyRows are written all the time. quietRow is written only during a fault, so
	// that the victim is sure to hold it.
	busyRows = 2
	quietRow = busyRows + 1
	// crowdedRow is also written in bursts, by a process that has just read it very often.
	crowdedRow = busyRows
	patience   = 30 * time.Second
)

func TestMain(m *testing.M) {
	remote.Serve()
	harness.Main(m)
}

// access is a read or a write of an item. No two writes have the same number.
type access struct {
	write bool
	id, n int64
}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byRow := map[int64][]porcupine.Operation{}
		for _, op := range history {
			id := op.Input.(access).id
			byRow[id] = append(byRow[id], op)
		}
		return slices.Collect(maps.Values(byRow))
	},
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(access)
		return a.write || a.n == state, a.n
	},
}

// member is a process and its link to Redis.
type member struct {
	*remote.Process
	link      *testserver.Proxy
	doomed    atomic.Bool
	localHits atomic.Int64
}

// fleet records the history. Times are taken around each call to a process, on one clock.
type fleet struct {
	env     *harness.Env
	members [processes]atomic.Pointer[member]
	start   time.Time
	numbers atomic.Int64

	mu      sync.Mutex
	history []porcupine.Operation
}

func (f *fleet) launch(i int) {
	link := harness.Proxy(f.env.T, f.env.Redis.Addr())
	f.members[i].Store(&member{link: link, Process: remote.Start(f.env, remote.Options{Redis: link.Addr(), RedisTimeout: 250 * time.Millisecond})})
}

func (f *fleet) now() int64 { return int64(time.Since(f.start)) }

func (f *fleet) record(a access, call, end int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.history = append(f.history, porcupine.Operation{Input: a, Call: call, Return: end})
}

// read reports whether the answer came from process memory.
func (f *fleet) read(m *member, id int64) bool {
	call := f.now()
	got, err := m.Read(id)
	if err != nil {
		if !m.doomed.Load() {
			f.env.T.Errorf("a read failed: %v", err)
		}
		return false
	}
	f.record(access{id: id, n: got.N}, call, f.now())
	if got.Source == cacheplugin.Local {
		m.localHits.Add(1)
	}
	return got.Source == cacheplugin.Local
}

func (f *fleet) write(m *member, id int64) {
	if m.doomed.Load() {
		return
	}
	a, call := access{true, id, f.numbers.Add(1)}, f.now()
	switch err := m.Write(id, a.n); {
	case err == nil:
		f.record(a, call, f.now())
	case m.doomed.Load():
		f.record(a, call, math.MaxInt64) // it may land at any time, or never
	default:
		f.env.T.Errorf("a write failed: %v", err)
	}
}

// run keeps every process reading and writing until the returned function is called.
func (f *fleet) run() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	repeat := func(pause time.Duration, step func()) {
		group.Go(func() {
			for ; ctx.Err() == nil && !f.env.T.Failed(); time.Sleep(rand.N(2 * pause)) {
				step()
			}
		})
	}
	for i := range f.members {
		for id := range int64(quietRow) {
			repeat(6*time.Millisecond, func() { f.read(f.members[i].Load(), 1+id) })
		}
		repeat(200*time.Millisecond, func() { f.write(f.members[i].Load(), 1+rand.Int64N(busyRows)) })
		repeat(200*time.Millisecond, func() {
			m := f.members[i].Load()
			_ = m.Crowd(crowdedRow) // it fails as the recorded reads do
			for range 3 {
				f.write(m, crowdedRow)
				f.read(m, crowdedRow)
			}
		})
	}
	return func() { cancel(); group.Wait() }
}

func TestHistoriesAreLinearizable(t *testing.T) {
	f := &fleet{env: harness.New(t), start: time.Now()}
	f.env.Exec(remote.CreateItems, "INSERT INTO items (id, body) VALUES (1, ''), (2, ''), (3, '')")
	for i := range f.members {
		f.launch(i)
	}
	stop := f.run()
	defer stop()

	// In each fault another process writes a row that the victim holds, and the victim reads it.
	overtake := func(victim, other *member) {
		f.write(other, quietRow)
		f.read(victim, quietRow)
	}
	pause := func(while time.Duration) func(victim, other *member) {
		return func(victim, other *member) {
			var paused sync.WaitGroup
			paused.Go(func() {
				if err := victim.Pause(while); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(20 * time.Millisecond)
			overtake(victim, other)
			paused.Wait()
		}
	}
	faults := []func(victim, other *member){
		overtake,
		func(victim, other *member) { victim.link.Freeze(); overtake(victim, other) },
		pause(300 * time.Millisecond),
		func(victim, other *member) { victim.link.Cut(); overtake(victim, other) },
		pause(1500 * time.Millisecond),
		func(victim, other *member) { victim.link.SetDelay(100 * time.Millisecond); overtake(victim, other) },
		func(victim, other *member) { victim.link.Cut(); overtake(other, victim) }, // the writer is cut off
		func(victim, other *member) {
			time.AfterFunc(rand.N(5*time.Millisecond), func() { victim.doomed.Store(true); victim.Kill() })
			f.write(victim, quietRow)
			victim.doomed.Store(true)
			victim.Kill()
			overtake(other, other)
		},
	}
	localHits := int64(0)
	for step := range *rounds*len(faults) + 1 {
		for i := range f.members {
			m := f.members[i].Load()
			if m.doomed.Load() {
				f.launch(i)
			}
		}
		held := harness.Eventually(patience, func() bool {
			all := true
			for i := range f.members {
				all = all && f.read(f.members[i].Load(), quietRow)
			}
			return all || t.Failed()
		})
		if !held {
			t.Fatalf("before fault %d, not every process had local hits", step)
		}
		victim, other := f.members[step%processes].Load(), f.members[(step+1)%processes].Load()
		faults[step%len(faults)](victim, other)
		victim.link.Restore()
		victim.link.SetDelay(0)
		localHits += victim.localHits.Swap(0)
	}
	stop()

	t.Logf("%d operations, of which %d writes and at least %d local hits", len(f.history), f.numbers.Load(), localHits)
	if result := porcupine.CheckOperationsTimeout(registers, f.history, 2*time.Minute); result != porcupine.Ok {
		t.Fatalf("Porcupine's verdict on the history: %s", result)
	}
}
