package harm_test

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// writerSetup is a way to configure the instance that writes.
type writerSetup struct {
	name   string
	config *cacheplugin.Config
}

var (
	plainSetup = writerSetup{name: "plain"}
	// cachedSetups all invalidate what they write, although only the first serves hits.
	cachedSetups = []writerSetup{
		{"cached", &cacheplugin.Config{}},
		{"excluded", &cacheplugin.Config{Exclude: []string{"orders", "order_lines", "notes", "payments", "totals", "pairs", "tasks", "jobs"}}},
		{"shadow", &cacheplugin.Config{Shadow: true}},
	}
)

// Each transaction adds a line in the gap before the lines that the other has deleted. A cascade does
// not lock that gap, but a locking search for its rows does, and the two would then deadlock. The
// statements run one after another, so the first wait of that deadlock shows as a timeout.
func TestCascadingDeletesDoNotBlockEachOther(t *testing.T) {
	t.Parallel()
	type OrderLine struct{ ID, OrderID int }
	for _, setup := range append([]writerSetup{plainSetup}, cachedSetups...) {
		t.Run(setup.name, func(t *testing.T) {
			w := newWorld(t, setup.config,
				"CREATE TABLE orders (id INT PRIMARY KEY)",
				"CREATE TABLE order_lines (id INT PRIMARY KEY, order_id INT NOT NULL, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)",
				"INSERT INTO orders SELECT i FROM "+numbers(600),
				"INSERT INTO order_lines SELECT id, id FROM orders")
			writer, reader := w.start(variable("innodb_lock_wait_timeout", "1")), w.startReader()
			linesAre := func(want ...int) func(*gorm.DB) {
				return func(db *gorm.DB) {
					var got []int
					harness.Must(t, db.Model(&OrderLine{}).Where("id IN ?", []int{101, 501, 1001, 1002}).Order("id").Pluck("id", &got).Error)
					if !cmp.Equal(got, want) {
						t.Fatalf("the lines are %v, want %v", got, want)
					}
				}
			}
			warm(linesAre(101, 501), reader)

			first, second := begin(t, writer.DB), begin(t, writer.DB)
			harness.Must(t, first.Exec("DELETE FROM orders WHERE id = ?", 101).Error)
			harness.Must(t, second.Exec("DELETE FROM orders WHERE id = ?", 501).Error)
			harness.Must(t, first.Create(&OrderLine{ID: 1001, OrderID: 500}).Error)
			harness.Must(t, second.Create(&OrderLine{ID: 1002, OrderID: 100}).Error)
			harness.Must(t, first.Commit().Error)
			harness.Must(t, second.Commit().Error)
			fresh(linesAre(1001, 1002), reader)
		})
	}
}

// startReader returns a program that caches every table, unless the world has no plugin.
func (w *world) startReader() *program {
	w.t.Helper()
	if w.config == nil {
		return w.start()
	}
	return w.with(&cacheplugin.Config{}).start()
}

// A lock that lasts for one query cannot be caught in the act, so the test looks at the queries. It also
// turns the case around: a fill that needs no lock succeeds while another service holds the row.
func TestFillsLeaveRowsToOtherServices(t *testing.T) {
	t.Parallel()
	plainAndCached(t, items, func(t *testing.T, w *world) {
		reader := w.start()
		warm(itemIs(t, 1, 0), reader)
		warm(func(db *gorm.DB) { harness.Must(t, db.Order("id").Find(&[]Item{}, []int{1, 2, 99}).Error) }, reader)
		if text := lockingRead(reader.sql.take()); text != "" {
			t.Fatalf("a fill took locks, on which another service's NOWAIT fails: %s", text)
		}

		service := begin(t, w.Plain)
		harness.Must(t, service.Raw("SELECT * FROM items FOR UPDATE NOWAIT").Scan(&[]Item{}).Error)
		warm(itemIs(t, 3, 0), reader)
	})
}

