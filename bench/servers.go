package main

import (
	"context"
	"database/sql"
	"fmt"
	"runtime"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// ctx is the context of every call. It cannot be cancelled, which is the cheapest case for all.
var ctx = context.Background()

// servers are always the benchmark's own, because it flushes Redis.
type servers struct {
	mysql *testserver.MySQL
	redis *testserver.Redis
	admin *redis.Client
	// databases has the database of each dataset that is only read.
	databases map[string]string
}

func startServers(ctx context.Context) (*servers, error) {
	database, err := testserver.StartMySQL(ctx, testserver.MySQLOptions{Args: []string{"--innodb-buffer-pool-size=512M"}})
	if err != nil {
		return nil, err
	}
	cache, err := testserver.StartRedis(ctx, testserver.RedisOptions{Private: true})
	if err != nil {
		_ = database.Close() // the first error is the cause
		return nil, err
	}
	return &servers{mysql: database, redis: cache, admin: cache.Client(), databases: map[string]string{}}, nil
}

func (s *servers) close() {
	_, _, _ = s.admin.Close(), s.redis.Close(), s.mysql.Close() // the results stand
}

func (s *servers) flush() error { return s.admin.FlushAll(ctx).Err() }

func (s *servers) describe() string {
	version := "unknown"
	if pool, err := sql.Open("mysql", s.mysql.DSN("")); err == nil {
		defer pool.Close()
		_ = pool.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version) // it stays unknown
	}
	return fmt.Sprintf("%s on %s/%s with %d cores, shared over loopback with MySQL %s and Redis %s.",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), version,
		s.admin.InfoMap(ctx, "server").Item("Server", "redis_version"))
}

// database returns the name of a database that holds a dataset.
func (s *servers) database(data dataset, private bool) string {
	if name, ok := s.databases[data.name]; ok && !private {
		return name
	}
	name := must(s.mysql.NewDatabase(ctx))
	pool := sql.OpenDB(must(mysqldriver.NewConnector(s.dsn(name))))
	defer pool.Close()
	data.fill(openGORM(pool, gorm.Config{}))
	if !private {
		s.databases[data.name] = name
	}
	return name
}

func (s *servers) dsn(database string) *mysqldriver.Config {
	config := s.mysql.Config(database)
	config.ParseTime, config.InterpolateParams = true, true
	return config
}

func openGORM(pool *sql.DB, config gorm.Config) *gorm.DB {
	config.Logger = logger.Discard
	return must(gorm.Open(mysql.New(mysql.Config{Conn: pool}), &config))
}

// dropEntries is flush that leaves the cache's bookkeeping, whose loss would pause its fills for a second.
func (s *servers) dropEntries() error {
	const script = `for _, key in ipairs(redis.call('KEYS', '*')) do
		if not string.find(key, '|', 1, true) then redis.call('DEL', key) end
	end
	return 0`
	return s.admin.Eval(ctx, script, nil).Err()
}
