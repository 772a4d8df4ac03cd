// Package audit_test checks that audits and shadow mode find stale entries, and only those.
package audit_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type Note struct{ ID, Text string }

// Keys and values all hold the word "secret", which no log may.
const first, second, absent = "secret1", "secret2", "secret3"

var (
	audit  = cacheplugin.Config{Defaults: cacheplugin.Policy{AuditRate: 1}}
	shadow = cacheplugin.Config{Shadow: true}
	modes  = map[string]cacheplugin.Config{"audit": audit, "shadow": shadow}
)

// fixture is an instance that checks its cache, and one that does not.
type fixture struct {
	*testing.T
	env             *harness.Env
	checking, plain *harness.Instance
	log             string
	afterRead       afterRead
}

func start(t *testing.T, config cacheplugin.Config) *fixture {
	t.Parallel()
	f := &fixture{T: t, env: harness.New(t), log: filepath.Join(t.TempDir(), "log")}
	f.env.Exec("CREATE TABLE notes (id VARCHAR(20) PRIMARY KEY, text VARCHAR(20) NOT NULL)",
		"INSERT INTO notes VALUES ('secret1', 'old secret'), ('secret2', 'old secret')")
	log, err := os.Create(f.log)
	harness.Must(t, err)
	t.Cleanup(func() { _ = log.Close() })
	client := f.env.Client(f.env.Redis.Addr())
	client.AddHook(&f.afterRead)
	config.Redis, config.Logger = client, slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config.DeleteDelay, config.Defaults.AbsentTTL = -1, time.Minute
	f.checking = f.env.Instance(harness.Setup{Cache: config})
	f.plain = f.env.Instance(harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1, DisableLocal: true, Defaults: cacheplugin.Policy{AbsentTTL: time.Minute}}})
	return f
}

// text returns a note's text, which is empty if there is no such note.
func (f *fixture) text(db *gorm.DB, id string) string {
	f.Helper()
	var note Note
	harness.Must(f, db.Find(&note, "id = ?", id).Error)
	return note.Text
}

func (f *fixture) want(id, text string) func(*gorm.DB) {
	return func(db *gorm.DB) {
		f.Helper()
		if got := f.text(db, id); got != text {
			f.Fatalf("%s is %q, want %q", id, got, text)
		}
	}
}

// plant leaves a stale entry, by a write that no instance sees.
func (f *fixture) plant(id string) {
	f.Helper()
	old := f.want(id, f.text(f.env.Plain, id))
	f.plain.Warm(old)
	f.env.Exec(fmt.Sprintf("REPLACE INTO notes VALUES ('%s', 'new secret')", id))
	f.plain.WantHit(old)
}

func (f *fixture) stats() cacheplugin.TableStats { return f.checking.Cache.Stats()["notes"] }

func (f *fixture) await(what string, condition func() bool) {
	f.Helper()
	if !harness.Eventually(20*time.Second, condition) {
		f.Fatalf("never happened: %s; the counts are %+v", what, f.stats())
	}
}

// wantCaught waits for a planted entry's eviction, which must be the only one.
func (f *fixture) wantCaught(id string) {
	f.Helper()
	f.await("an eviction", func() bool { return f.text(f.plain.DB, id) == "new secret" })
	if stats := f.stats(); stats.Mismatches != 1 || stats.Audits == 0 {
		f.Errorf("got %d mismatches in %d audits, want 1", stats.Mismatches, stats.Audits)
	}
	log, err := os.ReadFile(f.log)
	harness.Must(f, err)
	if text := string(log); !strings.Contains(text, "level=ERROR") || !strings.Contains(text, "table=notes") || strings.Contains(text, "secret") {
		f.Errorf("the log must have an error that names the table and no row:\n%s", text)
	}
}

func TestStaleEntryIsCaught(t *testing.T) {
	t.Parallel()
	for mode, config := range modes {
		for name, id := range map[string]string{"row": first, "absence": absent} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				f := start(t, config)
				f.plant(id)
				f.text(f.checking.DB, id)
				f.wantCaught(id)
			})
		}
		t.Run(mode+"/one row of a list", func(t *testing.T) {
			f := start(t, config)
			f.plain.Warm(f.want(second, "old secret"))
			f.plant(first)
			harness.Must(t, f.checking.Order("id").Find(&[]Note{}, "id IN ?", []string{first, second}).Error)
			f.wantCaught(first)
		})
	}
}

