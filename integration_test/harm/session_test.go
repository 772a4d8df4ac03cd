package harm_test

import (
	"errors"
	"fmt"
	"testing"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestHarmlessSessionStatementsCostNoHits(t *testing.T) {
	t.Parallel()
	for name, statements := range map[string]func(charset, collation string) []string{
		"a temporary table": func(_, _ string) []string {
			return []string{"CREATE TEMPORARY TABLE scratch (id INT PRIMARY KEY)", "INSERT INTO scratch VALUES (1)", "DROP TEMPORARY TABLE scratch"}
		},
		"SET NAMES": func(charset, collation string) []string {
			return []string{fmt.Sprintf("SET NAMES %s COLLATE %s", charset, collation)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, &cacheplugin.Config{}, items...)
			p, other := w.start().singleConnection(), w.start()
			var charset, collation string
			harness.Must(t, p.Raw("SELECT @@character_set_client, @@collation_connection").Row().Scan(&charset, &collation))
			warm(itemIs(t, 1, 0), p, other)
			for _, statement := range statements(charset, collation) {
				harness.Must(t, p.Exec(statement).Error)
				t.Log("after", statement)
				p.instance.WantHit(itemIs(t, 1, 0))
				other.instance.WantHit(itemIs(t, 1, 0))
				p.wantChangedSessions(0)
			}
			// The connection can still fill the cache.
			warm(itemIs(t, 2, 0), p)
		})
	}
}

var wordsSchema = []string{
	"CREATE TABLE words (id INT PRIMARY KEY, word VARCHAR(20) NOT NULL) CHARACTER SET utf8mb4",
	"INSERT INTO words VALUES (1, 'café'), (2, 'café'), (3, 'café')",
	`CREATE PROCEDURE fail_midway() BEGIN
		START TRANSACTION;
		UPDATE words SET word = '999' WHERE id IN (1, 2);
		SIGNAL SQLSTATE '45000';
	END`,
}

func wordIs(t *testing.T, id int, want string) func(*gorm.DB) {
	type Word struct {
		ID   int
		Word string
	}
	return func(db *gorm.DB) {
		t.Helper()
		var row Word
		harness.Must(t, db.Take(&row, id).Error)
		if row.Word != want {
			t.Fatalf("row %d has %q, want %q", id, row.Word, want)
		}
	}
}

// sessionChange makes one connection see another word in rows 1 and 2 than everyone else does.
type sessionChange struct {
	name       string
	statements []string
	// fails is set if the statements return an error.
	fails bool
	word  string
	// rollBack is set if the change leaves a transaction open. No row of it can be cached until that ends.
	rollBack bool
}

var sessionChanges = []sessionChange{
	{name: "SET NAMES latin1", statements: []string{"SET NAMES latin1"}, word: "caf\xe9"},
	{name: "a temporary table that shadows a real one", word: "shadow", statements: []string{
		"CREATE TEMPORARY TABLE words (id INT PRIMARY KEY, word VARCHAR(20) NOT NULL)",
		"INSERT INTO words VALUES (1, 'shadow'), (2, 'shadow')",
	}},
	{name: "a raw transaction", statements: []string{"BEGIN", "UPDATE words SET word = '999' WHERE id IN (1, 2)"}, word: "999", rollBack: true},
	{name: "a procedure that fails in its transaction", statements: []string{"CALL fail_midway()"}, fails: true, word: "999", rollBack: true},
}

func (c sessionChange) apply(t *testing.T, db *gorm.DB) {
	t.Helper()
	for _, statement := range c.statements {
		if err := db.Exec(statement).Error; (err != nil) != c.fails {
			t.Fatalf("%s gave error %v", statement, err)
		}
	}
}

