package topology

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

const (
	featureItems = 200
	patience     = 20 * time.Second
)

// TestFeatures runs every feature on every kind of deployment, over TLS and as the manual's ACL user.
func TestFeatures(t *testing.T) {
	t.Parallel()
	daemon := BuildDaemon(t)
	for _, kind := range []Kind{Single, Sentinel, Cluster, Ring} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			certs, err := testserver.NewCertificates(t.TempDir())
			harness.Must(t, err)
			d := Start(t, kind, testserver.RedisOptions{TLS: &certs})
			restrict(t, d)
			for name, feature := range features {
				t.Run(name, func(t *testing.T) { feature(&fleet{T: t, d: d, env: newEnv(t, d, featureItems)}) })
			}
			if kind != Ring { // the daemon has no URL for one
				t.Run("daemon", func(t *testing.T) { (&fleet{T: t, d: d, env: newEnv(t, d, featureItems)}).followOutsideWrites(daemon) })
			}
		})
	}
}

// restrict has the deployment's clients log in as the user in the manual, who must be denied nothing.
func restrict(t *testing.T, d *Deployment) {
	manual, err := os.ReadFile("../../docs/operations.md")
	harness.Must(t, err)
	var commands [][]any
	for _, line := range regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindAllString(string(manual), -1) {
		var command []any
		for word := range strings.FieldsSeq(line) {
			command = append(command, word)
		}
		commands = append(commands, command)
	}
	d.Username, d.Password = "cacheplugin", "change-me"
	for _, node := range d.Nodes {
		for _, command := range commands {
			d.do(node, command...)
		}
		t.Cleanup(func() {
			denials, err := d.Admin(node).ACLLog(context.Background(), 100).Result()
			harness.Must(t, err)
			for _, denial := range denials {
				if !strings.HasPrefix(denial.Object, "client") { // as in strictClient
					t.Errorf("the manual's user was denied the %s %s", denial.Reason, denial.Object)
				}
			}
		})
	}
}

// fleet is one feature's test.
type fleet struct {
	*testing.T
	d   *Deployment
	env *harness.Env
}

func (f *fleet) start(policy cacheplugin.Policy) (writer, reader *harness.Instance) {
	config := cacheplugin.Config{Defaults: policy, DeleteDelay: time.Millisecond}
	return instance(f.env, strictClient(f.T, f.d), config), instance(f.env, strictClient(f.T, f.d), config)
}

func (f *fleet) await(what string, condition func() bool) {
	f.Helper()
	if !harness.Eventually(patience, condition) {
		f.Fatalf("never happened: %s", what)
	}
}

func (f *fleet) setVersion(db *gorm.DB, version int64, ids ...int) {
	f.Helper()
	harness.Must(f, db.Model(&Item{}).Where("id IN ?", ids).Update("version", version).Error)
}

func (f *fleet) followOutsideWrites(program string) {
	_, reader := f.start(cacheplugin.Policy{Bloom: true})
	f.d.StartDaemon(f, program, f.env.DSN(nil).FormatDSN(), "--reload")
	ids := firstIDs(featureItems)
	reader.Warm(wantItems(f.T, featureItems, 0, ids))
	for i, write := range []string{"UPDATE items SET version = 1", "ALTER TABLE items DROP version, ADD version BIGINT DEFAULT 2"} {
		f.env.Exec(write)
		f.awaitVersion(reader, int64(i+1), ids...)
	}
}

// awaitVersion waits, for much less than the TTL, until items are at a version and are hits.
func (f *fleet) awaitVersion(reader *harness.Instance, version int64, ids ...int) {
	f.Helper()
	f.await("a fresh read", func() bool {
		var items []Item
		harness.Must(f, reader.Order("id").Find(&items, ids).Error)
		return !slices.ContainsFunc(items, func(item Item) bool { return item.Version != version })
	})
	reader.Warm(wantItems(f.T, len(ids), version, ids))
}

