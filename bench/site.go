package main

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// poolSize gives each of the most callers in any workload a connection to MySQL.
const poolSize = 64

// A link is how all of a workload's contenders reach the servers. The zero value is the usual one.
type link struct {
	prepared, noInterpolation, noTransaction bool
	// delay is added to each round trip to either server.
	delay time.Duration
	// far has the MySQL driver and go-redis wait for farDelay before each write to a connection.
	far bool
}

// A site is one contender's part in one workload. It opens every client, so all get the same settings.
type site struct {
	name     string
	servers  *servers
	workload workload
	database string
	closers  []io.Closer

	operation operation
	// The rest may be set by the contender's setup.

	expect expectation
	// before and after run around each round and lead-in, off the clock.
	before func() error
	after  func(round) error
	// finish ends each round, on the clock.
	finish func() error
	// untimed runs before each operation, off the clock. It needs a workload with one caller.
	untimed operation
	// weight is how many operations one call counts as.
	weight int
	// leadRounds lengthens the lead-in to that many rounds.
	leadRounds int
	note       func() string

	caches []*cacheplugin.Cache
	// reader is nil unless the workload has a background reader.
	reader *backgroundReader
	// peer is set for another library's cache, whose misses are counted in peerLoads.
	peer      bool
	peerLoads atomic.Int64
	// stale counts reads that were older than a write which had returned.
	stale atomic.Int64
}

func newSite(servers *servers, w workload, name string) *site {
	return &site{name: name, servers: servers, workload: w, database: servers.database(w.data, w.writes), expect: w.expect, weight: 1}
}

func closing[T io.Closer](s *site, closer T) T {
	s.closers = append(s.closers, closer)
	return closer
}

func (s *site) close() {
	for _, closer := range slices.Backward(s.closers) {
		_ = closer.Close() // the results stand
	}
}

// route returns the address by which to reach a server.
func (s *site) route(addr string) string {
	if s.workload.link.delay == 0 {
		return addr
	}
	proxy := closing(s, must(testserver.NewProxy(addr)))
	proxy.SetDelay(s.workload.link.delay / 2)
	return proxy.Addr()
}

func (s *site) redis() *redis.Client {
	options := s.servers.redis.Options()
	options.Addr = s.route(options.Addr)
	if s.workload.link.far {
		options.Dialer = dialFar
	}
	return closing(s, redis.NewClient(options))
}

func (s *site) connector() driver.Connector {
	config := s.servers.dsn(s.database)
	config.Addr, config.InterpolateParams = s.route(config.Addr), !s.workload.link.noInterpolation
	if s.workload.link.far {
		config.DialFunc = dialFar
	}
	return must(mysqldriver.NewConnector(config))
}

func (s *site) pool(connector driver.Connector) *sql.DB {
	pool := closing(s, sql.OpenDB(connector))
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	return pool
}

// plainGORM returns GORM without the cache.
func (s *site) plainGORM() *gorm.DB {
	link := s.workload.link
	return openGORM(s.pool(s.connector()), gorm.Config{PrepareStmt: link.prepared, SkipDefaultTransaction: link.noTransaction})
}

// unlistedCache returns a cache whose answers are not counted as the contender's.
func (s *site) unlistedCache(config cacheplugin.Config) *cacheplugin.Cache {
	config.Redis = s.redis()
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return cacheplugin.New(config)
}

func (s *site) newCache(config cacheplugin.Config) *cacheplugin.Cache {
	cache := s.unlistedCache(config)
	s.caches = append(s.caches, cache)
	return cache
}

// cachedGORM returns GORM with an instance of the cache.
func (s *site) cachedGORM(config cacheplugin.Config) (*gorm.DB, *cacheplugin.Cache) {
	db := s.plainGORM()
	cache := closing(s, s.newCache(config))
	check(db.Use(cache))
	check(awaitTrust(cache))
	return db, cache
}

// cachedSQL returns database/sql with an instance of the cache.
func (s *site) cachedSQL(config cacheplugin.Config) *sql.DB {
	cache := s.newCache(config)
	pool := s.pool(must(cache.Connector(ctx, s.connector())))
	check(awaitTrust(closing(s, cache)))
	return pool
}

func awaitTrust(cache *cacheplugin.Cache) error {
	return await("the cache to trust Redis", func() (bool, error) { return cache.Health().Trusted, nil })
}

func await(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return errors.New("gave up waiting for " + what)
}

// warm loads the dataset into the plugin's cache. Peers fill theirs as they are opened.
func (s *site) warm() {
	if s.workload.cold || len(s.caches) == 0 {
		return
	}
	for _, table := range s.workload.data.tables {
		warmTable(s.caches[0], table)
	}
}

func warmTable(cache *cacheplugin.Cache, table string) {
	done := must(cache.Warm(ctx, cacheplugin.Warmup{Table: table}))
	if done.Failed > 0 {
		check(fmt.Errorf("%d rows of %s were not warmed", done.Failed, table))
	}
}
