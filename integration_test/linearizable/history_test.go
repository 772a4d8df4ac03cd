package linearizable_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

var start = time.Now()

// now is the one clock of all histories. Times are taken around each call to a process.
func now() int64 { return int64(time.Since(start)) }

// A group is the rows of one team, and their history. No statement reaches beyond one group.
type group struct {
	scene, table string
	team         int64
	// timeouts counts the random writes that were meant to be cancelled.
	timeouts atomic.Int64
	// abandoned is set once a write has begun that its writer will abandon. Its marks can keep the
	// rows uncached from then on, so their lookups do not count towards the share of hits.
	abandoned atomic.Bool

	mu      sync.Mutex
	history []porcupine.Operation
}

// everyRow has the positions of a group's rows.
var everyRow = []int{0, 1, 2}

// ids returns the keys of the rows at some positions.
func (g *group) ids(rows ...int) (ids []int64) {
	for _, row := range rows {
		ids = append(ids, g.team*groupSize+int64(row))
	}
	return ids
}

// numbers gives each statement a number of its own.
var numbers atomic.Int64

// statement returns a new statement on some rows. A write by condition ignores them.
func (g *group) statement(verb remote.Verb, rows ...int) remote.Statement {
	s := remote.Statement{Verb: verb, Team: g.team, N: initial + numbers.Add(1)}
	if verb != remote.UpdateOlder && verb != remote.DeleteOlder {
		s.IDs = g.ids(rows...)
	}
	return s
}

func (g *group) record(input any, call, end int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.history = append(g.history, porcupine.Operation{Input: input, Call: call, Return: end})
}

func stateOf(cells []remote.Cell) (s state) {
	for _, cell := range cells {
		s[cell.ID%groupSize] = cell.N
	}
	return s
}

// judge gives the two verdicts on groups that nobody uses any more.
func judge(t *testing.T, groups []*group) {
	t.Run("single rows", func(t *testing.T) {
		for _, g := range groups {
			g.check(t, slices.DeleteFunc(slices.Clone(g.history), func(op porcupine.Operation) bool {
				r, ok := op.Input.(read)
				return ok && len(r.ids) > 1 && !r.uncached
			}))
		}
	})
	t.Run("several rows", func(t *testing.T) {
		for _, g := range groups {
			g.check(t, g.history)
		}
	})
}

func (g *group) check(t *testing.T, history []porcupine.Operation) {
	t.Helper()
	verdict, info := porcupine.CheckOperationsVerbose(groupModel, history, patience)
	if verdict != porcupine.Ok {
		t.Errorf("%s: Porcupine's verdict on %d operations: %s\n%s", g.scene, len(history), verdict, explain(history, info))
	}
}

// explain shows where the longest legal order ends: its last writes, and the operation that fits nowhere.
func explain(history []porcupine.Operation, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	describe := func(op porcupine.Operation) string {
		return fmt.Sprintf("%v to %v: %+v", time.Duration(op.Call), time.Duration(op.Return), op.Input)
	}
	var lines []string
	placed, current := make([]bool, len(history)), groupModel.Init()
	for _, i := range longest {
		placed[i] = true
		_, current = groupModel.Step(current, history[i].Input, nil)
		if _, ok := history[i].Input.(write); ok {
			lines = append(lines, fmt.Sprintf("%v after %s", current, describe(history[i])))
		}
	}
	lines = lines[max(len(lines)-3, 0):]

	var left []porcupine.Operation
	for i, op := range history {
		if !placed[i] {
			left = append(left, op)
		}
	}
	if len(left) > 0 {
		first := slices.MinFunc(left, func(a, b porcupine.Operation) int { return cmp.Compare(a.Return, b.Return) })
		lines = append(lines, "no place for "+describe(first))
	}
	return strings.Join(lines, "\n")
}
