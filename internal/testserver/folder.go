package testserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// cached returns the named folder of the user's cache, calling build to create
// it unless some process already has. It is built in place and then marked,
// not renamed, because conda writes the folder's path into what it installs.
func cached(ctx context.Context, name string, build func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "cacheplugin", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return "", err
	}
	defer lock.Close()

	marker := filepath.Join(dir, ".complete")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := build(dir); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

const (
	scratchPattern = "cacheplugin-server-*"
	scratchLock    = "owner.lock"
)

// A scratch is a temporary folder, locked for as long as its owner lives. A
// killed owner cannot delete it, so whoever makes the next one does.
type scratch struct {
	dir  string
	lock *flock.Flock
}

func newScratch() (scratch, error) {
	sweepScratch()
	dir, err := os.MkdirTemp("", scratchPattern)
	if err != nil {
		return scratch{}, err
	}
	s := scratch{dir, flock.New(filepath.Join(dir, scratchLock))}
	if err := s.lock.Lock(); err != nil {
		return scratch{}, errors.Join(err, s.remove())
	}
	return s, nil
}

func (s scratch) remove() error {
	return errors.Join(os.RemoveAll(s.dir), s.lock.Close())
}

func sweepScratch() {
	for _, path := range glob(os.TempDir(), scratchPattern+"/"+scratchLock) {
		// A young lock file may be one that its owner is about to lock.
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		s := scratch{filepath.Dir(path), flock.New(path)}
		if abandoned, _ := s.lock.TryLock(); abandoned {
			_ = s.remove() // the next sweep tries again
		}
	}
}

// glob matches pattern under dir, whose own name may hold any character.
func glob(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern) // fails only on a malformed pattern
	for i, path := range paths {
		paths[i] = filepath.Join(dir, path)
	}
	return paths
}
