package linearizable_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// In these scenes a write is held up, its writer gives up or dies, and the others go on reading the
// old rows. The write is then let through, and whatever they cached in between would be stale.

const (
	// underWay is long enough for a write to get as far as it can.
	underWay = 100 * time.Millisecond
	// briefly is long enough for readers to fill a row, and pastLease for a lease to run out.
	briefly, pastLease = 150 * time.Millisecond, 1500 * time.Millisecond
)

// begin starts a write that the victim will abandon, and does not wait for it.
func (s *stage) begin(change remote.Change) {
	s.rows.abandoned.Store(true)
	s.running.Go(func() { s.write(s.victim, s.rows, change) })
}

// An ending starts a write by the victim, and has it abandoned after a while.
type ending func(s *stage, change remote.Change, after time.Duration)

func cancelled(s *stage, change remote.Change, after time.Duration) {
	change.Timeout = after
	s.begin(change)
	time.Sleep(after)
}

func killed(s *stage, change remote.Change, after time.Duration) {
	s.begin(change)
	time.Sleep(after)
	s.victim.kill()
}

// behindLock has a statement wait for a row lock, which is released some time after its ending.
func behindLock(end ending, front remote.Front, mode remote.Mode, wait time.Duration) scene {
	return scene{"behind a lock, " + string(front) + ", " + string(mode), func(s *stage) {
		s.holdEverywhere()
		locker := s.env.Plain.Begin()
		defer locker.Rollback()
		harness.Must(s.t, locker.Exec("SELECT id FROM "+s.rows.table+" WHERE id = ? FOR UPDATE", s.rows.ids(0)[0]).Error)
		end(s, s.update(front, mode), underWay)
		time.Sleep(wait)
	}}
}

// statementInFlight holds an autocommit statement in the link to MySQL. A process that prepares its
// statements does not get as far as sending it.
func statementInFlight(end ending, front remote.Front) scene {
	return scene{"a statement in flight, " + string(front), func(s *stage) {
		s.holdEverywhere()
		s.write(s.victim, s.rows, s.update(front, remote.Autocommit)) // This leaves an idle connection.
		s.awaitCached(s.other, s.rows, everyRow...)
		s.victim.mysql.Freeze()
		end(s, s.update(front, remote.Autocommit), underWay)
		time.Sleep(briefly)
	}}
}

// commitInFlight freezes the link to MySQL between a transaction's statement and its COMMIT.
func commitInFlight(end ending, front remote.Front) scene {
	return scene{"a commit in flight, " + string(front), func(s *stage) {
		s.holdEverywhere()
		change := s.update(front, remote.Commit)
		change.Linger = underWay
		defer time.AfterFunc(underWay*3/4, s.victim.mysql.Freeze).Stop()
		end(s, change, 2*underWay)
		time.Sleep(briefly)
	}}
}

// anywhere ends a write over slow links at a random point, among other processes' random writes.
func anywhere(end ending) scene {
	return scene{"at a random point", func(s *stage) {
		s.holdEverywhere()
		s.churn(1, 100*time.Millisecond)
		s.victim.slow(10*time.Millisecond, 10*time.Millisecond)
		change := s.update(anyOf(fronts...), anyOf(remote.Autocommit, remote.Default, remote.Commit))
		end(s, change, 1+rand.N(80*time.Millisecond))
		time.Sleep(briefly)
	}}
}

func TestCancelledWriters(t *testing.T) {
	scenes := []scene{
		statementInFlight(cancelled, remote.GORM), statementInFlight(cancelled, remote.SQL),
		behindLock(cancelled, remote.GORM, remote.Autocommit, pastLease),
	}
	for _, front := range fronts {
		scenes = append(scenes,
			behindLock(cancelled, front, remote.Autocommit, briefly), behindLock(cancelled, front, remote.Commit, briefly),
			commitInFlight(cancelled, front), anywhere(cancelled),
		)
	}
	perform(t, scenes...)
}

func TestKilledWriters(t *testing.T) {
	perform(t,
		statementInFlight(killed, remote.SQL), commitInFlight(killed, remote.GORM),
		behindLock(killed, remote.GORM, remote.Autocommit, pastLease), anywhere(killed),
	)
}
