package linearizable_test

import (
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

// The writer's slow links stretch the time from its announcement to its commit, in which the other
// processes try to fill the rows, and the time from its commit to its next word to Redis, in which
// they would serve what they filled.
func TestEachKindOfWrite(t *testing.T) {
	steps := []struct {
		verb remote.Verb
		rows []int
	}{
		{remote.Update, []int{0}}, {remote.UpdateOlder, nil}, {remote.Delete, []int{1}}, {remote.Insert, []int{1}},
		{remote.DeleteOlder, nil}, {remote.Upsert, everyRow},
	}
	slowly := func(front remote.Front, mode remote.Mode) scene {
		return scene{"slow writes, " + string(front) + ", " + string(mode), func(s *stage) {
			s.holdEverywhere()
			s.victim.slow(8*time.Millisecond, 25*time.Millisecond)
			for _, step := range steps {
				s.write(s.victim, s.rows, remote.Change{Front: front, Mode: mode, Statements: []remote.Statement{s.rows.statement(step.verb, step.rows...)}})
				s.readEach(s.other)
				s.awaitCached(s.other, s.rows, everyRow...)
			}
		}}
	}
	scenes := []scene{slowly(remote.GORM, remote.Default)}
	for _, front := range fronts {
		scenes = append(scenes, slowly(front, remote.Autocommit), slowly(front, remote.Commit), slowly(front, remote.Rollback))
	}
	perform(t, scenes...)
}

func TestRandomWrites(t *testing.T) {
	over := func(mysql, redis time.Duration) func(*stage) {
		return func(s *stage) {
			s.victim.slow(mysql, redis)
			s.churn(3, 40*time.Millisecond)
			time.Sleep(1500 * time.Millisecond)
		}
	}
	perform(t,
		scene{"fast links", over(0, 0)},
		scene{"a slow link to MySQL", over(10*time.Millisecond, 0)},
		scene{"a slow link to Redis", over(0, 10*time.Millisecond)},
		scene{"two slow links", over(5*time.Millisecond, 10*time.Millisecond)},
	)
}
