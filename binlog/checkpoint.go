package binlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/cache"
)

const (
	checkpointVersion = 1
	// lockLife is how long a leader that has died keeps the others waiting.
	lockLife = 3 * time.Second
)

// position is a place between two events of one server's log.
type position struct {
	File   string `json:"file"`
	Offset uint32 `json:"offset"`
}

// before compares files by the length of their names first, since their numbers outgrow the padding.
func (p position) before(q position) bool {
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), cmp.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) < 0
}

// checkpoint is a position, with what it takes to know the same log again. docs/daemon.md has the format.
type checkpoint struct {
	Server string `json:"server"`
	position
	// Created is the Unix time in the file's first event. It tells apart files with one name.
	Created uint32 `json:"created"`
	// AsOf is a time at which the log ended at or before the position.
	AsOf time.Time `json:"as_of"`
}

type versioned struct {
	Version int `json:"version"`
	checkpoint
}

// encode returns "" for a checkpoint that is not complete yet.
func (c checkpoint) encode() string {
	if c.Created == 0 {
		return ""
	}
	c.AsOf = c.AsOf.UTC().Truncate(time.Millisecond)
	text, _ := json.Marshal(versioned{checkpointVersion, c}) // The types cannot fail.
	return string(text)
}

// decodeCheckpoint's error is always a *gap.
func decodeCheckpoint(text string) (checkpoint, error) {
	var saved versioned
	switch err := json.Unmarshal([]byte(text), &saved); {
	case text == "":
		return checkpoint{}, gapf("there is no checkpoint: this is the first start, or Redis has lost it")
	case saved.Version > checkpointVersion:
		return checkpoint{}, gapf("the checkpoint has version %d, which is newer than this build", saved.Version)
	case err != nil || saved.Version != checkpointVersion || saved.File == "" || saved.Created == 0:
		return checkpoint{}, gapf("the checkpoint is unreadable")
	}
	return saved.checkpoint, nil
}

// A gap is a reason to believe that changes have been missed.
type gap struct{ reason string }

func gapf(format string, args ...any) *gap { return &gap{fmt.Sprintf(format, args...)} }

func (g *gap) Error() string { return g.reason }

// lockScript takes, renews or with a life of 0 gives up the lock, and replaces the checkpoint unless
// the new one is empty. It returns the checkpoint, or nil if another has the lock. Deleting first
// lets the writes through when Redis is full.
var lockScript = redis.NewScript(`
local lock, checkpoint, owner, life, saved = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
if (redis.call('GET', lock) or owner) ~= owner then return false end
redis.call('DEL', lock)
if life ~= '0' then redis.call('SET', lock, owner, 'PX', life) end
if saved ~= '' then redis.call('SET', checkpoint, saved) end
return redis.call('GET', checkpoint) or ''
`)

// leaderLock is the leader's lock and its checkpoint.
type leaderLock struct {
	client redis.UniversalClient
	keys   []string
	owner  string
}

func newLeaderLock(client redis.UniversalClient, space *cache.Namespace, owner string) *leaderLock {
	return &leaderLock{client: client, keys: []string{space.Key("leader"), space.Key("checkpoint")}, owner: owner}
}

// hold takes or renews the lock, saves a complete checkpoint, and returns the one that is saved.
func (l *leaderLock) hold(ctx context.Context, c checkpoint) (string, error) {
	return l.run(ctx, lockLife, c)
}

// leave saves a complete checkpoint and frees the lock. If it fails, the lock runs out.
func (l *leaderLock) leave(ctx context.Context, c checkpoint) { _, _ = l.run(ctx, 0, c) }

func (l *leaderLock) run(ctx context.Context, life time.Duration, c checkpoint) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lockLife/2)
	defer cancel()
	saved, err := lockScript.Run(ctx, l.client, l.keys, l.owner, life.Milliseconds(), c.encode()).Text()
	if errors.Is(err, redis.Nil) {
		return "", errStandby
	} else if err != nil {
		return "", fmt.Errorf("using Redis: %w", err)
	}
	return saved, nil
}
