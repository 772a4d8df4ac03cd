package linearizable_test

import (
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

// A lookup finds some of its rows in the cache, and its query for the last is held up while a
// transaction changes them all. The parts are then from either side of that transaction.
func TestLookupAcrossATransaction(t *testing.T) {
	const inMemory, inRedis, missing = 0, 1, 2
	across := func(name string, front remote.Front, last remote.Verb, rows ...int) scene {
		return scene{name + ", " + string(front), func(s *stage) {
			s.keepReading(s.newGroup(s.rows.scene + ", other rows"))
			s.awaitCached(s.other, s.rows, inRedis)
			s.awaitHeld(s.victim, s.rows, inMemory)

			s.victim.mysql.Freeze()
			s.running.Go(func() { s.read(s.victim, front, s.rows, rows...) })
			time.Sleep(50 * time.Millisecond)
			s.write(s.other, s.rows, remote.Change{Front: anyOf(fronts...), Mode: remote.Commit, Statements: []remote.Statement{
				s.rows.statement(remote.Update, inMemory), s.rows.statement(remote.Update, inRedis), s.rows.statement(last, missing),
			}})
		}}
	}
	var scenes []scene
	for _, front := range fronts {
		scenes = append(scenes,
			across("memory and the database", front, remote.Update, inMemory, missing),
			across("Redis and the database", front, remote.Update, inRedis, missing),
			across("both tiers and the database", front, remote.Update, everyRow...),
			across("both tiers and a deleted row", front, remote.Delete, everyRow...),
		)
	}
	perform(t, scenes...)
}
