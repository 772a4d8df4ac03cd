// Package patterns tests read-through, write-through, write-behind and warm-up on real servers.
package patterns

import (
	"context"
	"log"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) {
	if dsn := os.Getenv(consumerDSN); dsn != "" {
		log.Fatal(runConsumer(dsn, os.Getenv(consumerRedis)))
	}
	harness.Main(m)
}

var (
	ctx  = context.Background()
	must = harness.Must
)

// patience is how long a test waits for something that must happen.
const patience = 30 * time.Second

type Post struct {
	ID      int64
	Slug    string
	Views   int64
	Stock   uint8
	SeenAt  *time.Time
	Visitor *string
}

// blog returns an Env with posts 1 to 3.
func blog(env *harness.Env) *harness.Env {
	env.Exec(`CREATE TABLE posts (id BIGINT PRIMARY KEY AUTO_INCREMENT, slug VARCHAR(20) NOT NULL UNIQUE, views BIGINT NOT NULL DEFAULT 0,
		stock TINYINT UNSIGNED NOT NULL DEFAULT 0, seen_at DATETIME(3), visitor VARCHAR(10), CONSTRAINT lucky CHECK (stock <> 13))`,
		"INSERT INTO posts (id, slug) VALUES (1, 'one'), (2, 'two'), (3, 'three')")
	return env
}

// instance starts one without the second delete, and with a policy for every table.
func instance(env *harness.Env, policy cacheplugin.Policy) *harness.Instance {
	env.T.Helper()
	return env.Instance(harness.Setup{Cache: cacheplugin.Config{DeleteDelay: -1, Defaults: policy}})
}

func post(t testing.TB, db *gorm.DB, id int64) (p Post) {
	t.Helper()
	must(t, db.Take(&p, id).Error)
	return p
}

// cachedPost returns a post as a hit gives it.
func cachedPost(t testing.TB, in *harness.Instance, id int64) (p Post) {
	t.Helper()
	in.Warm(func(db *gorm.DB) { p = post(t, db, id) })
	return p
}

// awaitMark returns once a transaction's write of a post has been announced, which only its commit waits for.
func awaitMark(t testing.TB, in *harness.Instance, id int64) {
	t.Helper()
	eventually(t, "a mark", func() bool { return reason(t, in, id) == "row_busy" })
}

// reason looks up a post, and returns why the cache could not be used for it.
func reason(t testing.TB, in *harness.Instance, id int64) string {
	t.Helper()
	return in.Observe(func(db *gorm.DB) { post(t, db, id) })[0].Reason.String()
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !harness.Eventually(patience, condition) {
		t.Fatal("never happened: " + what)
	}
}
