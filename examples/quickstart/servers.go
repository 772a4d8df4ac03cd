package main

import (
	"context"
	"errors"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// withServers runs a program on an empty database and a Redis. Yours has its own DSN and client.
func withServers(out io.Writer, program func(out io.Writer, dsn string, rdb *redis.Client) error) (err error) {
	ctx := context.Background()
	mysqlServer, err := testserver.StartMySQL(ctx, testserver.MySQLOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mysqlServer.Close()) }()
	redisServer, err := testserver.StartRedis(ctx, testserver.RedisOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, redisServer.Close()) }()

	database, err := mysqlServer.NewDatabase(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mysqlServer.DropDatabase(ctx, database)) }()
	rdb := redisServer.Client()
	defer rdb.Close()

	// Without interpolateParams, MySQL would take two round trips a read and flatter the cache.
	config := mysqlServer.Config(database)
	config.ParseTime, config.InterpolateParams = true, true
	return program(out, config.FormatDSN(), rdb)
}
