package harm_test

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// transfer moves one unit from row 1 to row 2, so that their sum stays zero.
func transfer(db *gorm.DB) error {
	return db.Transaction(func(tx *gorm.DB) error {
		return errors.Join(
			tx.Exec("UPDATE items SET v = v - 1 WHERE id = ?", 1).Error,
			tx.Exec("UPDATE items SET v = v + 1 WHERE id = ?", 2).Error)
	})
}

// balanced returns a lookup of rows 1 and 2 that fails the test if it sees half of a transfer.
func balanced(t *testing.T) func(*gorm.DB) {
	return func(db *gorm.DB) {
		t.Helper()
		var rows []Item
		harness.Must(t, db.Order("id").Find(&rows, []int{1, 2}).Error)
		if len(rows) != 2 || rows[0].V+rows[1].V != 0 {
			t.Fatalf("the database was never in this state: %v", rows)
		}
	}
}

// Row 1 is cached and row 2 is not. The transfer commits just before the query for row 2 is sent.
func TestAnswerFromCacheAndDatabaseIsOneState(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]*cacheplugin.Config{"plain": nil, "redis": {DisableLocal: true}, "memory": {}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, config, items...)
			writer, reader := w.start(), w.start()
			warm(itemIs(t, 1, 0), reader)
			if name == "memory" && !reader.heat(patience, itemIs(t, 1, 0)) {
				t.Fatal("row 1 was never held in memory")
			}
			sprung := reader.sql.before(regexp.MustCompile(`(?is)^SELECT\b.*\bitems\b`), func(*sent) {
				if err := transfer(writer.DB); err != nil {
					t.Error(err)
				}
			})
			balanced(t)(reader.DB)
			if !sprung() {
				t.Fatal("row 2 was not read from the database")
			}
			fresh(balanced(t), reader, writer)
			fresh(itemIs(t, 2, 1), reader, writer)
		})
	}
}

// Row 1 is in memory and row 2 is not. Just before Redis is asked for row 2, the transfer commits and
// the writer caches the new row 2.
func TestAnswerFromMemoryAndRedisIsOneState(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, items...)
	writer, reader := w.start(), w.start()
	warm(itemIs(t, 2, 0), writer)
	if !reader.heat(patience, itemIs(t, 1, 0)) {
		t.Fatal("row 1 was never held in memory")
	}
	done := make(chan error, 1)
	reader.redis.beforeNext.Store(new(func() {
		err := transfer(writer.DB)
		harness.Eventually(time.Second, func() bool { return writer.hit(func(db *gorm.DB) { db.Take(&Item{}, 2) }) })
		done <- err
	}))
	balanced(t)(reader.DB)
	select {
	case err := <-done:
		harness.Must(t, err)
	case <-time.After(patience):
		t.Fatal("the reader did not ask Redis")
	}
	fresh(balanced(t), reader, writer)
}

// This covers the interleavings that the two tests above do not script.
func TestAnswersBesideTransfersAreOneState(t *testing.T) {
	t.Parallel()
	w := newWorld(t, &cacheplugin.Config{}, items...)
	writer, reader := w.start(), w.start()
	warm(balanced(t), reader, writer)
	var transfers sync.WaitGroup
	defer transfers.Wait()
	for range 100 {
		done := make(chan struct{})
		transfers.Go(func() {
			defer close(done)
			if err := transfer(writer.DB); err != nil {
				t.Error(err)
			}
		})
		for running := true; running; {
			select {
			case <-done:
				running = false
			default:
				balanced(t)(reader.DB)
				balanced(t)(writer.DB)
			}
		}
		warm(balanced(t), reader)
	}
	fresh(itemIs(t, 2, 100), reader, writer)
}

// A query leaves its clauses in the statement, and a call that is chained to it depends on them.
func TestChainedCallKeepsTheClausesOfAQuery(t *testing.T) {
	t.Parallel()
	type Note struct {
		ID        int
		DeletedAt gorm.DeletedAt
	}
	schema := []string{
		"CREATE TABLE notes (id INT PRIMARY KEY, deleted_at DATETIME)",
		"INSERT INTO notes VALUES (1, NULL), (2, '2020-01-01')",
	}
	plainAndCached(t, schema, func(t *testing.T, w *world) {
		p := w.start()
		find := func(db *gorm.DB) *gorm.DB { return db.Where("id = ?", 2).Find(&[]Note{}) }
		for run := range 3 {
			var count int64
			harness.Must(t, find(p.DB).Unscoped().Count(&count).Error)
			deleted := find(p.DB).Unscoped().Delete(&Note{})
			if harness.Must(t, deleted.Error); count != 0 || deleted.RowsAffected != 0 {
				t.Fatalf("run %d counted %d soft-deleted rows and deleted %d, want none", run, count, deleted.RowsAffected)
			}
			warm(func(db *gorm.DB) { harness.Must(t, find(db).Error) }, p)
		}
	})
}