// TestSameLocks compares the locks that writes hold with the cache and without it.
func TestSameLocks(t *testing.T) {
	t.Parallel()
	server := harness.PrivateMySQL(t, "--performance-schema=ON")

	// A deleted record is locked like any other until it is purged, at a time that varies from run to
	// run. An open snapshot keeps all of them.
	testserver.Exec(t, testserver.Open(t, server.Config("")), "START TRANSACTION WITH CONSISTENT SNAPSHOT")

	t.Run("delete by part of a key", func(t *testing.T) {
		compareLocks(t, server, lockScript{
			schema: []string{
				"CREATE TABLE pairs (a INT, b INT, PRIMARY KEY (a, b))",
				"INSERT INTO pairs SELECT 1 + i % 2, i FROM " + numbers(600),
			},
			steps: []step{{writes: []write{rawWrite("DELETE FROM pairs WHERE a = 1")}}},
			read:  lookUp("SELECT * FROM pairs WHERE a = 1 AND b = 2"),
		})
	})
	t.Run("update of a range with a limit", func(t *testing.T) {
		compareLocks(t, server, lockScript{
			schema: []string{
				"CREATE TABLE tasks (id INT PRIMARY KEY, due INT NOT NULL, n INT NOT NULL, KEY (due))",
				"INSERT INTO tasks SELECT i, i, 0 FROM " + numbers(20000),
				"ANALYZE TABLE tasks",
			},
			steps: []step{{writes: []write{rawWrite("UPDATE tasks SET n = n + 1 WHERE due > 18800 ORDER BY id LIMIT 40")}}},
			read:  lookUp("SELECT * FROM tasks WHERE id IN (18801, 18840, 18841) ORDER BY id"),
		})
	})
	t.Run("claim of a job", func(t *testing.T) {
		claim := rawWrite("UPDATE jobs SET status = 'taken' WHERE status = 'new' ORDER BY id LIMIT 1")
		compareLocks(t, server, lockScript{
			schema: []string{
				"CREATE TABLE jobs (id INT PRIMARY KEY, status VARCHAR(10) NOT NULL, n INT NOT NULL, KEY (status))",
				"INSERT INTO jobs SELECT i, IF(i > 100, 'new', 'done'), 0 FROM " + numbers(400),
				"ANALYZE TABLE jobs",
			},
			steps: []step{{writes: []write{claim}}, {writes: []write{claim}, alone: true}, {writes: []write{claim, claim}}},
			read:  lookUp("SELECT * FROM jobs WHERE id IN (101, 102, 103, 104, 105) ORDER BY id"),
		})
	})
	for _, isolation := range []string{"REPEATABLE-READ", "READ-COMMITTED"} {
		t.Run("mix at "+isolation, func(t *testing.T) { compareLocks(t, server, mixScript(*mixSeed, isolation)) })
	}
}

// write is one call of the application's.
type write struct {
	name string
	run  func(*gorm.DB) *gorm.DB
}

func rawWrite(text string, args ...any) write {
	return write{name: fmt.Sprint(text, " ", args), run: func(db *gorm.DB) *gorm.DB { return db.Exec(text, args...) }}
}

// step is a transaction, or with alone set a single write outside one.
type step struct {
	writes []write
	alone  bool
}

// lockScript is a series of steps, after each of which another instance reads.
type lockScript struct {
	schema []string
	// isolation is empty for the server's default.
	isolation string
	steps     []step
	read      func(*gorm.DB) (string, error)
}

// lookUp returns a read that gives the results of queries as text.
func lookUp(queries ...string) func(*gorm.DB) (string, error) {
	return func(db *gorm.DB) (string, error) {
		var text strings.Builder
		for _, query := range queries {
			var rows []map[string]any
			if err := db.Raw(query).Find(&rows).Error; err != nil {
				return "", err
			}
			for _, row := range rows {
				fmt.Fprintln(&text, row)
			}
		}
		return text.String(), nil
	}
}

// record is what one step did.
type record struct {
	// results has each write's count of rows and its error, and locks has what was held after it.
	results []string
	locks   [][]string
	// committed says whether a COMMIT was sent, and atCommit has the locks held at that moment.
	committed bool
	atCommit  []string
	// lockingRead is a statement with a locking clause. No script has one of its own.
	lockingRead string
	rows        string
}

// compareLocks plays a script without the plugin, and expects the same records from each setup with it.
func compareLocks(t *testing.T, server *testserver.MySQL, script lockScript) {
	want := script.play(t, server, plainSetup)
	locking := 0
	for _, record := range want {
		if len(record.atCommit) > 0 {
			locking++
		}
	}
	if locking <= len(want)/2 {
		t.Fatalf("locks were seen at only %d of %d commits, so there is little to compare", locking, len(want))
	}
	for _, setup := range cachedSetups {
		t.Run(setup.name, func(t *testing.T) {
			for i, got := range script.play(t, server, setup) {
				if difference := script.steps[i].difference(got, want[i]); difference != "" {
					t.Fatalf("step %d: %s", i, difference)
				}
			}
		})
	}
}

