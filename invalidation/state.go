package invalidation

import (
	"context"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/session"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// checkTime bounds the questions that a connection is asked as it goes back to the pool.
const checkTime = 5 * time.Second

// sessionState is what is known of a connection's session.
type sessionState struct {
	// begun is set during a transaction of database/sql's.
	begun bool
	// unsure is set if the server may disagree with begun.
	unsure bool
	// manualCommit is set if the session begins transactions by itself.
	manualCommit bool

	// unchecked is set from a statement that may have changed the session until the session is asked, and
	// differs if its settings were then not the pool's.
	unchecked, differs bool
	// locked is set from LOCK TABLES until its end, and spoiled for good by a change that cannot be checked.
	locked, spoiled bool
	// hasTemporary is set once the session has had a temporary table.
	hasTemporary bool

	// counted is set while the session is among the Invalidator's ChangedSessions.
	counted bool
}

// certain reports whether it is known if a write commits as it ends.
func (s *sessionState) certain() bool { return !s.unsure && (s.begun || !s.manualCommit) }

// asOpened reports whether SQL means on this connection what it does on a new one.
func (s *sessionState) asOpened() bool { return !s.unchecked && !s.differs && !s.locked && !s.spoiled }

// note takes in statements that have been sent.
func (s *sessionState) note(c *catalog.Catalog, statements []*statement.Statement, err error) {
	// Of several statements, any may have run before the error.
	succeeded, mayHaveRun := err == nil, err == nil || len(statements) > 1
	for _, sent := range statements {
		switch {
		case !mayCommit(sent):
			continue
		case sent.Effect == statement.MakesTemporary:
			s.hasTemporary = true
			s.spoiled = s.spoiled || mayHaveRun && find(c, sent.Temporary) != nil
			continue // It neither commits nor begins anything.
		case sent.Effect == statement.LocksTables:
			s.locked = s.locked || mayHaveRun
		case sent.Effect == statement.UnlocksTables:
			s.locked = s.locked && !succeeded
		case sent.Kind == statement.Session && sent.Effect == statement.Unspecified:
			s.spoiled = s.spoiled || mayHaveRun
		case sent.Kind == statement.Schema && len(sent.Tables) > 1: // It may rename a temporary table.
			s.spoiled = s.spoiled || s.hasTemporary && mayHaveRun
		}
		if s.begun || s.unsure || sent.Kind == statement.Session || sent.Kind == statement.Unknown {
			s.unsure, s.unchecked = true, true
		}
	}
}

// end takes in the end of a transaction of database/sql's.
func (s *sessionState) end() { s.begun, s.unsure = false, s.unchecked }

func (s *sessionState) count(v *Invalidator, changed bool) {
	switch {
	case changed && !s.counted:
		if v.changedSessions.Add(1) == 1 {
			v.Cache.Logger.Info("cacheplugin: a connection has gone back to the pool in a transaction, with other settings or with a "+
				"temporary table that hides a real one, so its reads are not cached; use BeginTx and DSN parameters instead", "database", v.Cache.Name)
		}
	case !changed && s.counted:
		v.changedSessions.Add(-1)
	}
	s.counted = changed
}

// Obstacle returns the reason that the cache cannot answer for this connection, or load rows on it.
func (s *Session) Obstacle() stats.Reason {
	switch {
	case s.state.begun:
		return stats.InTransaction
	case !s.state.certain() || !s.state.asOpened():
		return stats.SessionChanged
	}
	return stats.None
}

// Release says that the connection is going back to the pool. If its session may have changed, this is when
// to ask: the application can no longer expect it to describe the last statement.
func (s *Session) Release() {
	v, state := s.invalidator, &s.state
	if v == nil {
		return
	}
	schema := v.Schema.Last()
	if state.unchecked {
		ctx, cancel := context.WithTimeout(context.Background(), checkTime)
		defer cancel()
		open := session.InTransaction(func(text string) error { return s.conn.Exec(ctx, text) })
		if found, err := session.ReadState(ctx, s.conn, schema.MariaDB); err == nil {
			state.unchecked, state.unsure = false, open
			state.differs, state.manualCommit = found.Signature != schema.Settings.Signature, found.ManualCommit
		}
		if state.certain() {
			s.forget()
		}
	}
	state.count(v, s.Obstacle() != stats.None && schema.Settings.Odd == "")
}
