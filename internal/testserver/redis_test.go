package testserver

import (
	"errors"
	"os"
	"testing"
	"time"
)

func startRedis(t *testing.T, opts RedisOptions) *Redis {
	t.Helper()
	r, err := StartRedis(t.Context(), opts)
	must(t, err)
	closeAfter(t, r)
	return r
}

func TestRedisFromAnySource(t *testing.T) {
	r := startRedis(t, RedisOptions{})
	t.Setenv(redisFamily.env, r.URL())
	borrowed := startRedis(t, RedisOptions{})
	if borrowed.Addr() != r.Addr() {
		t.Errorf("got %s, want the server in the environment", borrowed.Addr())
	}
	must(t, borrowed.Close())
	must(t, r.do(t.Context(), "PING"))
}

func TestRedisRestartsFromItsSnapshot(t *testing.T) {
	eachFlavor(t, redisFamily, func(t *testing.T, flavor string) {
		ctx := t.Context()
		r := startRedis(t, RedisOptions{Flavor: flavor, Private: true})
		c := r.Client()
		defer c.Close()
		must(t, c.Set(ctx, "k", "saved", 0).Err())
		must(t, c.Save(ctx).Err())
		for _, end := range []func() error{r.Kill, r.Stop, r.Freeze} {
			must(t, c.Set(ctx, "k", "lost", 0).Err())
			must(t, end())
			must(t, r.Restart(ctx))
			if got, err := c.Get(ctx, "k").Result(); got != "saved" {
				t.Fatalf("got %q, %v; want the saved value", got, err)
			}
		}

		must(t, r.Close())
		if _, err := os.Stat(r.proc.dir); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the folder after Close: %v", err)
		}
		if err := r.Restart(ctx); !errors.Is(err, os.ErrClosed) {
			t.Errorf("Restart after Close: %v", err)
		}
	})
}

func TestFrozenRedisAnswersOnceThawed(t *testing.T) {
	r := startRedis(t, RedisOptions{Private: true})
	conn := dial(t, r.Addr())
	must(t, r.Freeze())
	must(t, r.Freeze())
	send(t, conn, "PING\r\n")
	wantSilence(t, conn, 50*time.Millisecond)
	must(t, r.Thaw())
	wantBytes(t, conn, "+PONG\r\n")
}

func TestRedisWithTLS(t *testing.T) {
	certs, err := NewCertificates(t.TempDir())
	must(t, err)
	eachFlavor(t, redisFamily, func(t *testing.T, flavor string) {
		r := startRedis(t, RedisOptions{Flavor: flavor, TLS: &certs})
		must(t, r.do(t.Context(), "PING"))
		plain := dial(t, r.Addr())
		send(t, plain, "PING\r\n")
		reply := make([]byte, 1)
		if _, err := plain.Read(reply); err == nil && reply[0] == '+' {
			t.Error("answered without TLS")
		}
	})
}

func TestRedisWithPasswordStarts(t *testing.T) {
	startRedis(t, RedisOptions{Args: []string{"--requirepass", "secret"}})
}
