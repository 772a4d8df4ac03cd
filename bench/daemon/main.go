// Command daemon measures cacheplugind, as a process of its own, and prints each figure beside its
// target. Run it in the bench folder, on Linux: go run ./daemon
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var scale = flag.Float64("scale", 1, "multiplies every count and duration; below 1 it only shows that the program works")

func scaled[N int | time.Duration](n N) N { return N(float64(n) * *scale) }

// check panics, so that the deferred calls stop the servers.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T { check(err); return value }

type item struct {
	ID int
	V  int
}

// site is the servers, an application and a built daemon.
type site struct {
	mysql             *testserver.MySQL
	redis             *testserver.Redis
	database, program string
	plain, app        *gorm.DB
}

func main() {
	flag.Parse()
	ctx := context.Background()
	folder := must(os.MkdirTemp("", "cacheplugind"))
	defer os.RemoveAll(folder)
	s := &site{program: filepath.Join(folder, "cacheplugind")}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", s.program, "./cmd/cacheplugind")
	build.Dir, build.Stderr = "..", os.Stderr
	check(build.Run())
	s.mysql = must(testserver.StartMySQL(ctx, testserver.MySQLOptions{Args: []string{"--innodb-buffer-pool-size=512M", "--loose-innodb-redo-log-capacity=512M"}}))
	defer s.mysql.Close()
	s.redis = must(testserver.StartRedis(ctx, testserver.RedisOptions{Private: true}))
	defer s.redis.Close()
	s.database = must(s.mysql.NewDatabase(ctx))
	s.plain, s.app = s.open(), s.open()
	s.exec("CREATE TABLE items (id INT PRIMARY KEY, v INT, name VARCHAR(64))", "CREATE TABLE marks LIKE items", "CREATE TABLE large LIKE items",
		"INSERT INTO marks VALUES (1, 0, '')", "CREATE TABLE digits (n INT PRIMARY KEY)", "INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)",
		fill("items", items))
	cache := cacheplugin.New(cacheplugin.Config{Redis: s.redis.Client(), RedisTimeout: 500 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	check(s.app.Use(cache))
	defer cache.Close()
	s.latency()
	s.hitRate()
	s.backlog()
	s.large()
}

func fill(table string, rows int) string {
	return fmt.Sprintf("INSERT INTO %s SELECT id, 0, LEFT(SHA2(id, 256), 40) FROM (SELECT 1 + a.n + 10*b.n + 100*c.n + 1000*d.n + 10000*e.n + 100000*f.n AS id "+
		"FROM digits a, digits b, digits c, digits d, digits e, digits f) ids WHERE id <= %d ORDER BY id", table, rows)
}

func (s *site) open() *gorm.DB {
	db := must(gorm.Open(mysql.Open(s.mysql.DSN(s.database)+"?interpolateParams=true"), &gorm.Config{Logger: logger.Discard}))
	pool := must(db.DB())
	pool.SetMaxIdleConns(64)
	pool.SetMaxOpenConns(64) // writes are paced by the clock, so a stall would open thousands
	return db
}

// exec runs statements on one connection, without the cache.
func (s *site) exec(statements ...string) {
	check(s.plain.Connection(func(db *gorm.DB) error {
		for _, statement := range statements {
			check(db.Exec(statement).Error)
		}
		return nil
	}))
}

// mark makes an outside write to a cached row, and returns a function that waits until it shows.
func (s *site) mark() (await func()) {
	read := func() (mark item) { check(s.app.Table("marks").Take(&mark, 1).Error); return mark }
	time.Sleep(600 * time.Millisecond) // past the second delete
	read()
	old := read()
	s.exec("UPDATE marks SET v = v + 1")
	return func() {
		for deadline := time.Now().Add(time.Minute); read() == old; time.Sleep(2 * time.Millisecond) {
			if time.Now().After(deadline) {
				log.Panic("the daemon has not caught up in a minute")
			}
		}
	}
}

type daemon struct{ *exec.Cmd }

func (s *site) start() daemon {
	d := daemon{exec.Command(s.program, "run", "--mysql", s.mysql.DSN(s.database), "--redis", s.redis.URL(), "--listen=off", "--log-level=error")}
	d.Stderr = os.Stderr
	check(d.Start())
	return d
}

// follow returns a daemon that has caught up.
func (s *site) follow() daemon {
	d := s.start()
	s.mark()()
	return d
}

func (d daemon) stop() { _, _ = d.Process.Signal(syscall.SIGTERM), d.Wait() }

func (d daemon) peakMB() float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", d.Process.Pid)))
	return must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)) * 1024 / 1e6
}

func report(name, format string, value float64, target string) {
	fmt.Printf("%-58s %16s   %s\n", name, fmt.Sprintf(format, value), target)
}
