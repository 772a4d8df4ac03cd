package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/binlog"
	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/transport"
)

const defaultListen = "127.0.0.1:9464"

type runCommand struct {
	connectionFlags
	TTL       time.Duration `env:"CACHEPLUGIND_TTL" default:"5m" help:"The plugin's TTL. Further behind than this, the daemon retires everything and skips ahead."`
	Reload    bool          `env:"CACHEPLUGIND_RELOAD" help:"Read changed rows that were cached back in. The DSN needs the application's parseTime, loc and charset."`
	Listen    string        `env:"CACHEPLUGIND_LISTEN" placeholder:"ADDRESS" help:"Where to serve /healthz, /readyz and /metrics, or off. The default is 127.0.0.1:9464, or a free port if that is taken."`
	LogFormat string        `env:"CACHEPLUGIND_LOG_FORMAT" enum:"text,json" default:"text" help:"One of: ${enum}."`
	LogLevel  slog.Level    `env:"CACHEPLUGIND_LOG_LEVEL" default:"info" help:"One of: debug,info,warn,error."`
}

func (c *runCommand) Run(ctx context.Context) error {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if c.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handler))

	// The rest of the configuration is checked before Redis is waited for.
	config, err := c.subscriberConfig()
	if err != nil {
		return err
	}
	config.TTL, config.Reload = c.TTL, c.Reload
	if _, err := newChecker(config); err != nil {
		return err
	}
	var subscriber atomic.Pointer[binlog.Subscriber]
	stop, err := c.serve(func() binlog.Status {
		if s := subscriber.Load(); s != nil {
			return s.Status()
		}
		return binlog.Status{Err: errNoAnswer}
	})
	if err != nil {
		return err
	}
	defer stop()

	config.Redis, err = c.awaitRedis(ctx)
	if config.Redis == nil {
		return err
	}
	defer config.Redis.Close()
	s, err := binlog.New(config)
	if err != nil {
		return err
	}
	subscriber.Store(s)
	slog.Info("cacheplugind: starting", "version", version())
	if err := s.Run(ctx); err != nil {
		return fmt.Errorf("%w\n`cacheplugind check` with the same flags says how to fix this", err)
	}
	slog.Info("cacheplugind: stopped")
	return nil
}

// subscriberConfig returns all but the Redis client.
func (f *connectionFlags) subscriberConfig() (binlog.Config, error) {
	secure, err := f.mysqlTLS()
	return binlog.Config{DSN: f.MySQL, TLS: secure, Prefix: f.Prefix, DisableStateTable: f.NoStateTable, DeleteDelay: f.deleteDelay()}, err
}

// newChecker returns a subscriber that is good only for Check, which does not use Redis.
func newChecker(config binlog.Config) (*binlog.Subscriber, error) {
	config.Redis = &redis.Client{}
	return binlog.New(config)
}

// awaitRedis returns neither a client nor an error if ctx ends first.
func (c *runCommand) awaitRedis(ctx context.Context) (redis.UniversalClient, error) {
	for attempt := 0; ; attempt++ {
		client, err := c.openRedis(ctx)
		var untrusted *tls.CertificateVerificationError
		if !errors.Is(err, errNoAnswer) || transport.Misconfigured(err) || errors.As(err, &untrusted) {
			return client, err
		}
		if attempt%30 == 0 && ctx.Err() == nil {
			slog.Warn("cacheplugind: waiting for Redis", "cause", err)
		}
		if background.Sleep(ctx, time.Second) != nil {
			return nil, nil
		}
	}
}

// serve starts the HTTP endpoints.
func (c *runCommand) serve(status func() binlog.Status) (stop func(), err error) {
	var listener net.Listener
	switch c.Listen {
	case "off":
		return func() {}, nil
	case "":
		// Two daemons with one configuration must be able to share a host.
		if listener, err = net.Listen("tcp", defaultListen); err != nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	default:
		listener, err = net.Listen("tcp", c.Listen)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	slog.Info("cacheplugind: serving /healthz, /readyz and /metrics", "address", listener.Addr().String())
	server := &http.Server{Handler: endpoints(status), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("cacheplugind: the HTTP endpoints have failed", "cause", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}
