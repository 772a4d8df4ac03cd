package linearizable_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

const (
	processes     = 3
	teamsPerTable = 100
	patience      = 30 * time.Second
)

var fronts = []remote.Front{remote.GORM, remote.SQL}

// A member is a process and its links to the servers.
type member struct {
	*remote.Process
	mysql, redis *testserver.Proxy
	doomed       atomic.Bool
}

func (m *member) kill() {
	m.doomed.Store(true)
	m.Kill()
}

func (m *member) slow(mysql, redis time.Duration) {
	m.mysql.SetDelay(mysql)
	m.redis.SetDelay(redis)
}

func (m *member) mend() {
	m.slow(0, 0)
	m.mysql.Restore()
	m.redis.Restore()
}

// A fleet is processes on one database. Its reads and writes are recorded in their groups' histories.
type fleet struct {
	t       *testing.T
	env     *harness.Env
	members [processes]*member
	groups  []*group
	// table and team say where the last group is.
	table, team int

	reads, hits, localHits atomic.Int64
	fates                  [remote.RolledBack + 1]atomic.Int64
}

func tableName(number int) string { return fmt.Sprint("cells_", number) }

func newFleet(t *testing.T, tables int) *fleet {
	f := &fleet{t: t, env: harness.New(t)}
	var rows []string
	for id := groupSize; id < (teamsPerTable+1)*groupSize; id++ {
		rows = append(rows, fmt.Sprintf("(%d, %d, %d)", id, id/groupSize, initial))
	}
	for i := range tables {
		f.env.Exec(remote.CreateCells(tableName(i)), "INSERT INTO "+tableName(i)+" VALUES "+strings.Join(rows, ", "))
	}
	for i := range f.members {
		f.launch(i)
	}
	return f
}

// launch starts a process. The last one prepares its statements, and the others interpolate them.
func (f *fleet) launch(i int) {
	m := &member{mysql: harness.Proxy(f.t, f.env.MySQL.Addr()), redis: harness.Proxy(f.t, f.env.Redis.Addr())}
	m.Process = remote.Start(f.env, remote.Options{
		MySQL: m.mysql.Addr(), Redis: m.redis.Addr(), RedisTimeout: 250 * time.Millisecond,
		Connector: true, Interpolate: i < processes-1,
	})
	f.members[i] = m
}

// replaceKilled starts a process for each that was killed. A dead writer's marks can keep a whole
// table uncached for a minute, so the fleet then moves on to the next table.
func (f *fleet) replaceKilled() {
	for i, m := range f.members {
		if m.doomed.Load() {
			f.launch(i)
			f.table, f.team = f.table+1, 0
		}
	}
}

// newGroup returns rows that nobody has read or written.
func (f *fleet) newGroup(scene string) *group {
	f.team++
	if f.team > teamsPerTable {
		f.t.Fatalf("the scenes need more than %d groups", teamsPerTable)
	}
	g := &group{scene: scene, table: tableName(f.table), team: int64(f.team)}
	f.groups = append(f.groups, g)
	return g
}

func isHit(source cacheplugin.Source) bool {
	return source == cacheplugin.Local || source == cacheplugin.Redis
}

// read looks up some of a group's rows in one query, and returns where the answer came from.
func (f *fleet) read(m *member, front remote.Front, g *group, rows ...int) cacheplugin.Source {
	ids, call := g.ids(rows...), now()
	answer, err := m.Look(remote.Lookup{Front: front, Table: g.table, IDs: ids})
	if err != nil {
		if !m.doomed.Load() {
			f.t.Errorf("%s: a read through %s failed: %v", g.scene, front, err)
		}
		return cacheplugin.Bypass
	}
	g.record(read{ids: ids, found: stateOf(answer.Cells)}, call, now())
	if g.abandoned.Load() {
		return answer.Source
	}
	f.reads.Add(1)
	if isHit(answer.Source) {
		f.hits.Add(1)
	}
	if answer.Source == cacheplugin.Local {
		f.localHits.Add(1)
	}
	return answer.Source
}

// readUncached reads a group from the database. That fixes when a write landed even if its writer has
// not been told yet, or never will be, so that any older answer from then on is illegal.
func (f *fleet) readUncached(g *group) {
	var cells []remote.Cell
	ids, call := g.ids(everyRow...), now()
	if err := f.env.Plain.Table(g.table).Find(&cells, ids).Error; err != nil {
		f.t.Errorf("%s: an uncached read failed: %v", g.scene, err)
		return
	}
	g.record(read{ids: ids, found: stateOf(cells), uncached: true}, call, now())
}

func (f *fleet) write(m *member, g *group, change remote.Change) {
	if m.doomed.Load() {
		return
	}
	change.Table = g.table
	call := now()
	fate, err := m.Apply(change)
	if err != nil && !m.doomed.Load() {
		f.t.Errorf("%s: the write %+v failed: %v", g.scene, change, err)
	}
	f.fates[fate].Add(1)
	switch {
	case fate == remote.Committed:
		g.record(write{Change: change}, call, now())
	case fate == remote.Unknown && change.Mode != remote.Rollback:
		g.record(write{Change: change, unknown: true}, call, never)
	}
}

// await repeats a lookup through each front until its source is a wanted one.
func (f *fleet) await(what string, wanted func(cacheplugin.Source) bool, m *member, g *group, rows ...int) {
	for _, front := range fronts {
		if !harness.Eventually(patience, func() bool { return wanted(f.read(m, front, g, rows...)) || f.t.Failed() }) {
			f.t.Errorf("%s: rows %v were never %s through %s", g.scene, rows, what, front)
		}
	}
}

// awaitHeld waits until a process has some rows in memory.
func (f *fleet) awaitHeld(m *member, g *group, rows ...int) {
	for _, row := range rows {
		f.await("in memory", func(source cacheplugin.Source) bool { return source == cacheplugin.Local }, m, g, row)
	}
}

// awaitCached waits until a process has some rows in either tier.
func (f *fleet) awaitCached(m *member, g *group, rows ...int) {
	f.await("cached", isHit, m, g, rows...)
}
