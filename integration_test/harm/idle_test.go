package harm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// Event is the model of a table that gains nothing from the cache.
type Event struct {
	ID     int
	Code   string
	Grp, V int
}

var eventsSchema = append(slices.Clone(items),
	"CREATE TABLE events (id INT AUTO_INCREMENT PRIMARY KEY, code VARCHAR(20) NOT NULL UNIQUE, grp INT NOT NULL, v INT NOT NULL, KEY (grp))",
	"CREATE TABLE labels (id INT PRIMARY KEY, event_id INT NOT NULL, v INT NOT NULL, FOREIGN KEY (event_id) REFERENCES events (id) ON DELETE CASCADE)",
	"INSERT INTO events VALUES (1, 'first', 1, 0)")

// eventWrites leave the tables as they found them when they run in order, except for the value of row 1.
var eventWrites = []write{
	rawWrite("INSERT INTO events VALUES (?, 'given', 2, 0)", 2),
	{name: "Create with a generated key", run: func(db *gorm.DB) *gorm.DB { return db.Create(&Event{Code: "generated", Grp: 3}) }},
	rawWrite("INSERT INTO events (code, grp, v) VALUES ('a', 4, 0), ('b', 4, 0), ('c', 4, ?)", 0),
	rawWrite("INSERT INTO events VALUES (?, 'other', 2, 0) ON DUPLICATE KEY UPDATE v = v + 1", 2),
	rawWrite("INSERT INTO events (code, grp, v) VALUES (?, 4, 0) ON DUPLICATE KEY UPDATE v = v + 1", "a"),
	rawWrite("REPLACE INTO events (code, grp, v) VALUES (?, 4, 7)", "b"),
	rawWrite("UPDATE events SET v = v + 1 WHERE id = ?", 1),
	{name: "Update by key", run: func(db *gorm.DB) *gorm.DB { return db.Model(&Event{ID: 2}).Update("v", 9) }},
	rawWrite("UPDATE events SET v = v + 1 WHERE code = ?", "first"),
	rawWrite("UPDATE events SET v = v + 1 WHERE grp = ?", 1),
	rawWrite("UPDATE events SET v = v + 1 WHERE grp > ? ORDER BY id LIMIT 2", 1),
	rawWrite("INSERT INTO labels VALUES (1, ?, 0)", 2),
	rawWrite("UPDATE events JOIN labels ON labels.event_id = events.id SET labels.v = events.v, events.grp = ?", 5),
	rawWrite("DELETE FROM events WHERE id = ?", 2), // This cascades to the label.
	rawWrite("DELETE FROM events WHERE code = ?", "generated"),
	{name: "Delete by condition", run: func(db *gorm.DB) *gorm.DB { return db.Where("grp = ?", 4).Delete(&Event{}) }},
}

// eventIsCurrent returns a lookup that fails the test unless it finds row 1 as the database has it now.
func (w *world) eventIsCurrent() func(*gorm.DB) {
	var want Event
	harness.Must(w.t, w.Plain.Take(&want, 1).Error)
	return func(db *gorm.DB) {
		var got Event
		if harness.Must(w.t, db.Take(&got, 1).Error); got != want {
			w.t.Fatalf("read %v, want %v", got, want)
		}
	}
}

// cost is what one write sent.
type cost struct {
	statements []string
	requests   int64
}

// costOf runs a write. The statements leave out the heartbeat's.
func (p *program) costOf(write write) (c cost) {
	p.sql.take()
	before := p.redis.requests.Load()
	harness.Must(p.world.t, write.run(p.DB).Error)
	c.requests = p.redis.requests.Load() - before
	for _, statement := range p.sql.take() {
		if !statement.isHeartbeat() {
			c.statements = append(c.statements, statement.text)
		}
	}
	return c
}

// writeUntilFree repeats the writes, calling between after each, until every kind costs what it does
// without the plugin. The heartbeat's requests fall within a write now and then, so one pass in four may
// cost more. A write that has a cost of its own has it every time.
func (p *program) writeUntilFree(between func()) {
	const passes = 12
	t := p.world.t
	t.Helper()
	plain := newWorld(t, nil, eventsSchema...).start()
	var want []cost
	for _, write := range eventWrites {
		want = append(want, plain.costOf(write))
	}
	var complaints []string
	if !harness.Eventually(patience, func() bool {
		complaints = nil
		dearer := make([]int, len(eventWrites))
		for range passes {
			for i, write := range eventWrites {
				if got := p.costOf(write); got.requests > 0 || !slices.Equal(got.statements, want[i].statements) {
					if dearer[i]++; dearer[i] == passes/4+1 {
						complaints = append(complaints, fmt.Sprintf("%s sent %d requests to Redis and %q", write.name, got.requests, got.statements))
					}
				}
				between()
			}
		}
		return complaints == nil
	}) {
		t.Fatalf("after %v, writes still cost more than without the cache:\n%s", patience, strings.Join(complaints, "\n"))
	}
}