var features = map[string]func(*fleet){
	"lists and unique keys": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{KeepLastKnown: time.Minute})
		ids := firstIDs(featureItems + 50) // some are absent
		for version := range int64(2) {
			f.setVersion(writer.DB, version, ids...)
			for _, read := range []func(*gorm.DB){wantItems(f.T, featureItems, version, ids), wantItems(f.T, 1, version, "sku = ?", "sku7")} {
				reader.Warm(read)
			}
		}
		harness.Must(f, writer.Create(&Item{SKU: "new", Version: 1}).Error)
		reader.Warm(wantItems(f.T, featureItems+1, 1, ids))
	},
	"local tier": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{})
		for version := range int64(2) {
			f.setVersion(writer.DB, version, 1, 2, 3)
			read := wantItems(f.T, 3, version, firstIDs(3))
			f.await("a local hit", func() bool { return reader.Observe(read)[0].Source == cacheplugin.Local })
		}
	},
	"Bloom filter": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{Bloom: true})
		id := 1000
		f.await("an answer from the filter", func() bool {
			id++
			wantItems(f.T, 0, 0, id)(reader.DB)
			return reader.Cache.Stats()["items"].Filtered > 0
		})
		harness.Must(f, writer.Create(&Item{ID: id, SKU: "new"}).Error)
		reader.Warm(wantItems(f.T, featureItems+1, 0, append(firstIDs(featureItems), id)))
	},
	"fences and DDL": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{})
		ids := firstIDs(featureItems)
		reader.Warm(wantItems(f.T, featureItems, 0, ids))
		harness.Must(f, writer.Connection(func(pinned *gorm.DB) error { return pinned.Exec("UPDATE items SET version = 1").Error }))
		reader.Warm(wantItems(f.T, featureItems, 1, ids))
		harness.Must(f, writer.Exec("ALTER TABLE items DROP version, ADD version BIGINT DEFAULT 2").Error)
		reader.Warm(wantItems(f.T, featureItems, 2, ids))
		f.env.Exec("UPDATE items SET version = 3")
		harness.Must(f, writer.Cache.InvalidateAll(f.Context()))
		reader.Warm(wantItems(f.T, featureItems, 3, ids))
	},
	"values": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{})
		sums, err := cacheplugin.NewValues[int64](reader.Cache, "sums", cacheplugin.ValueOptions{Sliding: true})
		harness.Must(f, err)
		for version := range int64(2) {
			f.setVersion(writer.DB, version, 1, 2)
			f.await("a cached value", func() bool {
				loaded := false
				sum, err := sums.Get(f.Context(), "{all}", func(context.Context) (sum int64, err error) {
					loaded = true
					return sum, f.env.Plain.Raw("SELECT SUM(version) FROM items").Scan(&sum).Error
				}, cacheplugin.OnRow("items", 1), cacheplugin.OnRow("items", 2), cacheplugin.OnTable("items"))
				if err != nil || sum != 2*version {
					f.Fatalf("got %d and error %v, want %d", sum, err, 2*version)
				}
				return !loaded
			})
		}
		harness.Must(f, sums.Invalidate(f.Context(), "{all}", "other"))
	},
	"write-behind": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{WriteBehind: true})
		queue, err := writer.Cache.WriteBehind(f.Context(), "items", cacheplugin.WriteBehindOptions{AcceptLoss: true, Interval: time.Minute})
		harness.Must(f, err)
		ids := firstIDs(20)
		for _, id := range ids {
			harness.Must(f, errors.Join(queue.Set(f.Context(), "version", 5, id), queue.Add(f.Context(), "version", 2, id)))
		}
		read := wantItems(f.T, len(ids), 7, ids)
		reader.Warm(read)
		harness.Must(f, queue.Flush(f.Context()))
		read(f.env.Plain)
		reader.Warm(read)
	},
	"database/sql": func(f *fleet) {
		writer, _ := f.start(cacheplugin.Policy{})
		cache := f.env.NewCache(cacheplugin.Config{Redis: strictClient(f.T, f.d)})
		inner, err := mysql.NewConnector(f.env.DSN(nil))
		harness.Must(f, err)
		connector, err := cache.Connector(f.Context(), inner)
		harness.Must(f, err)
		db := sql.OpenDB(connector)
		defer db.Close()
		for want := range int64(2) {
			f.setVersion(writer.DB, want, 1)
			before := cache.Stats()["items"].Hits()
			f.await("a hit", func() bool {
				var got int64
				if err := db.QueryRow("SELECT version FROM items WHERE id = ?", 1).Scan(&got); err != nil || got != want {
					f.Fatalf("got version %d and error %v, want %d", got, err, want)
				}
				return cache.Stats()["items"].Hits() > before
			})
		}
	},
	"warm-up, write-through and refresh": func(f *fleet) {
		writer, reader := f.start(cacheplugin.Policy{WriteThrough: true, TTL: time.Second, StaleWhileRefresh: time.Minute})
		f.await("a whole warm-up", func() bool {
			progress, err := writer.Cache.Warm(f.Context(), cacheplugin.Warmup{Table: "items"})
			return err == nil && progress.Cached == featureItems
		})
		f.setVersion(writer.DB, 1, 1, 2, 3)
		f.await("a refresh", func() bool {
			wantItems(f.T, 3, 1, firstIDs(3))(reader.DB)
			return reader.Cache.Stats()["items"].Refreshes > 0
		})
	},
}
