package linearizable_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

// leastHits is the share of a test's lookups that must be hits for its verdicts to mean something.
const leastHits = 0.25

// A scene is one thing that happens to a fleet.
type scene struct {
	name string
	play func(*stage)
}

// A stage is what a scene has to work with. The processes take turns at being the victim.
type stage struct {
	*traffic
	victim, other *member
	// rows is a fresh group, which only the scene itself writes.
	rows *group
}

// holdEverywhere starts the readers, and waits until every process has the stage's rows in memory.
func (s *stage) holdEverywhere() {
	s.keepReading(s.rows)
	for _, m := range s.members {
		s.awaitHeld(m, s.rows, everyRow...)
	}
}

// churn starts random reads and writes of more fresh groups.
func (s *stage) churn(groups int, pause time.Duration) {
	busy := make([]*group, groups)
	for i := range busy {
		busy[i] = s.newGroup(s.rows.scene + ", random writes")
	}
	s.keepReading(busy...)
	s.keepWriting(pause, busy...)
}

// update returns a change to the first two of the stage's rows. The third stays cached.
func (s *stage) update(front remote.Front, mode remote.Mode) remote.Change {
	return remote.Change{Front: front, Mode: mode, Statements: []remote.Statement{s.rows.statement(remote.Update, 0, 1)}}
}

// readEach looks up the stage's rows one by one.
func (s *stage) readEach(m *member) {
	for _, row := range everyRow {
		s.read(m, anyOf(fronts...), s.rows, row)
	}
}

// perform plays scenes on a new fleet in each round, and judges the histories.
func perform(t *testing.T, scenes ...scene) {
	t.Parallel()
	for round := range *rounds {
		t.Run(fmt.Sprint("round ", round+1), func(t *testing.T) {
			f := newFleet(t, len(scenes)) // Any scene may use up a table.
			for i := 0; i < len(scenes) && !t.Failed(); i++ {
				f.play(scenes[i], round+i)
			}
			reads, hits := f.reads.Load(), f.hits.Load()
			t.Logf("%d lookups, %d hits, %d from memory; %d writes committed, %d rolled back, %d unknown", reads, hits, f.localHits.Load(),
				f.fates[remote.Committed].Load(), f.fates[remote.RolledBack].Load(), f.fates[remote.Unknown].Load())
			if float64(hits) < leastHits*float64(reads) {
				t.Errorf("only %d of %d lookups were hits", hits, reads)
			}
			judge(t, f.groups)
		})
	}
}

func (f *fleet) play(sc scene, turn int) {
	f.replaceKilled()
	s := &stage{traffic: f.newTraffic(), victim: f.members[turn%processes], other: f.members[(turn+1)%processes], rows: f.newGroup(sc.name)}
	mend := func() {
		for _, m := range f.members {
			m.mend()
		}
	}
	defer s.stop()
	defer mend() // If the scene fails, a frozen link would keep the traffic from stopping.
	sc.play(s)
	mend()

	// A write that was held up lands now, and the readers get time to show anything stale.
	time.Sleep(100 * time.Millisecond)
	s.stop()
	s.readUncached(s.rows)
	s.readEach(s.other)
	if !s.victim.doomed.Load() {
		s.awaitCached(s.victim, s.rows, everyRow...)
	}
}