// difference describes the first way in which a record differs from the one made without the plugin.
func (s step) difference(got, want record) string {
	locks := func(when string, got, want []string) string {
		return fmt.Sprintf("the locks %s differ (-plain +cached):\n%.1500s", when, cmp.Diff(want, got))
	}
	for i, write := range s.writes {
		if got.results[i] != want.results[i] {
			return fmt.Sprintf("%s gave %s, want %s", write.name, got.results[i], want.results[i])
		}
		if !s.alone && !cmp.Equal(got.locks[i], want.locks[i]) {
			return locks("after "+write.name, got.locks[i], want.locks[i])
		}
	}
	last := s.writes[len(s.writes)-1].name
	switch {
	case !got.committed && !s.alone:
		return "no COMMIT was seen after " + last
	case got.committed && !cmp.Equal(got.atCommit, want.atCommit):
		return locks("at the COMMIT after "+last, got.atCommit, want.atCommit)
	case got.lockingRead != "":
		return "the cache sent a locking read: " + got.lockingRead
	case got.rows != want.rows:
		return fmt.Sprintf("another instance read other rows after %s:\n%s", last, cmp.Diff(want.rows, got.rows))
	}
	return ""
}

// play runs the script in a new database.
func (s lockScript) play(t *testing.T, server *testserver.MySQL, setup writerSetup) (records []record) {
	w := &world{Env: harness.NewOn(t, server, nil), t: t, config: setup.config}
	w.Exec(s.schema...)
	var writer *program
	switch {
	case s.isolation == "":
		writer = w.start()
	case server.IsMariaDB():
		writer = w.start(variable("tx_isolation", "'"+s.isolation+"'"))
	default:
		writer = w.start(variable("transaction_isolation", "'"+s.isolation+"'"))
	}
	reader := w.startReader()

	// Reading until every row is a hit keeps the tables worth caching, so the writer can skip no work.
	read := func() string {
		first, err := s.read(reader.DB)
		harness.Must(t, err)
		same := func(db *gorm.DB) {
			again, err := s.read(db)
			if harness.Must(t, err); again != first {
				t.Fatalf("two reads after one write differ:\n%s", cmp.Diff(first, again))
			}
		}
		same(writer.DB)
		warm(same, reader)
		return first
	}
	read()
	for _, step := range s.steps {
		record := step.play(t, writer)
		record.rows = read()
		records = append(records, record)
	}
	return records
}

// play runs the step. The locks of a write outside a transaction can be seen only if the cache wraps it
// in one, so without the plugin it is given a transaction, to show which locks it needs.
func (s step) play(t *testing.T, writer *program) (r record) {
	w := writer.world
	writer.sql.take()
	db, explicit := writer.DB, !s.alone || writer.instance == nil
	var connection uint32
	if explicit {
		db = begin(t, db)
		harness.Must(t, db.Raw("SELECT CONNECTION_ID()").Scan(&connection).Error)
	}
	sprung := writer.sql.beforeCommit(func(commit *sent) { r.atCommit = w.locks(commit.connection) })
	for _, write := range s.writes {
		result := write.run(db.Session(&gorm.Session{SkipDefaultTransaction: true}))
		// A message about a foreign key names the database, which differs from run to run.
		r.results = append(r.results, strings.ReplaceAll(fmt.Sprintf("%d rows and error %v", result.RowsAffected, result.Error), w.Database, ""))
		if explicit {
			r.locks = append(r.locks, w.locks(connection))
		}
	}
	if explicit {
		harness.Must(t, db.Commit().Error)
	}
	r.committed = sprung()
	r.lockingRead = lockingRead(writer.sql.take())
	return r
}

// locks describes the locks that anyone holds on the application's tables. On MariaDB, which does not
// list them, it gives the counts of one connection's locks.
func (w *world) locks(connection uint32) (locks []string) {
	var err error
	if w.MySQL.IsMariaDB() {
		locks, err = w.lockCounts(connection)
	} else {
		err = w.Plain.Raw(`SELECT CONCAT_WS(' ', object_name, index_name, lock_type, lock_mode, lock_status, lock_data) AS description
			FROM performance_schema.data_locks WHERE object_schema = ? AND object_name <> 'cacheplugin_state' ORDER BY description`,
			w.Database).Scan(&locks).Error
	}
	if err != nil {
		w.t.Error(err) // This may not be the test's goroutine.
	}
	return locks
}

// lockCounts reads InnoDB's status report. The table information_schema.innodb_trx has the same counts,
// but it is refreshed only after nobody has read it for a tenth of a second.
func (w *world) lockCounts(connection uint32) ([]string, error) {
	var kind, name sql.NullString
	var status string
	if err := w.Plain.Raw("SHOW ENGINE INNODB STATUS").Row().Scan(&kind, &name, &status); err != nil {
		return nil, err
	}
	counts := regexp.MustCompile(fmt.Sprintf(`(\d+ lock struct\(s\)), heap size \d+, (\d+ row lock\(s\)).*\n\w+ thread id %d,`, connection))
	if match := counts.FindStringSubmatch(status); match != nil {
		return match[1:], nil
	}
	return nil, nil
}
