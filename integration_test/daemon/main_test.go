// Package daemon_test checks the binlog subscriber, in this process and as cacheplugind.
package daemon_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/binlog"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// patience is for things that take milliseconds on an idle machine.
const patience = 30 * time.Second

var must = harness.Must

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !harness.Eventually(patience, condition) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

// logs keeps what is written to it.
type logs struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logs) await(t testing.TB, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("the log says %q", text), func() bool { return strings.Contains(l.String(), text) })
}

// world is a database with an application that caches it. Its tables items and others have rows 1 to 3.
type world struct {
	*harness.Env
	app *harness.Instance
}

// plain leaves only Redis, with entries that outlast any test, so that nothing but an invalidation
// can make a read fresh.
var plain = cacheplugin.Config{DeleteDelay: -1, DisableLocal: true, Defaults: cacheplugin.Policy{TTL: time.Hour, AbsentTTL: time.Hour}}

func newWorld(env *harness.Env, statements ...string) *world {
	env.T.Helper()
	for _, table := range []string{"items", "others"} {
		env.Exec("CREATE TABLE "+table+" (id INT PRIMARY KEY, v INT)", "INSERT INTO "+table+" VALUES (1, 10), (2, 20), (3, 30)")
	}
	env.Exec(statements...)
	return &world{env, env.Instance(harness.Setup{Cache: plain})}
}

// session runs statements on a connection of their own, which is closed when the test ends.
func (w *world) session(statements ...string) *sql.Conn {
	w.T.Helper()
	pool, err := w.Open(harness.Setup{}).DB()
	must(w.T, err)
	conn, err := pool.Conn(context.Background())
	must(w.T, err)
	w.T.Cleanup(func() { _ = conn.Close() })
	w.on(conn, statements...)
	return conn
}

func (w *world) on(conn *sql.Conn, statements ...string) {
	w.T.Helper()
	for _, statement := range statements {
		if _, err := conn.ExecContext(context.Background(), statement); err != nil {
			w.T.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// head returns where the binary log ends.
func (w *world) head() (file string, offset uint32) {
	w.T.Helper()
	var status struct {
		File     string
		Position uint32
	}
	if w.Plain.Raw("SHOW BINARY LOG STATUS").Scan(&status).Error != nil {
		must(w.T, w.Plain.Raw("SHOW MASTER STATUS").Scan(&status).Error)
	}
	return status.File, status.Position
}

// row is a lookup.
type row struct {
	table, where string
	key          []any
}

func byID(table string, id any) row { return row{table, "id = ?", []any{id}} }

var item1, item2, other1 = byID("items", 1), byID("items", 2), byID("others", 1)

func (w *world) read(db *gorm.DB, r row) []map[string]any {
	w.T.Helper()
	var found []map[string]any
	must(w.T, db.Table(r.table).Where(r.where, r.key...).Find(&found).Error)
	return found
}

func (w *world) warm(rows ...row) {
	w.T.Helper()
	for _, r := range rows {
		w.app.Warm(func(db *gorm.DB) { w.read(db, r) })
	}
}

func (w *world) isFresh(r row) bool {
	w.T.Helper()
	return reflect.DeepEqual(w.read(w.app.DB, r), w.read(w.Plain, r))
}

func (w *world) wantFresh(rows ...row) {
	w.T.Helper()
	for _, r := range rows {
		if got, want := w.read(w.app.DB, r), w.read(w.Plain, r); !reflect.DeepEqual(got, want) {
			w.T.Errorf("%v: read %.200v, and the database has %.200v", r, got, want)
		}
	}
}

// cached reports whether a read is a hit, leaving aside those that a busy machine sends past the cache.
func (w *world) cached(r row) (hit bool) {
	w.T.Helper()
	eventually(w.T, "the cache is in use", func() bool {
		outcome := w.app.Observe(func(db *gorm.DB) { w.read(db, r) })[0]
		hit = outcome.Hit()
		return outcome.Source != cacheplugin.Bypass
	})
	return hit
}

// wantKept checks that rows have not been invalidated.
func (w *world) wantKept(rows ...row) {
	w.T.Helper()
	for _, r := range rows {
		if !w.cached(r) {
			w.T.Errorf("%v has left the cache", r)
		}
	}
}

// subscriber is a running binlog.Subscriber.
type subscriber struct {
	*binlog.Subscriber
	w    *world
	logs logs
	stop func()
}

// start runs a subscriber until the test ends.
func (w *world) start(edit func(*binlog.Config)) *subscriber {
	w.T.Helper()
	s := &subscriber{w: w}
	config := binlog.Config{DSN: w.DSN(nil).FormatDSN(), Redis: w.Client(w.Redis.Addr()), DeleteDelay: -1,
		Logger: slog.New(slog.NewTextHandler(io.MultiWriter(&s.logs, w.T.Output()), nil))}
	if edit != nil {
		edit(&config)
	}
	var err error
	s.Subscriber, err = binlog.New(config)
	must(w.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(ctx); err != nil {
			w.T.Errorf("Run: %v", err)
		}
	})
	s.stop = func() { cancel(); running.Wait() }
	w.T.Cleanup(s.stop)
	return s
}

// follow starts a subscriber and waits until it has caught up.
func (w *world) follow(edit func(*binlog.Config)) *subscriber {
	w.T.Helper()
	s := w.start(edit)
	s.catchUp()
	return s
}

// catchUp waits until all that has been logged is invalidated.
func (s *subscriber) catchUp() {
	s.w.T.Helper()
	file, offset := s.w.head()
	eventually(s.w.T, "the subscriber has caught up", func() bool {
		now := s.Status()
		return now.Ready && now.Leader && (now.File > file || now.File == file && now.Offset >= offset)
	})
}

func (s *subscriber) wantResets(want uint64) {
	s.w.T.Helper()
	if got := s.Status().Resets; got != want {
		s.w.T.Errorf("the whole cache was retired %d times, want %d", got, want)
	}
}

// change is an outside write.
type change struct {
	// stale must all be changed by the statements, and kept must stay cached.
	stale, kept []row
	statements  []string
}

// check caches a change's rows, makes it, and looks at them again.
func (s *subscriber) check(c change) {
	w := s.w
	w.T.Helper()
	s.catchUp()
	w.warm(c.stale...)
	w.warm(c.kept...)
	var before [][]map[string]any
	for _, r := range c.stale {
		before = append(before, w.read(w.Plain, r))
	}
	w.session(c.statements...)
	s.catchUp()
	for i, r := range c.stale {
		if reflect.DeepEqual(before[i], w.read(w.Plain, r)) {
			w.T.Errorf("the test does not change %v", r)
		}
	}
	w.wantKept(c.kept...)
	w.wantFresh(c.stale...)
}

// bump is the simplest change.
var bump = change{stale: []row{item1}, kept: []row{item2, other1}, statements: []string{"UPDATE items SET v = v + 1 WHERE id = 1"}}
