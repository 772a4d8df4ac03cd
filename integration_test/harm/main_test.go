// Package harm_test checks that the cache does no harm: it adds no locks, sees every write, leaves
// GORM as it is, and costs next to nothing where it gains nothing.
//
// Most tests run one program twice, as the subtests "plain" and "cached". The first has no plugin, and
// so proves that what the test expects is what the database does.
package harm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// patience bounds the wait for something that is bound to happen.
const patience = 10 * time.Second

// Item is the model of most tests.
type Item struct {
	ID, Grp, V int
}

// items creates three Items whose V is zero. Row 1 is alone in group 1.
var items = []string{
	"CREATE TABLE items (id INT PRIMARY KEY, grp INT NOT NULL, v INT NOT NULL, KEY (grp))",
	"INSERT INTO items VALUES (1, 1, 0), (2, 2, 0), (3, 2, 0)",
}

// itemIs returns a lookup that fails the test unless the item has a value.
func itemIs(t *testing.T, id, want int) func(*gorm.DB) {
	return func(db *gorm.DB) {
		t.Helper()
		var item Item
		harness.Must(t, db.Take(&item, id).Error)
		if item.V != want {
			t.Fatalf("row %d has v = %d, want %d", id, item.V, want)
		}
	}
}

// numbers returns a derived table whose column i runs from 1 to n.
func numbers(n int) string {
	const digits = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	sum, from := "1 + d1.d", digits+" d1"
	for unit := 10; unit < n; unit *= 10 {
		sum += fmt.Sprintf(" + %d * d%d.d", unit, unit)
		from += fmt.Sprintf(", %s d%d", digits, unit)
	}
	return fmt.Sprintf("(SELECT %s AS i FROM %s ORDER BY i LIMIT %d) numbers", sum, from, n)
}

// world is a database and the way in which programs on it are set up.
type world struct {
	*harness.Env
	t *testing.T
	// config is nil if programs run without the plugin.
	config *cacheplugin.Config
}

// newWorld returns a world on the shared servers, after running statements in it.
func newWorld(t *testing.T, config *cacheplugin.Config, statements ...string) *world {
	t.Helper()
	env := harness.New(t)
	env.Exec(statements...)
	return &world{Env: env, t: t, config: config}
}

// with returns the same database for programs that are set up in another way.
func (w *world) with(config *cacheplugin.Config) *world {
	return &world{Env: w.Env, t: w.t, config: config}
}

// plainAndCached runs a test without the plugin and with it, each time in a new database.
func plainAndCached(t *testing.T, schema []string, test func(*testing.T, *world)) {
	t.Helper()
	t.Run("plain", func(t *testing.T) { test(t, newWorld(t, nil, schema...)) })
	t.Run("cached", func(t *testing.T) { test(t, newWorld(t, &cacheplugin.Config{}, schema...)) })
}

// program is one process of an application, with taps on its connections.
type program struct {
	*gorm.DB
	world *world
	// instance is nil if the program runs without the plugin.
	instance *harness.Instance
	sql      *sqlTap
	redis    *redisTap
}

// open returns a program in which the plugin is not installed yet.
func (w *world) open(edits ...func(*mysql.Config)) *program {
	w.t.Helper()
	p := &program{world: w, sql: &sqlTap{}, redis: &redisTap{}}
	p.DB = w.Open(harness.Setup{DSN: func(config *mysql.Config) {
		config.DialFunc, config.Logger = p.sql.dial, &mysql.NopLogger{}
		for _, edit := range edits {
			edit(config)
		}
	}})
	return p
}

// install installs the plugin, if the world has one.
func (p *program) install() *program {
	w := p.world
	w.t.Helper()
	if w.config == nil {
		return p
	}
	options := w.Redis.Options()
	options.Dialer = p.redis.dial
	client := redis.NewClient(options)
	w.t.Cleanup(func() { _ = client.Close() })
	config := *w.config
	config.Redis = client
	p.instance = w.Adopt(p.DB, config)
	return p
}

// start returns a program that is ready to run.
func (w *world) start(edits ...func(*mysql.Config)) *program {
	w.t.Helper()
	return w.open(edits...).install()
}

// variable sets a session variable on each of a program's connections.
func variable(name, value string) func(*mysql.Config) {
	return func(config *mysql.Config) {
		if config.Params == nil {
			config.Params = map[string]string{}
		}
		config.Params[name] = value
	}
}

// singleConnection leaves the program's pool one connection, so that all its statements share a session.
func (p *program) singleConnection() *program {
	p.world.t.Helper()
	pool, err := p.DB.DB()
	harness.Must(p.world.t, err)
	pool.SetMaxOpenConns(1)
	return p
}

// warm repeats a read on each program until it is a hit. Without the plugin it reads once.
func warm(read func(*gorm.DB), programs ...*program) {
	for _, p := range programs {
		p.world.t.Helper()
		if p.instance == nil {
			read(p.DB)
		} else {
			p.instance.Warm(read)
		}
	}
}

// fresh reads once on each program, so that none has time to catch up, and then warms them all.
func fresh(read func(*gorm.DB), programs ...*program) {
	for _, p := range programs {
		p.world.t.Helper()
		read(p.DB)
	}
	warm(read, programs...)
}

// hit reads once, and reports whether the cache answered.
func (p *program) hit(read func(*gorm.DB)) bool {
	if p.instance == nil {
		read(p.DB)
		return false
	}
	outcomes := p.instance.Observe(read)
	for _, outcome := range outcomes {
		if !outcome.Hit() {
			return false
		}
	}
	return len(outcomes) > 0
}

// heat repeats a read until process memory answers it, and reports whether that happened in time.
func (p *program) heat(limit time.Duration, read func(*gorm.DB)) bool {
	return harness.Eventually(limit, func() bool {
		for range 20 {
			if p.instance.Observe(read)[0].Source == cacheplugin.Local {
				return true
			}
		}
		return false
	})
}

// wantChangedSessions fails the test unless Health comes to count so many changed connections.
func (p *program) wantChangedSessions(want int) {
	t := p.world.t
	t.Helper()
	counted := func() int { return p.instance.Cache.Health().ChangedSessions }
	if p.instance != nil && !harness.Eventually(time.Second, func() bool { return counted() == want }) {
		t.Errorf("Health counts %d changed sessions, want %d", counted(), want)
	}
}

// begin starts a transaction that is rolled back, if it is still open, when the test ends.
func begin(t *testing.T, db *gorm.DB) *gorm.DB {
	t.Helper()
	tx := db.Begin()
	harness.Must(t, tx.Error)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}
