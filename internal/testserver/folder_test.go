package testserver

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func emptyCache(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
}

func TestCachedBuildsOnceAndDistrustsLeftovers(t *testing.T) {
	emptyCache(t)
	root, err := os.UserCacheDir()
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(root, "cacheplugin", "x", "half-done"), 0o755))

	var builds atomic.Int32
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			_, err := cached(t.Context(), "x", func(dir string) error {
				builds.Add(1)
				return os.Mkdir(dir, 0o755) // fails if the leftovers are still there
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if n := builds.Load(); n != 1 {
		t.Errorf("built %d times", n)
	}
}

func TestSweepRemovesOnlyAbandonedFolders(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var folders [2]scratch
	for i := range folders {
		var err error
		folders[i], err = newScratch()
		must(t, err)
		must(t, os.Chtimes(folders[i].lock.Path(), time.Time{}, time.Now().Add(-time.Hour)))
	}
	live, abandoned := folders[0], folders[1]
	must(t, abandoned.lock.Close())
	sweepScratch()
	if _, err := os.Stat(abandoned.dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the abandoned folder: %v", err)
	}
	if _, err := os.Stat(live.dir); err != nil {
		t.Errorf("the folder in use: %v", err)
	}
	must(t, live.remove())
}

func TestErrorsSayWhatToDo(t *testing.T) {
	emptyCache(t)
	t.Setenv("PATH", "")
	for flavor, want := range map[string]string{"redis-8": "micromamba", "redis-5": "redis-6.2"} {
		_, err := StartRedis(t.Context(), RedisOptions{Flavor: flavor, Private: true})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mention of %s", flavor, err, want)
		}
	}
}
