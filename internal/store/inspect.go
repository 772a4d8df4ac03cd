package store

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// This file is for operators, who look at slots without being their readers.

// Standing says who would use a slot's value.
type Standing uint8

// The standings.
const (
	// Nobody would: the slot is empty, or its generation has been retired.
	Nobody Standing = iota
	// Ours is a value with the stamp that was asked about.
	Ours
	// Others is an entry with another stamp: of another shape, or else of an earlier epoch.
	Others
)

// Slot is a slot's content, whoever wrote it.
type Slot struct {
	Entry
	Standing Standing
	// Bytes is the size of the value in Redis.
	Bytes int
}

// Slots is Read that also returns the entries of other stamps.
func (t *Table) Slots(ctx context.Context, stamp Stamp, ids []rowkey.ID) ([]Slot, error) {
	slots := make([]Slot, len(ids))
	err := t.get(ctx, "", ids, func(i int, value, all, generations string) {
		slots[i].Bytes = len(value)
		if len(value) < atAll {
			return
		}
		if own := Stamp([]byte(value[atStamp:atAll])); current(value, own, all, generations) {
			if slots[i].Entry, slots[i].Standing = decode(ids[i], value), Ours; own != stamp {
				slots[i].Standing = Others
			}
		}
	})
	return slots, err
}

// Tenure returns how long a slot has left, and how many instances may hold a local copy of it.
func (t *Table) Tenure(ctx context.Context, id rowkey.ID) (life time.Duration, holders int64, err error) {
	s, key := t.space.store, t.SlotKey(id)
	now, err := s.clock(ctx)
	if err != nil {
		return 0, 0, err
	}
	ttl := redis.NewIntCmd(ctx, "pttl", key)
	names := redis.NewStringSliceCmd(ctx, "zrangebyscore", key+"|holders", now.UnixMilli(), "+inf")
	if err := s.writes.do(ctx, request{commands: []redis.Cmder{ttl, names}}); err != nil {
		return 0, 0, err
	}
	return time.Duration(max(ttl.Val(), 0)) * time.Millisecond, int64(len(names.Val())), errors.Join(ttl.Err(), names.Err())
}

// FollowedLag returns the age of the newest change that MarkFollowed has vouched for, if there is one.
func (n *Namespace) FollowedLag(ctx context.Context) (lag time.Duration, followed bool, err error) {
	mark, err := n.store.client.Get(ctx, n.Key("followed")).Result()
	if errors.Is(err, redis.Nil) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	ms, err := strconv.ParseInt(mark, 10, 64)
	if err != nil {
		return 0, false, err
	}
	now, err := n.store.clock(ctx)
	return max(now.Sub(time.UnixMilli(ms)), 0), true, err
}

// clock returns Redis's time. The nodes of a cluster are taken to agree well enough for a display.
func (s *Store) clock(ctx context.Context) (time.Time, error) { return s.client.Time(ctx).Result() }

// scanStep is how many keys one SCAN looks at.
const scanStep = 1000

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// ScanSlots walks every primary, and visits the slots of one table, or with no name of all, a batch at
// a time. As with SCAN, a slot that is there throughout is visited at least once.
func (n *Namespace) ScanSlots(ctx context.Context, only string, visit func(table string, ids []rowkey.ID) error) error {
	start := n.store.prefix + ":{" + n.identity + "."
	pattern := escapeGlob.Replace(start) + "*"
	if only != "" {
		pattern += "}:" + url.QueryEscape(only) + ":*"
	}
	var visiting sync.Mutex
	return EachPrimary(ctx, n.store.client, func(ctx context.Context, node redis.UniversalClient) error {
		for cursor := uint64(0); ; {
			keys, next, err := node.Scan(ctx, cursor, pattern, scanStep).Result()
			if err != nil {
				return err
			}
			for table, ids := range slotsAmong(keys, start) {
				visiting.Lock()
				err := visit(table, ids)
				if visiting.Unlock(); err != nil {
					return err
				}
			}
			if cursor = next; cursor == 0 {
				return nil
			}
		}
	})
}

// slotsAmong returns, by table, the IDs of those keys that are slots: see Namespace.
func slotsAmong(keys []string, start string) map[string][]rowkey.ID {
	slots := map[string][]rowkey.ID{}
	for _, key := range keys {
		_, name, _ := strings.Cut(strings.TrimPrefix(key, start), "}:")
		escaped, id, isSlot := strings.Cut(name, ":")
		if table, err := url.QueryUnescape(escaped); isSlot && err == nil && !strings.Contains(name, "|") {
			slots[table] = append(slots[table], rowkey.ID(id))
		}
	}
	return slots
}