// The session remembers things about the application's last statements, and the cache's own must not
// replace them. Each program is new, so its write is also the first on its connection.
func TestSessionDescribesTheApplicationsStatements(t *testing.T) {
	t.Parallel()
	schema := []string{items[0], "INSERT INTO items SELECT i, i % 100, 0 FROM " + numbers(1000)}
	const page = "SELECT SQL_CALC_FOUND_ROWS * FROM items LIMIT 10"
	cases := []struct {
		name, write, question string
		want                  int
	}{
		{"FOUND_ROWS after a delete by condition", "DELETE FROM items WHERE grp = 7 AND id < 300", "SELECT FOUND_ROWS()", 1000},
		{"FOUND_ROWS after a delete by key", "DELETE FROM items WHERE id = 7", "SELECT FOUND_ROWS()", 1000},
		{"ROW_COUNT after a delete by condition", "DELETE FROM items WHERE grp = 7 AND id < 300", "SELECT ROW_COUNT()", 3},
		{"warnings after an ignored duplicate", "INSERT IGNORE INTO items VALUES (7, 7, 1)", "SELECT @@warning_count", 1},
	}
	places := map[string]func(*gorm.DB, func(*gorm.DB) error) error{
		"in a transaction": func(db *gorm.DB, run func(*gorm.DB) error) error { return db.Transaction(run) },
		"on a connection":  (*gorm.DB).Connection,
	}
	for _, c := range cases {
		for place, within := range places {
			t.Run(c.name+" "+place, func(t *testing.T) {
				plainAndCached(t, schema, func(t *testing.T, w *world) {
					p := w.start()
					warm(itemIs(t, 1, 0), p)
					var got int
					harness.Must(t, within(p.DB, func(db *gorm.DB) error {
						db = db.Session(&gorm.Session{NewDB: true})
						return errors.Join(db.Raw(page).Scan(&[]Item{}).Error, db.Exec(c.write).Error, db.Raw(c.question).Scan(&got).Error)
					}))
					if got != c.want {
						t.Errorf("%s gave %d, want %d", c.question, got, c.want)
					}
				})
			})
		}
	}
}

// The value is asked for at the last moment at which the database still has the old rows.
func TestValueOnTableIsFreshAfterAWrite(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]string{
		"update by key":       "UPDATE items SET v = 5 WHERE id = 1",
		"update by condition": "UPDATE items SET v = 5 WHERE grp = 1",
		"insert":              "INSERT INTO items VALUES (4, 1, 5)",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, &cacheplugin.Config{}, items...)
			writer, reader := w.start(), w.start()
			sums := map[*program]*cacheplugin.Values[int]{}
			for _, p := range []*program{writer, reader} {
				values, err := cacheplugin.NewValues[int](p.instance.Cache, "sums", cacheplugin.ValueOptions{})
				harness.Must(t, err)
				sums[p] = values
			}
			get := func(ctx context.Context, p *program) (int, error) {
				return sums[p].Get(ctx, "v", func(context.Context) (sum int, err error) {
					err = p.Raw("SELECT SUM(v) FROM items").Scan(&sum).Error
					return sum, err
				}, cacheplugin.OnTable("items"))
			}
			sumIs := func(p *program, want int) func(*gorm.DB) {
				return func(db *gorm.DB) {
					got, err := get(db.Statement.Context, p)
					if harness.Must(t, err); got != want {
						t.Fatalf("the sum is %d, want %d", got, want)
					}
				}
			}
			warm(sumIs(reader, 0), reader)

			sprung := writer.sql.beforeCommit(func(*sent) {
				for range 2 {
					if got, err := get(t.Context(), reader); got != 0 || err != nil {
						t.Errorf("before the commit the sum is %d with error %v, want 0", got, err)
					}
				}
			})
			harness.Must(t, writer.Transaction(func(tx *gorm.DB) error { return tx.Exec(write).Error }))
			if !sprung() {
				t.Fatal("no COMMIT was seen")
			}
			fresh(sumIs(reader, 5), reader)
			fresh(sumIs(writer, 5), writer)
		})
	}
}

// Between the reads that put a row in memory and the write that changes it, another client stores
// enough to make a full Redis evict a part of what it has. Which part is up to Redis, so there are
// several rounds.
func TestEvictionCausesNoStaleRead(t *testing.T) {
	t.Parallel()
	const rounds, enough = 30, 4 * time.Second
	for _, policy := range []string{"allkeys-lru", "allkeys-random", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := harness.PrivateRedis(t, "--maxmemory", "8mb", "--maxmemory-policy", policy)
			w := &world{Env: harness.NewOn(t, nil, server), t: t, config: &cacheplugin.Config{}}
			w.Exec(items[0], "INSERT INTO items SELECT i, 1, 0 FROM "+numbers(rounds))
			neighbour := w.Client(server.Addr())
			flood(t, neighbour, 8)
			writer, reader := w.start(), w.start()
			began := time.Now()
			for id := 1; id <= rounds && time.Since(began) < enough; id++ {
				warm(itemIs(t, id, 0), reader)
				// An instance may decline to hold rows while Redis evicts, so this need not succeed.
				reader.heat(time.Second, itemIs(t, id, 0))
				flood(t, neighbour, 1+id%4)
				harness.Must(t, writer.Model(&Item{ID: id}).Update("v", 1).Error)
				itemIs(t, id, 1)(reader.DB)
				itemIs(t, id, 1)(writer.DB)
			}
			fresh(itemIs(t, 1, 1), reader, writer)
			if stats := neighbour.Info(t.Context(), "stats").Val(); !regexp.MustCompile(`\bevicted_keys:[1-9]`).MatchString(stats) {
				t.Fatal("Redis evicted nothing")
			}
		})
	}
}

// flood stores so many megabytes in new keys that outlive the cache's own.
func flood(t *testing.T, client *redis.Client, megabytes int) {
	t.Helper()
	value := strings.Repeat("x", 16<<10)
	for range 4 * megabytes {
		_, err := client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for range 16 {
				pipe.Set(t.Context(), "neighbour:"+rand.Text(), value, 24*time.Hour)
			}
			return nil
		})
		harness.Must(t, err)
	}
}
