package contract_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestIncludeAndExcludeRestrictOnlyReads(t *testing.T) {
	f := newFleet(t, parts...)
	for _, config := range []cacheplugin.Config{{Include: []string{"parts"}}, {Exclude: []string{"items"}}} {
		choosy := f.Instance(harness.Setup{Cache: config})
		f.wantBypass(choosy, "excluded_table", item(1))
		choosy.Warm(f.same(part(1)))
		f.changes(func(*gorm.DB) error { return choosy.Exec("UPDATE items SET qty = qty + 1 WHERE id = 1").Error }, item(1))
	}
}

func TestPrefixAndTTLs(t *testing.T) {
	f := newFleet(t, append(parts, "INSERT INTO items (id) VALUES (4), (5), (6), (7), (8)")...)
	client := f.Client(f.Redis.Addr())
	instance := f.Instance(harness.Setup{Cache: cacheplugin.Config{Prefix: f.Database, Tables: map[string]cacheplugin.Policy{
		"items": {TTL: 100 * time.Hour, AbsentTTL: time.Hour}, "parts": {TTL: 10 * time.Hour, Jitter: -1}}}})
	life := func(table string, id int, least, most time.Duration) time.Duration {
		instance.Warm(f.same(rows(table, "id = ?", id)))
		left := client.PTTL(t.Context(), slot(t, client, f.Database, table, id)).Val()
		if left < least-time.Minute || left > most {
			t.Errorf("row %d of %s lives for %v, want %v to %v", id, table, left, least, most)
		}
		return left.Round(time.Minute)
	}
	lives := map[time.Duration]bool{}
	for _, id := range upTo(8) {
		lives[life("items", id, 75*time.Hour, 100*time.Hour)] = true
	}
	if len(lives) < 2 {
		t.Error("TTLs are not jittered")
	}
	life("items", 99, 45*time.Minute, time.Hour)
	life("parts", 1, 10*time.Hour, 10*time.Hour)
	life("notes", 1, 225*time.Second, 5*time.Minute)
}

func TestSkip(t *testing.T) {
	f := newShop(t)
	f.cached(item(1), rows("users", "id = 1"), rows("companies", "id = 1"))
	f.Exec("UPDATE items SET qty = 0", "UPDATE companies SET name = 'new'")
	f.wantBypass(f.reader, "skipped", func(db *gorm.DB) string { return item(1)(db.Scopes(cacheplugin.Skip)) })
	f.wantBypass(f.reader, "skipped", func(db *gorm.DB) string { return item(1)(db.WithContext(cacheplugin.WithSkip(db.Statement.Context))) })
	f.wantBypass(f.reader, "skipped", as(func(db *gorm.DB, to *User) *gorm.DB {
		return db.Scopes(cacheplugin.Skip).Preload("Company").Take(to, 1)
	}))
	f.reader.WantHit(func(db *gorm.DB) { item(1)(db) })
	f.changes(func(db *gorm.DB) error { return db.Scopes(cacheplugin.Skip).Delete(&Item{}, 2).Error }, item(2))
}

func TestInvalidateByHand(t *testing.T) {
	f := newFleet(t, parts...)
	cache, ctx := f.writer.Cache, t.Context()
	outside := func(text string, invalidate func() error) func(*gorm.DB) error {
		return func(*gorm.DB) error { f.Exec(text); return invalidate() }
	}
	f.cached(item(2), note(1))
	f.changes(outside("UPDATE items SET qty = 0 WHERE id = 1", func() error { return cache.InvalidateRow(ctx, "items", 1) }), item(1))
	f.reader.WantHit(f.same(item(2)))
	f.changes(outside("UPDATE items SET qty = 1 WHERE id = 1", func() error { return cache.InvalidateRow(ctx, "items", 1.0) }), item(1))
	f.changes(outside("UPDATE items SET qty = 5", func() error { return cache.InvalidateTable(ctx, "items") }), item(1), item(2))
	f.reader.WantHit(f.same(note(1)))
	f.changes(outside("DELETE FROM items", func() error { return cache.InvalidateAll(ctx) }), item(1), note(1))

	wantError(t, cache.InvalidateRow(ctx, "items", 1, 2), "1 columns, not 2")
	wantError(t, cache.InvalidateTable(ctx, "nope"), `"nope"`)
	wantError(t, cacheplugin.New(cacheplugin.Config{}).InvalidateAll(ctx), "db.Use")
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error about %s", err, text)
	}
}

