package memo_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/memo"
)

func TestMapBehavesAsAMap(t *testing.T) {
	random, want := rand.New(rand.NewPCG(1, 2)), map[int]int{}
	var m memo.Map[int, int]
	for step := range 1000 {
		key := random.IntN(3)
		wanted, present := want[key]
		got, ok := m.Load(key)
		if random.IntN(2) == 0 {
			want[key] = step
			m.Store(key, step)
		} else {
			delete(want, key)
			got, ok = m.Delete(key)
		}
		if got != wanted || ok != present || !slices.Equal(slices.Sorted(m.Values()), slices.Sorted(maps.Values(want))) {
			t.Fatalf("step %d, key %d: got %d and %v, want %d and %v", step, key, got, ok, wanted, present)
		}
	}
}
