package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// RedisOptions chooses a Redis server. The zero value takes any.
type RedisOptions struct {
	// Flavor is "redis-6.2", "redis-7", "redis-8" or "valkey". The default is
	// CACHEPLUGIN_TEST_REDIS_FLAVOR, or else "redis-8" where it can be had.
	// Naming one here rules out the server in the environment.
	Flavor string
	// Args are extra redis-server arguments, as in {"--maxmemory", "8mb"},
	// which override ours. They imply Private.
	Args []string
	// Private asks for a child process, which can be killed and frozen.
	Private bool
	// TLS makes the server speak TLS only. It implies Private.
	TLS *Certificates
}

// Redis is a running Redis or Valkey server. Those that this package starts
// save nothing unless sent SAVE, and Restart loads what was saved.
type Redis struct {
	server
	url   string        // set only for a server from the environment
	certs *Certificates // nil without TLS
}

// StartRedis returns a server that accepts commands. The caller must Close it.
func StartRedis(ctx context.Context, opts RedisOptions) (*Redis, error) {
	opts.Private = opts.Private || len(opts.Args) > 0 || opts.TLS != nil
	if url := redisFamily.address(opts.Flavor, opts.Private); url != "" {
		r, err := attachRedis(ctx, url)
		if err != nil {
			return nil, fmt.Errorf("testserver: %s: %w", redisFamily.env, err)
		}
		return r, nil
	}
	flavors, err := redisFamily.candidates(opts.Flavor)
	if err != nil {
		return nil, err
	}
	if r := new(Redis); !opts.Private && r.tryContainer(ctx, containerSpec{
		image: redisFamily.image(flavors[0]),
		port:  "6379/tcp",
		args:  []string{"--save", ""},
		ready: r.ready,
	}) {
		return r, nil
	}
	prog, err := findProgram(ctx, flavors)
	if err != nil {
		return nil, err
	}
	r, err := startRedisServer(ctx, prog, opts)
	if err != nil {
		return nil, err
	}
	logf("started %s on %s", prog.name, r.addr)
	return r, nil
}

func attachRedis(ctx context.Context, url string) (*Redis, error) {
	opts, err := redis.ParseURL(url)
	if err != nil {
		// The parser's own message would repeat the password.
		return nil, errors.New("not a valid redis:// or rediss:// URL")
	}
	r := &Redis{url: url}
	r.addr = opts.Addr
	logf("using Redis at %s", r.addr)
	return r, r.do(ctx, "PING")
}

// startRedisServer runs a child process. The config lines go into a file,
// where Sentinel can change them, so that a new role outlasts a restart.
func startRedisServer(ctx context.Context, prog program, opts RedisOptions, config ...string) (*Redis, error) {
	p, err := newProcess(prog)
	if err != nil {
		return nil, err
	}
	r := &Redis{certs: opts.TLS}
	r.own(p, opts.Private)
	listen := []string{"--port", p.port.String()}
	if c := opts.TLS; c != nil {
		listen = []string{"--port", "0", "--tls-port", p.port.String(),
			"--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile, "--tls-ca-cert-file", c.CAFile,
			"--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes"}
	}
	file := filepath.Join(p.dir, "redis.conf")
	p.ready = r.ready
	p.args = slices.Concat([]string{file, "--bind", loopback}, listen, opts.Args)
	// By default a new replica waits five seconds for its first copy.
	config = append([]string{`save ""`, "repl-diskless-sync-delay 0"}, config...)
	if err := p.launch(ctx, func() error { return os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600) }); err != nil {
		return nil, err
	}
	return r, nil
}

// URL returns the server's redis:// or rediss:// URL.
func (r *Redis) URL() string {
	switch {
	case r.url != "":
		return r.url
	case r.certs != nil:
		return "rediss://" + r.addr
	}
	return "redis://" + r.addr
}

// Options returns new client options that say how to reach the server and no more.
func (r *Redis) Options() *redis.Options {
	opts, _ := redis.ParseURL(r.URL()) // either our own or checked by attachRedis
	if r.certs != nil {
		opts.TLSConfig = r.certs.ClientConfig()
	}
	return opts
}

// Client returns a new client with default settings. The caller must Close it.
func (r *Redis) Client() *redis.Client { return redis.NewClient(r.Options()) }

func (r *Redis) do(ctx context.Context, args ...any) error {
	c := r.Client()
	defer c.Close()
	return c.Do(ctx, args...).Err()
}

func (r *Redis) ready(ctx context.Context) error {
	// go-redis would log each failed dial, and back off.
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.addr)
	if err != nil {
		return err
	}
	conn.Close()
	if err := r.do(ctx, "PING"); !redis.IsAuthError(err) { // Args may set a password
		return err
	}
	return nil
}
