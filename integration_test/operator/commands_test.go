package operator_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/go-sql-driver/mysql"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

type status struct {
	Database, Epoch string
	InUse           bool     `json:"in_use"`
	Lag             *float64 `json:"daemon_lag_seconds"`
	Tables          []struct {
		Name, Uncacheable   string
		Rows, Absent, Bytes int
	}
}

func TestStatus(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.Exec("CREATE TABLE keyless (n INT)")
	s.app.Warm(s.price(1, 10))
	s.app.Warm(s.price(2, 20))
	s.app.Warm(s.price(9, 0))
	got := result[status](s, ok, "status", "--count")
	if got.Database != s.Database || !got.InUse || got.Lag != nil || len(got.Tables) != 2 || got.Tables[0].Uncacheable == "" {
		t.Fatalf("%+v", got)
	}
	if products := got.Tables[1]; products.Rows != 2 || products.Absent != 1 || products.Bytes == 0 {
		t.Fatalf("%+v", products)
	}
	s.says(wrong, words("status --count --max-lag 1m"), "cache in use", "none has reported", "products 2 1", "no daemon is within 1m")

	daemon := s.command("run", "--listen", "off")
	must(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the test's context kills it
	if !harness.Eventually(30*time.Second, func() bool { return result[status](s, ok, "status").Lag != nil }) {
		t.Fatal("the daemon was never seen")
	}
	s.says(ok, words("status --max-lag 1m"), "behind", "products yes", "keyless no: ")

	s.Exec("UPDATE cacheplugin_state SET bypass_until = 1 << 62")
	s.says(wrong, words("status"), "not in use: an instance that cannot reach Redis")
	s.says(failed, words("warm products"), "not in use")
}

type slot struct {
	State, Verdict string
	TTL            float64 `json:"ttl_seconds"`
	Bytes, Holders int
	Values         map[string]any
}

func TestInspect(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	want := func(s site, code int, id, state, verdict string) slot {
		t.Helper()
		got := result[slot](s, code, "inspect", "products", id)
		if got.State != state || got.Verdict != verdict || got.Values != nil {
			t.Fatalf("product %s: %+v, want %s and %s", id, got, state, verdict)
		}
		return got
	}
	want(s, ok, "1", "empty", "nothing_cached")
	s.app.Warm(s.price(1, 10))
	s.app.Warm(s.price(9, 0))
	want(s, ok, "9", "absent", "matches")
	if got := want(s, ok, "1", "row", "matches"); got.TTL < 60 || got.TTL > 300 || got.Bytes == 0 || got.Holders != 0 {
		t.Fatalf("%+v", got)
	}
	if output := s.says(ok, words("inspect products 1"), "state row", ":products:1"); strings.Contains(output, "secret") {
		t.Fatalf("a value was shown unasked: %s", output)
	}
	s.says(ok, words("inspect products 1 --values"), `name "secret"`, "price 10")

	other := s
	other.dsn = func(c *mysql.Config) { c.ParseTime = false }
	want(other, incomplete, "1", "row", "not_checked")

	s.Exec("UPDATE products SET price = 11 WHERE id = 1")
	want(s, wrong, "1", "row", "differs")
	s.app.WantHit(s.price(1, 10)) // looking changed nothing
	must(t, s.app.Cache.InvalidateTable(t.Context(), "products"))
	want(s, ok, "1", "retired", "nothing_cached")
}

func TestInspectCountsHolders(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	if !harness.Eventually(30*time.Second, func() bool {
		for range 200 {
			s.price(1, 10)(s.app.DB)
		}
		return result[slot](s, ok, "inspect", "products", "1").Holders == 1
	}) {
		t.Fatal("a hot row never had a holder")
	}
}

func TestInvalidate(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.Exec("CREATE TABLE tags (id BINARY(2), name VARCHAR(9), PRIMARY KEY (id, name))", "INSERT INTO tags VALUES (0x00ff, 'a, B')")
	tag := lookUp("SELECT * FROM tags WHERE id = ? AND name = ?", []byte{0, 255}, "a, b")
	s.app.Warm(tag)
	s.app.Warm(s.price(2, 20))
	if !harness.Eventually(10*time.Second, func() bool { return s.app.Observe(s.price(1, 10))[0].Source == cacheplugin.Local }) {
		t.Fatal("the row was never local")
	}
	s.Exec("UPDATE products SET price = price + 1")
	s.says(ok, words("invalidate row products 1"), "invalidated one row of products")
	s.app.Warm(s.price(1, 11))
	s.app.WantHit(s.price(2, 20))

	s.says(ok, words("invalidate table products --json"), `{"invalidated":"table","table":"products"}`)
	s.app.Warm(s.price(2, 21))
	s.app.WantHit(tag)

	for _, args := range [][]string{{"invalidate", "row", "tags", "0x00ff", "A, b"}, {"invalidate", "all"}} {
		s.app.Warm(tag)
		if s.run(ok, args...); s.app.Observe(tag)[0].Hit() {
			t.Fatalf("still a hit after %q", args)
		}
	}
}

func TestWarm(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.says(ok, words("warm products --keys -"), "0 cached")
	s.stdin = "1\n\"2\"\n"
	s.says(ok, words("warm products --keys - --ttl 100s"), "products: 2 cached, 0 failed")
	s.app.WantHit(s.price(2, 20))
	if got := result[slot](s, ok, "inspect", "products", "1"); got.State != "row" || got.TTL > 100 {
		t.Fatalf("%+v", got)
	}
	s.says(ok, []string{"warm", "products", "--query", "SELECT id FROM products WHERE price = 30"}, "1 cached")
	s.app.WantHit(s.price(3, 30))
	s.says(ok, words("inspect products 4"), "state empty")

	writer := s.app.Begin()
	defer writer.Rollback()
	must(t, writer.Exec("UPDATE products SET price = 0 WHERE id = 5").Error)
	if !harness.Eventually(30*time.Second, func() bool { return s.app.Observe(s.price(5, 50))[0].Reason.String() == "row_busy" }) {
		t.Fatal("the write was never announced")
	}
	s.says(incomplete, words("warm products --batch-size 2 --rate 1000 --json"), `{"cached":4,"failed":1,"table":"products"}`)
	s.app.WantHit(s.price(4, 40))
}

func TestWarmBeforeTheFirstInstance(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.says(failed, words("warm products --prefix new"), "--adopt")
	s.run(ok, words("warm products --prefix new --adopt")...)
	s.Instance(harness.Setup{Cache: cacheplugin.Config{Prefix: "new"}}).WantHit(s.price(5, 50))
}

func TestProgressIsShownOnATerminal(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	for _, c := range []struct{ args, bar, result string }{
		{"warm products --json --rate 4 --batch-size 1", "warming", `{"cached":5,`},
		{"verify --json", "verifying", `{"tables":[{"table":"products","checked":5,`},
	} {
		screen, terminal, err := pty.Open()
		must(t, err)
		command := s.command(words(c.args)...)
		command.Stderr = terminal
		shown := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(screen) // a closed terminal is an error
			shown <- all
		}()
		stdout, err := command.Output()
		must(t, terminal.Close())
		if bar := <-shown; err != nil || !strings.Contains(string(bar), c.bar) || !strings.HasPrefix(string(stdout), c.result) {
			t.Errorf("%s: error %v, stdout %q, terminal %q", c.args, err, stdout, bar)
		}
		must(t, screen.Close())
	}
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.Exec("CREATE TABLE keyless (n INT)", "CREATE TABLE blobs (id VARBINARY(4) PRIMARY KEY)")
	s.app.Warm(s.price(1, 10))
	epoch := result[status](s, ok, "status").Epoch
	s.stdin = "1\nx\n"
	for _, c := range []struct {
		code        int
		args, cause string
	}{
		{failed, "inspect nothing 1", "no such table"},
		{failed, "verify nothing", "no such table"},
		{failed, "invalidate table nothing", "no such table"},
		{failed, "invalidate row products 1 2", "has 1 columns, not 2"},
		{failed, "invalidate row products 1x", "has no slot"},
		{failed, "invalidate row products 99999999999", "cannot hold"},
		{failed, "invalidate row blobs xyz", "must be in hex"},
		{failed, "invalidate row keyless 1", "not cached"},
		{failed, "warm keyless", "cannot be cached"},
		{failed, "warm products --keys -", "line 2"},
		{failed, "invalidate all --prefix other", `none has used the prefix "other"`},
		{failed, "invalidate all --redis " + harness.PrivateRedis(t).URL(), "they use another Redis"},
		{usage, "invalidate", "expected one of"},
		{usage, "inspect products", "key"},
		{usage, "verify --stale-while-refresh=-1s", "must not be negative"},
		{usage, "warm products --keys - --query x", "can't be used together"},
		{usage, "warm products --query=", "--query"},
		{usage, "warm products --ttl 0s", "--ttl"},
		{usage, "warm products --batch-size 0", "--batch-size"},
	} {
		s.says(c.code, words(c.args), c.cause)
	}

	away := harness.Proxy(t, s.Redis.Addr())
	away.Cut()
	s.says(failed, words(fmt.Sprint("invalidate all --redis redis://", away.Addr())), "cannot use Redis")
	refused := s
	refused.dsn = func(c *mysql.Config) { c.Passwd = "hunter2" }
	if output := refused.says(failed, words("status"), "Access denied"); strings.Contains(output, "hunter2") {
		t.Errorf("the password was shown: %s", output)
	}

	s.app.WantHit(s.price(1, 10))
	if now := result[status](s, ok, "status").Epoch; now != epoch {
		t.Errorf("the epoch went from %s to %s", epoch, now)
	}
}