func TestStats(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1))
	instance := f.Instance(steady())
	rows("items", "id IN (1, 2, 3)")(instance.DB)
	rows("items", "qty = 1")(instance.DB)
	must(t, instance.Delete(&Item{}, []int{1, 2}).Exec("TRUNCATE items").Error)
	got := instance.Cache.Stats()["items"]
	if got.Hits() != 1 || got.Misses != 2 || got.Loads != 1 || got.Bypasses["no_key"] != 1 || got.Invalidations != 2 || got.Retirements != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestReasonsToBypass(t *testing.T) {
	f := newFleet(t, "CREATE TABLE keyless (id INT)", "CREATE TABLE old (id INT PRIMARY KEY) ENGINE MyISAM", "CREATE VIEW stock AS SELECT * FROM items",
		"CREATE TABLE large (id INT PRIMARY KEY, data LONGTEXT)", "INSERT INTO large VALUES (1, REPEAT('x', 2000000))")
	large := as(func(db *gorm.DB, to *struct{ ID int }) *gorm.DB { return db.Table("large").Take(to, 1) })
	harness.Eventually(10*time.Second, func() bool { return f.reader.Observe(f.same(large))[0].Source == cacheplugin.Bypass })
	for reason, queries := range map[string][]query{
		"transaction": {func(db *gorm.DB) string {
			tx := db.Begin()
			defer tx.Rollback()
			return item(1)(tx)
		}},
		"not_lookup":        {rows("items", "id + 0 = 1")},
		"no_key":            {rows("items", "qty = 10"), rows("items", "id > 1")},
		"unknown_table":     {rows("nope", "id = 1"), rows("mysql.db", "db = 'none'")},
		"unsupported_table": {rows("keyless", "id = 1"), rows("old", "id = 1"), rows("stock", "id = 1")},
		"unsupported_column": {as(func(db *gorm.DB, to *[]map[string]any) *gorm.DB {
			return db.Raw("SELECT QTY FROM items WHERE id = 1").Scan(to)
		})},
		"inexact_key":       {item(1.0), item("1abc")},
		"inexact_condition": {rows("items", "id = 1 AND sku > 'a'")},
		"unknown_order":     {rows("items", "sku IN ('b', 'a')")},
		"too_many_keys":     {rows("items", "id IN ?", upTo(10_001))},
		"uncached_row":      {large},
	} {
		for _, q := range queries {
			f.wantBypass(f.reader, reason, q)
		}
	}
}

func TestBadConfig(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	type (
		config = cacheplugin.Config
		policy = cacheplugin.Policy
	)
	for field, bad := range map[string]config{
		"RedisTimeout": {RedisTimeout: time.Minute}, "LocalBytes": {LocalBytes: -1}, "refix": {Prefix: "a{b}"},
		"TTL": {Defaults: policy{TTL: -1}}, "Jitter": {Defaults: policy{Jitter: 1}}, "MaxAbsent": {Defaults: policy{MaxAbsent: -1}},
		"FillWait": {Defaults: policy{FillWait: 1}}, "MaxLoads": {Defaults: policy{MaxLoads: -1}},
		"StaleWhileRefresh": {Defaults: policy{StaleWhileRefresh: -1}}, "KeepLastKnown": {Defaults: policy{KeepLastKnown: -1}},
		"CompressAbove": {Defaults: policy{CompressAbove: -1}}, "MaxRowBytes": {Defaults: policy{MaxRowBytes: 1 << 30}},
		"BloomFalsePositives": {Defaults: policy{BloomFalsePositives: 1}}, "AuditRate": {Defaults: policy{AuditRate: math.NaN()}},
		`Tables["items"]`: {Tables: map[string]policy{"items": {TTL: 5}}}, "empty": {Tables: map[string]policy{"": {}}},
	} {
		wantError(t, env.Plain.Use(env.NewCache(bad)), field)
	}
	wantError(t, env.Plain.Use(cacheplugin.New(config{})), "Redis")
	wantError(t, env.Plain.Use(cacheplugin.New(config{Redis: (*redis.Client)(nil)})), "Redis")
	env.Exec("DO 1") // it still works
}

