package ledger_test

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/soak/ledger"
	"github.com/cacheplugin/cacheplugin/internal/cache"
)

func TestAllowsOnlyWhatTheContractDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l ledger.Ledger
		want := func(allowed bool, name string, read ledger.Read, versions map[int]int64) {
			t.Helper()
			if err := read.Check(versions); allowed != (err == nil) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		overlapping := l.Begin(1)
		l.Raise(1, 5)
		l.Raise(1, 3)
		want(true, "a read that overlaps the write", overlapping, map[int]int64{1: 0})
		want(true, "a fresh read", l.Begin(1), map[int]int64{1: 5})
		want(false, "a stale read", l.Begin(1), map[int]int64{1: 4})
		l.Lose(func() {
			want(true, "a stale read during a loss", l.Begin(1), map[int]int64{1: 4})
			want(false, "a dirty read during a loss", l.Begin(1), map[int]int64{1: ledger.Uncommitted})
			want(false, "a missing row during a loss", l.Begin(1), nil)
		})
		time.Sleep(cache.Lease - 1)
		want(true, "a stale read within the lease", l.Begin(1), map[int]int64{1: 4})
		time.Sleep(time.Nanosecond)
		want(false, "a stale read after the lease", l.Begin(1), map[int]int64{1: 4})
	})
}

func TestAFileIsShared(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	for want := range int64(2) {
		l, err := ledger.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if got := l.Next(); got != want+1 {
			t.Fatalf("got version %d, want %d", got, want+1)
		}
	}
}