// readUntilHit has lookups far outnumber writes until one is a hit, and checks every answer on the way.
func readUntilHit(t *testing.T, writer, reader *program) {
	t.Helper()
	updates := []string{"UPDATE events SET v = v + 1 WHERE id = 1", "UPDATE events SET v = v + 1 WHERE grp = 1"}
	writes, hits := 0, 0
	// Going on after the first hit catches a writer that has not learned that its writes matter again.
	if !harness.Eventually(patience, func() bool {
		harness.Must(t, writer.Exec(updates[writes%len(updates)]).Error)
		writes++
		current, hit := writer.world.eventIsCurrent(), false
		current(writer.DB)
		for range 40 {
			hit = reader.hit(current) || hit
		}
		if hit {
			hits++
		}
		return hits == 10
	}) {
		t.Fatalf("only %d of %d writes were followed by a hit: %v", hits, writes, reader.instance.Observe(writer.world.eventIsCurrent()))
	}
}

func TestTableThatGainsNothingCostsNothing(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name    string
		exclude []string
		// lookups is how many another instance makes for each write.
		lookups int
	}{
		{name: "never looked up"},
		{name: "excluded everywhere", exclude: []string{"events", "labels"}, lookups: 4},
		{name: "written as often as read", lookups: 1},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, &cacheplugin.Config{Exclude: c.exclude}, eventsSchema...)
			writer, other := w.start(), w.start()
			writer.writeUntilFree(func() {
				if c.lookups > 0 {
					current := w.eventIsCurrent()
					for range c.lookups {
						current(other.DB)
					}
				}
			})

			// The writer's other tables are cached and invalidated as ever.
			warm(itemIs(t, 1, 0), other, writer)
			harness.Must(t, writer.Exec(increment, 1).Error)
			fresh(itemIs(t, 1, 1), other, writer)

			reader := w.startReader()
			var outcome cacheplugin.Outcome
			if !harness.Eventually(time.Second, func() bool {
				outcome = reader.instance.Observe(w.eventIsCurrent())[0]
				return outcome.Reason.String() == "write_heavy"
			}) {
				t.Errorf("a lookup was answered by %v, want a bypass for write_heavy", outcome)
			}
			readUntilHit(t, writer, reader)
		})
	}
}

// A write that announced nothing is still uncommitted when readers ask for the table to be cached.
func TestTableIsNotCachedUnderAnUnannouncedWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, eventsSchema...)
	writer, reader := w.start(), w.start()
	writer.writeUntilFree(func() {})
	tx := begin(t, writer.DB)
	harness.Must(t, tx.Exec("UPDATE events SET v = v + 1 WHERE grp = 1").Error)

	// Caching would resume within three seconds if the transaction were not open. A hit is allowed, so
	// long as the commit then takes it back.
	old := w.eventIsCurrent()
	harness.Eventually(4*time.Second, func() bool { return reader.hit(old) })
	harness.Must(t, tx.Commit().Error)
	fresh(w.eventIsCurrent(), reader, writer)
}

// The writer has stopped talking to Redis about the table, so no reply tells it that the schema has changed.
func TestNewTriggerOnATableThatGainsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, eventsSchema...)
	writer, other := w.start(), w.start()
	warm(itemIs(t, 1, 0), other, writer)
	writer.writeUntilFree(func() {})

	harness.Must(t, other.Exec("CREATE TRIGGER count_updates AFTER UPDATE ON events FOR EACH ROW UPDATE items SET v = v + 1 WHERE id = 1").Error)
	warm(itemIs(t, 1, 0), other)
	for v := 1; v <= 10; v++ {
		harness.Must(t, writer.Exec("UPDATE events SET v = v + 1 WHERE id = ?", 1).Error)
		fresh(itemIs(t, 1, v), other, writer)
	}
}
