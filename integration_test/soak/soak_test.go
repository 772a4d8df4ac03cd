// Package soak_test runs a fleet of processes under random faults, and checks every read.
//
//	go test ./integration_test/soak -v -timeout 0 -soak 10m [-cluster]
package soak_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/integration_test/soak/ledger"
	"github.com/cacheplugin/cacheplugin/integration_test/topology"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var (
	length  = flag.Duration("soak", 10*time.Second, "how long the soak runs")
	cluster = flag.Bool("cluster", false, "soak a Redis Cluster instead of a single server")
	seed    = flag.Uint64("seed", 0, "the seed of the order of faults; 0 picks one")
)

func TestMain(m *testing.M) {
	if job := os.Getenv(workerVariable); job != "" {
		work(job)
	}
	harness.Main(m)
}

// soak is the servers, the processes and the means to break them.
type soak struct {
	*testing.T
	random  *rand.Rand
	env     *harness.Env
	redis   *topology.Deployment
	ledger  *ledger.Ledger
	outside *outsider
	daemon  *topology.Daemon
	workers []*worker
	// links lead from the first worker to each Redis node.
	links []*testserver.Proxy
}

func TestSoak(t *testing.T) {
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *length+time.Minute {
		t.Fatalf("a soak of %v needs a longer -timeout, or -timeout 0", *length)
	}
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("-seed %d", *seed)
	s := start(t)
	done := s.injectFaults(time.Now().Add(*length))
	t.Logf("faults: %v", done)
	s.judge()
}

func start(t *testing.T) *soak {
	s := &soak{T: t, random: rand.New(rand.NewPCG(*seed, 0))}
	if *cluster {
		// Only a kill may start a failover, since the ledger must know of every one.
		s.redis = topology.Start(t, topology.Cluster, testserver.RedisOptions{Args: []string{"--cluster-node-timeout", "4000"}})
	} else {
		s.redis = topology.Start(t, topology.Single, testserver.RedisOptions{})
	}
	s.env = harness.NewOn(t, harness.PrivateMySQL(t), s.redis.Nodes[0])
	s.createTables()
	job := job{DSN: s.env.DSN(nil).FormatDSN(), Redis: s.redis.Addrs, Ledger: filepath.Join(t.TempDir(), "ledger")}
	var err error
	s.ledger, err = ledger.Open(job.Ledger)
	harness.Must(t, err)

	s.daemon = s.redis.StartDaemon(t, topology.BuildDaemon(t), job.DSN, "--delete-delay", "0")
	linked, plain := job, job
	linked.Routes, plain.PlainSQL = map[string]string{}, true
	for _, node := range s.redis.Nodes {
		link := harness.Proxy(t, node.Addr())
		s.links, linked.Routes[node.Addr()] = append(s.links, link), link.Addr()
	}
	s.workers = []*worker{s.startWorker("gorm", linked), s.startWorker("database/sql", plain), s.startWorker("gorm, killed", job)}
	for _, w := range s.workers {
		w.awaitReport()
	}
	s.outside = s.startOutsider()
	return s
}

func (s *soak) createTables() {
	for _, table := range []string{accounts.name, feeds.name, orders} {
		s.env.Exec(fmt.Sprintf("CREATE TABLE %s (id BIGINT PRIMARY KEY, version BIGINT NOT NULL DEFAULT 0, padding CHAR(200) DEFAULT '%0200d')", table, 0))
	}
	for _, table := range []table{accounts, feeds} {
		rows := make([]record, table.rows)
		for i := range rows {
			rows[i].ID = table.first + i
		}
		harness.Must(s, s.env.Plain.Table(table.name).Create(rows).Error)
	}
}