func TestUnsupportedDatabase(t *testing.T) {
	f := newFleet(t)
	use := func(db *gorm.DB) error { return db.Use(f.NewCache(cacheplugin.Config{})) }
	other, err := gorm.Open(tests.DummyDialector{})
	must(t, err)
	wantError(t, use(other), "only MySQL and MariaDB")
	wantError(t, use(f.Open(harness.Setup{DSN: func(c *mysql.Config) { c.DBName = "" }})), "database")
	wrapped := f.Open(harness.Setup{})
	wrapped.ConnPool = struct{ gorm.ConnPool }{wrapped.ConnPool}
	wantError(t, use(wrapped), "*sql.DB")

	f.Env = harness.New(t)
	setup, _ := f.account("SELECT ON *")
	wantError(t, use(f.Open(setup)), "CREATE TABLE")
}

// roundTrips counts the exchanges with Redis that name a table.
type roundTrips struct {
	table string
	atomic.Int64
}

func (*roundTrips) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *roundTrips) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r.count(cmd)
		return next(ctx, cmd)
	}
}

func (r *roundTrips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		r.count(cmds...)
		return next(ctx, cmds)
	}
}

func (r *roundTrips) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if strings.Contains(cmd.String(), ":"+r.table) {
			r.Add(1)
			return
		}
	}
}

func TestListCostsOneRoundTripAndOneQuery(t *testing.T) {
	f := newFleet(t)
	client, trips := f.Client(f.Redis.Addr()), &roundTrips{table: "items"}
	client.AddHook(trips)
	instance, tap := tapped(f.Env, harness.Setup{Cache: cacheplugin.Config{Redis: client, DisableLocal: true}})
	list := f.same(rows("items", "id IN ?", upTo(100)))
	f.cached(rows("items", "id IN ?", upTo(100)))
	instance.WantHit(list)
	if n := trips.Load(); n != 1 {
		t.Errorf("%d round trips", n)
	}
	must(t, f.writer.Exec("UPDATE items SET qty = 0 WHERE id IN (1, 3)").Error)
	tap.take("")
	f.same(rows("items", "id IN ?", upTo(100)))(instance.DB)
	if sent := tap.take("`items`"); len(sent) != 1 || !strings.Contains(sent[0], " IN (1,3)") {
		t.Errorf("sent %q", sent)
	}
}

func TestCorruptEntryIsAMiss(t *testing.T) {
	f := newFleet(t)
	client, ctx := f.Client(f.Redis.Addr()), t.Context()
	instance := f.Instance(harness.Setup{Cache: cacheplugin.Config{Prefix: f.Database, DisableLocal: true}})
	instance.Warm(f.same(item(1)))
	instance.Warm(f.same(item(2)))
	key := slot(t, client, f.Database, "items", 1)
	good := client.Get(ctx, key).Val()
	damages := []func() error{
		func() error {
			return client.Set(ctx, key, client.Get(ctx, slot(t, client, f.Database, "items", 2)).Val(), 0).Err()
		},
		func() error { return errors.Join(client.Del(ctx, key).Err(), client.LPush(ctx, key, good).Err()) },
	}
	for i := range len(good) {
		for _, bad := range []string{good[:i], good[:i] + string([]byte{good[i] ^ 1}) + good[i+1:]} {
			damages = append(damages, func() error { return client.Set(ctx, key, bad, 0).Err() })
		}
	}
	for i, damage := range damages {
		must(t, damage())
		if got := instance.Observe(f.same(item(1)))[0]; got.Hit() {
			t.Fatalf("damage %d: got %v", i, got)
		}
		instance.Warm(f.same(item(1)))
	}
}

func TestAfterClose(t *testing.T) {
	f := newFleet(t)
	f.cached(item(1), item(2))
	must(t, f.writer.Cache.Close())
	f.wantBypass(f.writer, "closed", item(1))
	must(t, f.writer.Model(&Item{}).Where("qty = 10").Update("qty", 11).Error)
	f.reader.Warm(f.same(item(1)))
	must(t, f.writer.Exec("ALTER TABLE items ADD extra INT").Exec("DELETE FROM items WHERE id = 1").Error)
	f.agree(item(1), item(2))
	if err := f.Open(harness.Setup{}).Use(f.writer.Cache); !errors.Is(err, cacheplugin.ErrClosed) {
		t.Errorf("Use gave %v", err)
	}
}
