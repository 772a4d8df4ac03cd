package soak_test

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/soak/ledger"
)

// workerVariable holds a job as JSON, and makes the test binary a worker.
const workerVariable = "CACHEPLUGIN_SOAK_WORKER"

type job struct {
	DSN, Ledger string
	Redis       []string
	// Routes maps the address of a Redis node to that of a proxy.
	Routes   map[string]string
	PlainSQL bool
}

// report is a line of a worker's output: a breach, or else its state.
type report struct {
	Breach           string
	Tables           map[string]cacheplugin.TableStats
	Heap, Goroutines uint64
	// Connections are those to MySQL. The driver's goroutine for each is left out of Goroutines.
	Connections uint64
}

// idleConnections is the most that a worker's pool keeps.
const idleConnections = 16

// work is a worker's main function. It exits when its input ends, as it does with the parent.
func work(encoded string) {
	log.SetFlags(log.Lmicroseconds)
	logging.Disable()
	var j job
	exitAt(json.Unmarshal([]byte(encoded), &j))
	shared, err := ledger.Open(j.Ledger)
	exitAt(err)
	client := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: j.Redis,
		// Faults make the pools grow to their limit, and with the usual buffers that would pass for a leak.
		ReadBufferSize: 2048, WriteBufferSize: 2048, PipelineReadBufferSize: 2048, PipelineWriteBufferSize: 2048,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(j.Routes[addr], addr))
		},
	})
	// Without the second delete, nothing hides a broken invalidation.
	cache := cacheplugin.New(cacheplugin.Config{Redis: client, Tables: policies, DeleteDelay: -1})

	var output sync.Mutex
	send := func(r report) {
		output.Lock()
		defer output.Unlock()
		exitAt(json.NewEncoder(os.Stdout).Encode(r))
	}
	for pause, step := range (workload{j.open(cache), shared}).steps() {
		go func() {
			for ; ; time.Sleep(pause) {
				if err := step(); err != nil {
					send(report{Breach: err.Error()})
				}
			}
		}()
	}
	go func() {
		for range time.Tick(time.Second) {
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			stacks := make([]byte, 1<<20)
			stacks = stacks[:runtime.Stack(stacks, true)]
			all, watchers := bytes.Count(stacks, []byte("\ncreated by ")), bytes.Count(stacks, []byte(").startWatcher in goroutine"))
			send(report{Tables: cache.Stats(), Heap: memory.HeapAlloc, Goroutines: uint64(all - watchers), Connections: uint64(watchers)})
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	exitAt(err)
	os.Exit(0)
}

func (j job) open(cache *cacheplugin.Cache) front {
	connector, err := mysqldriver.MySQLDriver{}.OpenConnector(j.DSN)
	exitAt(err)
	if j.PlainSQL {
		connector, err = cache.Connector(context.Background(), connector)
		exitAt(err)
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxIdleConns(idleConnections)
	if j.PlainSQL {
		return sqlFront{pool}
	}
	db, err := gorm.Open(mysql.New(mysql.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	exitAt(err)
	exitAt(db.Use(cache))
	return gormFront{db}
}

func exitAt(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
