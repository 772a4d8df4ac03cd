package contract_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var must = harness.Must

type Item struct {
	ID  int
	SKU *string
	Qty int
}

var items = []string{
	"CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY, sku VARCHAR(10) UNIQUE, qty INT)",
	"INSERT INTO items VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', 30)",
}

// steady has no second delete and long absences, so that only an invalidation can make a read fresh.
func steady() harness.Setup {
	return harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1, Defaults: cacheplugin.Policy{AbsentTTL: time.Minute}}}
}

// fleet is two instances on a database that has the table items.
type fleet struct {
	*harness.Env
	writer, reader *harness.Instance
}

func newFleet(t *testing.T, schema ...string) fleet {
	t.Parallel()
	env := harness.New(t)
	env.Exec(items...)
	env.Exec(schema...)
	return fleet{env, env.Instance(steady()), env.Instance(steady())}
}

// A query returns a description of all that it read.
type query func(*gorm.DB) string

// rows is a query for a table's rows, column by column.
func rows(table, where string, args ...any) query {
	return func(db *gorm.DB) string {
		var found []map[string]any
		err := db.Table(table).Where(where, args...).Find(&found).Error
		return fmt.Sprint(found, err)
	}
}

func item(id any) query { return rows("items", "id = ?", id) }

// same returns a check that a query gives the database's present answer.
func (f fleet) same(q query) func(*gorm.DB) {
	want := q(f.Plain)
	return func(db *gorm.DB) {
		f.T.Helper()
		if got := q(db); got != want {
			f.T.Fatalf("got %s, want %s", got, want)
		}
	}
}

// agree checks queries on both instances.
func (f fleet) agree(queries ...query) {
	f.T.Helper()
	for _, q := range queries {
		f.same(q)(f.reader.DB)
		f.same(q)(f.writer.DB)
	}
}

// cached checks queries on both instances, from the first answer until they are hits.
func (f fleet) cached(queries ...query) {
	f.T.Helper()
	for _, q := range queries {
		f.reader.Warm(f.same(q))
		f.writer.Warm(f.same(q))
	}
}

// changes checks that a write alters what each query gives, and that the cache follows.
func (f fleet) changes(write func(*gorm.DB) error, queries ...query) {
	f.T.Helper()
	f.cached(queries...)
	var before []string
	for _, q := range queries {
		before = append(before, q(f.Plain))
	}
	must(f.T, write(f.writer.DB))
	for i, q := range queries {
		if q(f.Plain) == before[i] {
			f.T.Fatalf("the write left %s as it was", before[i])
		}
	}
	f.cached(queries...)
}

func exec(text string, args ...any) func(*gorm.DB) error {
	return func(db *gorm.DB) error { return db.Exec(text, args...).Error }
}

// wantBypass checks that a query is answered rightly, by the database, for a reason.
func (f fleet) wantBypass(instance *harness.Instance, reason string, q query) {
	f.T.Helper()
	got := instance.Observe(f.same(q))
	if last := got[len(got)-1]; last.Source != cacheplugin.Bypass || last.Reason.String() != reason {
		f.T.Fatalf("got %v, want a bypass for %s", last, reason)
	}
}

// slot returns the Redis key of a cached row. The prefix must be the test's own.
func slot(t *testing.T, client *redis.Client, prefix, table string, id int) string {
	t.Helper()
	keys, err := client.Keys(t.Context(), fmt.Sprintf("%s:*:%s:%d", prefix, table, id)).Result()
	if err != nil || len(keys) != 1 {
		t.Fatalf("keys %q, error %v", keys, err)
	}
	return keys[0]
}

// tap lets a test see, and hold up, what an instance sends to MySQL.
type tap struct {
	driver.Connector

	mu    sync.Mutex
	texts []string
	traps []*trap
}

// trap holds the first statement that contains a text, either before it is sent or once its rows are read.
type trap struct {
	text    string
	after   bool
	reached chan struct{}
	resume  chan struct{}
}

// tapped starts an instance whose statements pass a tap.
func tapped(env *harness.Env, setup harness.Setup) (*harness.Instance, *tap) {
	connector, err := mysqldriver.NewConnector(env.DSN(func(c *mysqldriver.Config) { c.InterpolateParams = true }))
	must(env.T, err)
	tap := &tap{Connector: connector}
	pool := sql.OpenDB(tap)
	env.T.Cleanup(func() { _ = pool.Close() })
	db, err := gorm.Open(mysql.New(mysql.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	must(env.T, err)
	return env.Adopt(db, setup.Cache), tap
}

// hold runs an action in the background until it reaches the trap. The result lets it finish.
func (p *tap) hold(t *testing.T, text string, after bool, action func()) (finish func()) {
	t.Helper()
	trap, done := &trap{text, after, make(chan struct{}), make(chan struct{})}, make(chan struct{})
	p.mu.Lock()
	p.traps = append(p.traps, trap)
	p.mu.Unlock()
	go func() { defer close(done); action() }()
	finish = sync.OnceFunc(func() { close(trap.resume); <-done })
	t.Cleanup(finish)
	select {
	case <-trap.reached:
	case <-done:
		t.Fatalf("nothing like %q was sent", text)
	}
	return finish
}

func (p *tap) pass(text string, after bool) {
	p.mu.Lock()
	if !after {
		p.texts = append(p.texts, text)
	}
	for i, trap := range p.traps {
		if trap.after == after && strings.Contains(text, trap.text) {
			p.traps = append(p.traps[:i], p.traps[i+1:]...)
			p.mu.Unlock()
			close(trap.reached)
			<-trap.resume
			return
		}
	}
	p.mu.Unlock()
}

// take returns and forgets the statements so far that contain a text.
func (p *tap) take(text string) (found []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sent := range p.texts {
		if strings.Contains(sent, text) {
			found = append(found, sent)
		}
	}
	p.texts = nil
	return found
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

type tappedConn struct {
	fullConn
	tap *tap
	// executed is the transaction's last write, which tells its commit from a heartbeat's.
	executed string
}

func (p *tap) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := p.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &tappedConn{fullConn: conn.(fullConn), tap: p}, nil
}

func (c *tappedConn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if text == "COMMIT" {
		c.tap.pass("COMMIT of "+c.executed, false)
	} else {
		c.tap.pass(text, false)
	}
	c.executed = text
	return c.fullConn.ExecContext(ctx, text, args)
}

func (c *tappedConn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	c.tap.pass(text, false)
	rows, err := c.fullConn.QueryContext(ctx, text, args)
	if err != nil {
		return nil, err
	}
	return tappedRows{rows.(fullRows), func() { c.tap.pass(text, true) }}, nil
}

func (c *tappedConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, options)
	c.executed = ""
	return tappedTx{tx, c}, err
}

type tappedTx struct {
	driver.Tx
	conn *tappedConn
}

func (t tappedTx) Commit() error {
	t.conn.tap.pass("COMMIT of "+t.conn.executed, false)
	return t.Tx.Commit()
}

type fullRows interface {
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypePrecisionScale
	driver.RowsColumnTypeScanType
}

type tappedRows struct {
	fullRows
	closed func()
}

func (r tappedRows) Close() error {
	defer r.closed()
	return r.fullRows.Close()
}
