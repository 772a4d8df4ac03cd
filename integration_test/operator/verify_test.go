package operator_test

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

type audit struct {
	Table               string
	Checked, Mismatched int
	NotChecked          int `json:"not_checked"`
	Keys                []string
}

func (s site) wantAudits(code int, args []string, want ...audit) {
	s.T.Helper()
	if got := result[struct{ Tables []audit }](s, code, args...).Tables; !reflect.DeepEqual(got, want) {
		s.T.Fatalf("%q:\n got %+v\nwant %+v", args, got, want)
	}
}

func TestVerifyFindsAndEvictsWhatOutsideWritesLeft(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.run(ok, "warm", "products")
	s.app.Warm(s.price(9, 0))
	s.app.Warm(lookUp("SELECT * FROM products WHERE name = ?", "c"))
	values, err := cacheplugin.NewValues[int](s.app.Cache, "totals", cacheplugin.ValueOptions{})
	must(t, err)
	_, err = values.Get(t.Context(), "all", func(context.Context) (int, error) { return 1, nil }, cacheplugin.OnTable("products"))
	must(t, err)
	s.wantAudits(ok, words("verify"), audit{Table: "products", Checked: 6})

	s.Exec("UPDATE products SET price = 11 WHERE id = 1", "DELETE FROM products WHERE id = 2", "INSERT INTO products (id, price) VALUES (9, 90)")
	s.wantAudits(wrong, words("verify products --show-keys"), audit{Table: "products", Checked: 6, Mismatched: 3, Keys: words("1 2 9")})
	s.app.WantHit(s.price(3, 30))
	s.app.Warm(s.price(1, 11))
	s.app.Warm(s.price(2, 0))
	s.app.Warm(s.price(9, 90))
	s.says(ok, words("verify"), "products 6 0 0")
}

func TestVerifyDoesNotPassWhatItCannotRead(t *testing.T) {
	s := newSite(t, cacheplugin.Config{Tables: map[string]cacheplugin.Policy{"products": {StaleWhileRefresh: time.Minute}}})
	s.app.Warm(s.price(1, 10))
	s.wantAudits(incomplete, words("verify"), audit{Table: "products", NotChecked: 1})
	args := words("verify --stale-while-refresh 1m")
	s.wantAudits(ok, args, audit{Table: "products", Checked: 1})
	for _, dsn := range []func(*mysql.Config){
		func(c *mysql.Config) { c.ParseTime = false },
		func(c *mysql.Config) { c.Loc, _ = time.LoadLocation("Asia/Tokyo") },
		func(c *mysql.Config) { must(t, c.Apply(mysql.Charset("latin1", ""))) },
	} {
		other := s
		other.dsn = dsn
		other.says(incomplete, args, "products 0 0 1 (of another shape", "parseTime")
	}

	s.Exec("RENAME TABLE products TO hidden")
	s.says(incomplete, args, "products 0 0 1 (no such table")
}

func TestVerifyReadsBothProtocolsAndOddNames(t *testing.T) {
	const prefix, table = `a*[b]\`, "`r:*|%`"
	s := newSite(t, cacheplugin.Config{Prefix: prefix})
	s.Exec("CREATE TABLE "+table+" (id VARCHAR(9) PRIMARY KEY, ratio FLOAT)", "INSERT INTO "+table+" VALUES ('a|b:', 1.2345678), ('}: *', 2.3456789)")
	s.app.Warm(s.price(1, 10))
	s.app.Warm(lookUp("SELECT * FROM "+table+" WHERE id = ?", "a|b:"))
	s.app.Warm(lookUp("SELECT * FROM " + table + " WHERE id = '}: *'"))
	name := strings.Trim(table, "`")
	s.wantAudits(ok, []string{"verify", name, "--prefix", prefix}, audit{Table: name, Checked: 2})
}

func TestVerifyBlamesNoRaceWithAWriter(t *testing.T) {
	s := newSite(t, cacheplugin.Config{})
	s.run(ok, "warm", "products")
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for ctx.Err() == nil {
			if err := s.app.Exec("UPDATE products SET price = price + 1 WHERE id = 1").Error; err != nil {
				t.Error(err)
			}
			lookUp("SELECT * FROM products WHERE id = 1")(s.app.DB)
		}
	})
	for range 3 {
		if got := result[struct{ Tables []audit }](s, ok, "verify").Tables; got[0].Checked < 4 {
			t.Fatalf("%+v", got)
		}
	}
}

func TestVerifyWalksEveryPrimaryOfACluster(t *testing.T) {
	t.Parallel()
	cluster, err := testserver.StartRedisCluster(t.Context(), testserver.RedisOptions{})
	must(t, err)
	t.Cleanup(func() { _ = cluster.Close() })
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	t.Cleanup(func() { _ = client.Close() })
	s := site{Env: harness.New(t), redis: cluster.Nodes()[0].URL()}
	s.Exec("CREATE TABLE products (id INT PRIMARY KEY, price INT)",
		"INSERT INTO products WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 59) SELECT 60 * a.i + b.i, 10 FROM n a, n b")
	s.app = s.Instance(harness.Setup{Cache: cacheplugin.Config{Redis: client}})

	s.says(ok, words("warm products"), "3600 cached")
	s.app.WantHit(s.price(77, 10))
	s.says(ok, words("inspect products 77"), "verdict matches")
	s.Exec("DELETE FROM products WHERE id % 3 = 0")
	s.wantAudits(wrong, words("verify"), audit{Table: "products", Checked: 3600, Mismatched: 1200})
	s.says(ok, words("status --count"), "products 2400 0")
}