func TestAuditEvictsLocalCopies(t *testing.T) {
	f := start(t, audit)
	f.await("a local hit", func() bool { return f.checking.Observe(f.want(first, "old secret"))[0].Source == cacheplugin.Local })
	f.plant(first)
	f.await("a fresh read", func() bool { return f.text(f.checking.DB, first) == "new secret" })
	if f.stats().Mismatches == 0 {
		t.Error("no mismatch was counted")
	}
}

func TestAuditRateIsAShareOfHits(t *testing.T) {
	f := start(t, cacheplugin.Config{Defaults: cacheplugin.Policy{AuditRate: 0.1}})
	f.await("twenty audits", func() bool {
		f.want(first, "old secret")(f.checking.DB)
		return f.stats().Audits >= 20
	})
	if stats := f.stats(); stats.Hits() < 50 || stats.Mismatches != 0 {
		t.Errorf("got %+v, want about 200 hits and no mismatch", stats)
	}
}

func TestShadowAnswersComeFromTheDatabase(t *testing.T) {
	f := start(t, shadow)
	for _, id := range []string{first, absent} {
		f.await("a comparison", func() bool { // the cache is filled as usual
			before := f.stats().Audits
			f.text(f.checking.DB, id)
			return f.stats().Audits > before
		})
		f.plant(id)
		if outcome := f.checking.Observe(f.want(id, "new secret"))[0]; outcome.Hit() {
			t.Errorf("reported as a hit: %v", outcome)
		}
		finder, err := cacheplugin.NewFinder[Note, string](f.checking.DB)
		harness.Must(t, err)
		if note, err := finder.Get(t.Context(), id); note.Text != "new secret" {
			t.Errorf("a Finder got %+v and error %v", note, err)
		}
	}
	values, err := cacheplugin.NewValues[int](f.checking.Cache, "numbers", cacheplugin.ValueOptions{})
	harness.Must(t, err)
	for want := range 3 {
		if got, err := values.Get(t.Context(), "key", func(context.Context) (int, error) { return want, nil }); got != want {
			t.Errorf("got the value %d and error %v, want the loader's %d", got, err, want)
		}
	}
}

// TestRaceIsNoMismatch has a row written between the cache's answer and the database's.
func TestRaceIsNoMismatch(t *testing.T) {
	t.Parallel()
	const update = "UPDATE notes SET text = 'new secret' WHERE id = 'secret1'"
	races := map[string]func(*fixture){
		"write": func(f *fixture) { harness.Must(f, f.plain.Exec(update).Error) },
		"write and refill": func(f *fixture) {
			harness.Must(f, f.plain.Exec(update).Error)
			f.plain.Warm(f.want(first, "new secret"))
		},
		"outside write whose invalidation follows": func(f *fixture) {
			f.env.Exec(update)
			time.AfterFunc(100*time.Millisecond, func() { _ = f.plain.Cache.InvalidateRow(f.Context(), "notes", first) })
		},
	}
	for mode, config := range modes {
		for name, race := range races {
			t.Run(mode+"/"+name, func(t *testing.T) {
				f := start(t, config)
				f.plain.Warm(f.want(first, "old secret"))
				f.afterRead.once.Store(new(func() { race(f) }))
				f.text(f.checking.DB, first)
				f.await("the comparison", func() bool { return f.stats().Audits == 1 })
				if f.afterRead.once.Load() != nil {
					t.Fatal("there was no race")
				}
				// By the time that a later entry has been judged, so has this one.
				time.Sleep(300 * time.Millisecond)
				f.plant(second)
				f.text(f.checking.DB, second)
				f.wantCaught(second)
			})
		}
	}
}

// afterRead is a client hook that runs a function once, when Redis has answered a read of rows.
type afterRead struct{ once atomic.Pointer[func()] }

func (*afterRead) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*afterRead) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (a *afterRead) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		err := next(ctx, command)
		if command.Name() == "mget" {
			if run := a.once.Swap(nil); run != nil {
				(*run)()
			}
		}
		return err
	}
}
