package harm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// An ALTER waits for the writer's transaction, and every other query on the table waits for the ALTER. If
// the commit waited for its search, none of the three would ever finish.
func TestSearchBehindAWaitingAlter(t *testing.T) {
	t.Parallel()
	schema := append(slices.Clone(eventsSchema), "INSERT INTO events VALUES (2, 'second', 2, 0)", "INSERT INTO labels VALUES (1, 1, 0)")
	read := lookUp("SELECT * FROM events WHERE id = 1", "SELECT * FROM labels WHERE id = 1")
	for name, c := range map[string]struct{ altered, write string }{
		"by condition": {"events", "UPDATE events SET v = 1 WHERE grp = 1"},
		"upsert":       {"events", "INSERT INTO events (code, grp, v) VALUES ('first', 1, 1) ON DUPLICATE KEY UPDATE v = 1"},
		"cascade":      {"labels", "DELETE FROM events WHERE id = 1"},
	} {
		t.Run(name, func(t *testing.T) {
			plainAndCached(t, schema, func(t *testing.T, w *world) {
				writer, reader := w.start(), w.start()
				warm(w.current(read), reader, writer)
				tx := begin(t, writer.DB)
				harness.Must(t, tx.Exec("UPDATE events SET v = 1 WHERE id = 2").Exec("UPDATE labels SET v = 1 WHERE id = 2").Error)

				// Giving up on the ALTER would not end it, so the server is told to.
				migration := w.with(nil).start(variable("lock_wait_timeout", "10"))
				altered := make(chan error, 1)
				go func() {
					altered <- migration.WithContext(context.Background()).Exec("ALTER TABLE " + c.altered + " COMMENT 'altered'").Error
				}()
				if !harness.Eventually(patience, func() bool {
					var waiting int
					harness.Must(t, w.Plain.Raw(`SELECT COUNT(*) FROM information_schema.processlist
						WHERE db = DATABASE() AND info LIKE 'ALTER%' AND state LIKE '%metadata lock'`).Scan(&waiting).Error)
					return waiting > 0
				}) {
					t.Fatal("the ALTER never waited")
				}
				began := time.Now()
				harness.Must(t, errors.Join(tx.Exec(c.write).Error, tx.Commit().Error))
				if took := time.Since(began); took > recovery {
					t.Errorf("the write and its commit took %v", took)
				}
				harness.Must(t, <-altered)
				fresh(w.current(read), reader, writer)
			})
		})
	}
}

// current returns a check that a read gives what the database has now.
func (w *world) current(read func(*gorm.DB) (string, error)) func(*gorm.DB) {
	want, err := read(w.Plain)
	harness.Must(w.t, err)
	return func(db *gorm.DB) {
		w.t.Helper()
		got, err := read(db)
		if harness.Must(w.t, err); got != want {
			w.t.Fatalf("read\n%swant\n%s", got, want)
		}
	}
}

// That a value has no row is learnt from the database, while the other rows can come from the cache. The
// transaction commits just before the reader's first query, in another run before its second, and so on.
func TestUniqueKeysWithoutARowAreOneStateWithTheRest(t *testing.T) {
	t.Parallel()
	read := lookUp("SELECT code, v FROM events WHERE code IN ('first', 'second', 'third') ORDER BY id")
	const bump = "UPDATE events SET v = v + 1 WHERE id = 1"
	for name, writes := range map[string][]string{
		"a row appears":    {bump, "INSERT INTO events VALUES (3, 'third', 1, 0)"},
		"a row disappears": {bump, "DELETE FROM events WHERE id = 2"},
		"a value moves":    {"UPDATE events SET code = 'third' WHERE id = 1"},
		"a value leaves":   {bump, "UPDATE events SET code = 'other' WHERE id = 2"},
	} {
		for _, known := range [][]string{{}, {"first"}, {"first", "second"}} {
			t.Run(fmt.Sprint(name, " with ", known, " cached"), func(t *testing.T) {
				w := newWorld(t, &cacheplugin.Config{}, eventsSchema[len(items)])
				for turn := 1; ; turn++ {
					w.Exec("DELETE FROM events", "INSERT INTO events VALUES (1, 'first', 1, 0), (2, 'second', 1, 0)")
					// A prefix of its own keeps each run from the entries and pointers of the one before.
					run := w.with(&cacheplugin.Config{Prefix: fmt.Sprint("turn", turn)})
					writer, reader := run.start(), run.start()
					for _, code := range known {
						warm(func(db *gorm.DB) { harness.Must(t, db.Take(&Event{}, "code = ?", code).Error) }, reader)
					}
					before, err := read(w.Plain)
					harness.Must(t, err)
					queries := 0
					sprung := reader.sql.set(&trap{func(statement sent) bool {
						if strings.Contains(statement.text, "events") {
							queries++
						}
						return queries == turn
					}, func(*sent) {
						if err := writer.Transaction(func(tx *gorm.DB) (err error) {
							for _, write := range writes {
								err = errors.Join(err, tx.Exec(write).Error)
							}
							return err
						}); err != nil {
							t.Error(err)
						}
					}})
					got, err := read(reader.DB)
					harness.Must(t, err)
					if !sprung() {
						if turn == 1 {
							t.Fatal("the database was not asked about the value without a row")
						}
						return
					}
					after, err := read(w.Plain)
					if harness.Must(t, err); got != before && got != after {
						t.Fatalf("with the commit before query %d the answer is\n%swhich is neither\n%snor\n%s", turn, got, before, after)
					}
					w.current(read)(reader.DB)
				}
			})
		}
	}
}

func TestSearchThatCouldScanTheTableIsNotSent(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"UPDATE items SET v = 1 WHERE v = 0 ORDER BY id LIMIT 1",
		"UPDATE items SET v = 1 WHERE grp = YEAR(NOW()) DIV 2000 AND v = 0",
	} {
		w := newWorld(t, &cacheplugin.Config{}, items...)
		p := w.start()
		warm(itemIs(t, 1, 0), p)
		harness.Must(t, p.Exec(text).Error)
		if stats := p.instance.Cache.Stats()["items"]; stats.Retirements != 1 || stats.Invalidations != 0 {
			t.Errorf("%s: got %d retirements and %d invalidations, want only a retirement", text, stats.Retirements, stats.Invalidations)
		}
		fresh(itemIs(t, 1, 1), p)
	}
}
