package linearizable_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
)

const (
	groupSize = 3
	// absent and initial are the numbers of a row that does not exist, and of one not yet written.
	absent, initial = 0, 1
	// never is when a write of unknown outcome returns. The checker may put it anywhere after its
	// call, and putting it after everything else is the same as leaving it out.
	never = math.MaxInt64
)

// A state has the number in each row of a group. The row with the key id is at id % groupSize.
type state [groupSize]int64

// A read is a lookup of some rows. Its state is zero for the others.
type read struct {
	ids   []int64
	found state
	// uncached is set for a read that the test made without the cache.
	uncached bool
}

// A write is a change that was committed, or may have been. No two statements have the same number.
// A change that was rolled back is not in the history, so a read that shows it has no explanation.
type write struct {
	remote.Change
	unknown bool
}

var groupModel = porcupine.Model{
	Init: func() any { return state{initial, initial, initial} },
	Step: func(current, input, _ any) (bool, any) {
		before := current.(state)
		if r, ok := input.(read); ok {
			differs := func(id int64) bool { return r.found[id%groupSize] != before[id%groupSize] }
			return !slices.ContainsFunc(r.ids, differs), before
		}
		w, after := input.(write), before
		for _, statement := range w.Statements {
			if !after.apply(statement) {
				return w.unknown, before
			}
		}
		return true, after
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

// apply reports false if the statement fails for a duplicate key.
func (s *state) apply(statement remote.Statement) bool {
	for row, n := range s {
		named := slices.ContainsFunc(statement.IDs, func(id int64) bool { return id%groupSize == int64(row) })
		older := n != absent && n < statement.N
		switch verb := statement.Verb; {
		case verb == remote.Insert && named && n != absent:
			return false
		case verb == remote.Insert && named, verb == remote.Upsert && named,
			verb == remote.Update && named && n != absent, verb == remote.UpdateOlder && older:
			s[row] = statement.N
		case verb == remote.Delete && named, verb == remote.DeleteOlder && older:
			s[row] = absent
		}
	}
	return true
}

func TestModel(t *testing.T) {
	both := []int64{0, 1}
	writing := func(verb remote.Verb, end int64) porcupine.Operation {
		change := remote.Change{Statements: []remote.Statement{{Verb: verb, IDs: both, N: 2}}}
		return porcupine.Operation{Input: write{change, end == never}, Call: 0, Return: end}
	}
	reading := func(at, first, second int64) porcupine.Operation {
		return porcupine.Operation{Input: read{ids: both, found: state{first, second}}, Call: at, Return: at + 1}
	}
	type history = []porcupine.Operation
	for name, c := range map[string]struct {
		history history
		legal   bool
	}{
		"old and new during a write":    {history{writing(remote.Update, 9), reading(1, 1, 1), reading(3, 2, 2)}, true},
		"half of a write":               {history{writing(remote.Update, 9), reading(1, 1, 2)}, false},
		"old after a write":             {history{writing(remote.Update, 1), reading(2, 1, 1)}, false},
		"absent after a delete":         {history{writing(remote.Delete, 1), reading(2, absent, absent)}, true},
		"an insert over existing rows":  {history{writing(remote.Insert, 1)}, false},
		"an unknown write never lands":  {history{writing(remote.Insert, never), reading(1, 1, 1)}, true},
		"an unknown write lands late":   {history{writing(remote.Update, never), reading(1, 1, 1), reading(3, 2, 2)}, true},
		"an unknown write is withdrawn": {history{writing(remote.Update, never), reading(1, 2, 2), reading(3, 1, 1)}, false},
	} {
		if legal := porcupine.CheckOperations(groupModel, c.history); legal != c.legal {
			t.Errorf("%s: legal is %v, want %v", name, legal, c.legal)
		}
	}
}
