// Package remote runs an instance of the cache in a process of its own, which a test can pause and kill.
// The process is the test binary again, and is called over its standard input and output.
package remote

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

const childVariable = "CACHEPLUGIN_TEST_REMOTE"

// Item is a row of the table that CreateItems makes.
type Item struct {
	ID, N int64
	Body  string
}

// CreateItems is the statement that makes the table items.
const CreateItems = "CREATE TABLE items (id BIGINT PRIMARY KEY, n BIGINT NOT NULL DEFAULT 0, body LONGTEXT NOT NULL)"

// Reading is the outcome of a lookup.
type Reading struct {
	N      int64
	Source cacheplugin.Source
}

// Read looks up an item.
func Read(ctx context.Context, db *gorm.DB, id int64) (reading Reading, err error) {
	var item Item
	ctx = cacheplugin.WithObserver(ctx, func(o cacheplugin.Outcome) { reading.Source = o.Source })
	err = db.WithContext(ctx).First(&item, id).Error
	reading.N = item.N
	return reading, err
}

// Write sets an item's number.
func Write(db *gorm.DB, id, n int64) error { return db.Model(&Item{ID: id}).Update("n", n).Error }

// Options says where an instance connects.
type Options struct {
	// MySQL and Redis are addresses, which may be proxies'. They default to the Env's servers.
	MySQL, Redis string
	// RedisTimeout is zero for the cache's default.
	RedisTimeout time.Duration
	// Connector gives the instance a second pool, which uses database/sql through Cache.Connector.
	Connector bool
	// Interpolate sets interpolateParams, so that a statement is sent without being prepared first.
	Interpolate bool
}

// Process is an instance with default settings. Its methods are safe for concurrent use.
type Process struct {
	command *exec.Cmd
	client  *rpc.Client
	killed  sync.Once
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Start starts a process, which is killed when the test ends. TestMain must call Serve.
func Start(env *harness.Env, options Options) *Process {
	t := env.T
	t.Helper()
	self, err := os.Executable()
	harness.Must(t, err)
	p := &Process{command: exec.Command(self)}
	p.command.Env, p.command.Stderr = append(os.Environ(), childVariable+"=1"), t.Output()
	in, err := p.command.StdinPipe()
	harness.Must(t, err)
	out, err := p.command.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, p.command.Start())
	p.client = rpc.NewClient(pipes{out, in})
	t.Cleanup(p.Kill)
	dsn := env.DSN(func(config *mysqldriver.Config) {
		config.InterpolateParams = options.Interpolate
		if options.MySQL != "" {
			config.Addr = options.MySQL
		}
	})
	harness.Must(t, p.client.Call("service.Open", Opening{dsn.FormatDSN(), env.Redis.URL(), options}, new(bool)))
	return p
}

// Read looks up an item.
func (p *Process) Read(id int64) (reading Reading, err error) {
	err = p.client.Call("service.Read", id, &reading)
	return reading, err
}

// Write sets an item's number.
func (p *Process) Write(id, n int64) error {
	return p.client.Call("service.Write", Item{ID: id, N: n}, new(bool))
}

// Pause stops the process for a while, and returns once it has been resumed.
func (p *Process) Pause(while time.Duration) error {
	if err := p.command.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	time.Sleep(while)
	return p.command.Process.Signal(syscall.SIGCONT)
}

// Kill ends the process without warning, and waits until it is gone.
func (p *Process) Kill() {
	p.killed.Do(func() {
		_ = p.command.Process.Kill() // it fails only if the process has ended
		_ = p.command.Wait()
		_ = p.client.Close()
	})
}

// Serve returns at once in the test's own process. In one that Start made, it never does.
func Serve() {
	if os.Getenv(childVariable) == "" {
		return
	}
	if err := rpc.RegisterName("service", new(service)); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	os.Exit(0)
}

// Opening is the first message to a process. Package rpc needs it exported.
type Opening struct {
	DSN, URL string
	Options  Options
}

type service struct {
	db *gorm.DB
	// pool is nil without Options.Connector.
	pool *sql.DB
}

func (s *service) Open(o Opening, _ *bool) error {
	options, err := redis.ParseURL(o.URL)
	if err != nil {
		return err
	}
	if o.Options.Redis != "" {
		options.Addr = o.Options.Redis
	}
	if s.db, err = gorm.Open(mysql.Open(o.DSN), &gorm.Config{Logger: logger.Discard}); err != nil {
		return err
	}
	cache := cacheplugin.New(cacheplugin.Config{
		Redis: redis.NewClient(options), RedisTimeout: o.Options.RedisTimeout, Logger: slog.Default().With("pid", os.Getpid())})
	if err := s.db.Use(cache); err != nil || !o.Options.Connector {
		return err
	}
	return s.openPool(cache, o.DSN)
}

func (s *service) openPool(cache *cacheplugin.Cache, dsn string) error {
	inner, err := mysqldriver.MySQLDriver{}.OpenConnector(dsn)
	if err != nil {
		return err
	}
	connector, err := cache.Connector(context.Background(), inner)
	if err != nil {
		return err
	}
	s.pool = sql.OpenDB(connector)
	// Both pools keep their connections, so that a write over a frozen link does not wait for a dial.
	gormPool, err := s.db.DB()
	if err != nil {
		return err
	}
	gormPool.SetMaxIdleConns(16)
	s.pool.SetMaxIdleConns(16)
	return nil
}

func (s *service) Read(id int64, reading *Reading) (err error) {
	*reading, err = Read(context.Background(), s.db, id)
	return err
}

func (s *service) Write(item Item, _ *bool) error { return Write(s.db, item.ID, item.N) }