// The changed connection goes back to a pool that has no other. Row 1 was cached before the change, and
// must not be served to it. Row 2 was not, and what the connection sees there must not be served to others.
func TestChangedSessionKeepsItsAnswersToItself(t *testing.T) {
	t.Parallel()
	for _, change := range sessionChanges {
		t.Run(change.name, func(t *testing.T) {
			plainAndCached(t, wordsSchema, func(t *testing.T, w *world) {
				p, other := w.start().singleConnection(), w.start()
				warm(wordIs(t, 1, "café"), p, other)
				change.apply(t, p.DB)
				for range 2 {
					for id := 1; id <= 2; id++ {
						wordIs(t, id, change.word)(p.DB)
						wordIs(t, id, "café")(other.DB)
					}
				}
				p.wantChangedSessions(1)
				other.wantChangedSessions(0)
				if change.rollBack {
					harness.Must(t, p.Exec("ROLLBACK").Error)
					fresh(wordIs(t, 2, "café"), other, p)
					p.wantChangedSessions(0)
				}
				fresh(wordIs(t, 2, "café"), other)
			})
		})
	}
}

func TestChangedSessionLeavesOtherConnectionsTheirHits(t *testing.T) {
	t.Parallel()
	for _, change := range sessionChanges {
		if change.fails {
			continue // A procedure may have written any row, so none can be cached while its transaction is open.
		}
		t.Run(change.name, func(t *testing.T) {
			plainAndCached(t, wordsSchema, func(t *testing.T, w *world) {
				p, other := w.start(), w.start()
				warm(wordIs(t, 1, "café"), p, other)
				harness.Must(t, p.Connection(func(conn *gorm.DB) error {
					conn = conn.Session(&gorm.Session{NewDB: true})
					change.apply(t, conn)
					wordIs(t, 1, change.word)(conn)
					wordIs(t, 1, "café")(p.DB)
					fresh(wordIs(t, 3, "café"), p, other)
					p.wantChangedSessions(0) // It counts only once it is back in the pool.
					return nil
				}))
				p.wantChangedSessions(1)

				// A connection that has been closed no longer counts.
				pool, err := p.DB.DB()
				harness.Must(t, err)
				pool.SetMaxIdleConns(0)
				p.wantChangedSessions(0)
				fresh(wordIs(t, 1, "café"), p, other)
			})
		})
	}
}

func TestProcedureThatReadsUncommittedRowsCachesNone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{DeleteDelay: -1}, items...)
	w.Exec("CREATE PROCEDURE report() SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
	caller, other := w.start().singleConnection(), w.start()
	harness.Must(t, caller.Exec("CALL report()").Error)
	warm(itemIs(t, 3, 0), other)
	outside := begin(t, w.Plain)
	harness.Must(t, outside.Exec("UPDATE items SET v = 999 WHERE id = 1").Error)
	itemIs(t, 1, 999)(caller.DB)
	harness.Must(t, outside.Rollback().Error)
	fresh(itemIs(t, 1, 0), other)
}

func TestRawTransactionThatCannotBeAnnouncedIsNeverCommitted(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]error{"ROLLBACK": nil, "COMMIT": cacheplugin.ErrUnavailable} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, nil, items...)
			link, p := harness.Proxy(t, w.Redis.Addr()), w.open().singleConnection()
			w.Adopt(p.DB, cacheplugin.Config{Redis: w.Client(link.Addr()), FailWritesWithoutRedis: true})
			harness.Must(t, p.Connection(func(conn *gorm.DB) error {
				conn = conn.Session(&gorm.Session{})
				harness.Must(t, conn.Exec("BEGIN").Error)
				harness.Must(t, conn.Exec("UPDATE items SET v = 5 WHERE id = 1").Error)
				link.Cut()
				// This write fails, and its wait outlasts any trust in the first one's marks.
				if err := conn.Exec("UPDATE items SET v = 5 WHERE id = 2").Error; !errors.Is(err, cacheplugin.ErrUnavailable) {
					t.Errorf("a write without Redis gave %v", err)
				}
				if err := conn.Exec(end).Error; !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
				return nil
			}))
			link.Restore()
			if !harness.Eventually(patience, func() bool { return p.Model(&Item{ID: 3}).Update("v", 1).Error == nil }) {
				t.Fatal("writes did not resume")
			}
			itemIs(t, 1, 0)(w.Plain)
		})
	}
}
