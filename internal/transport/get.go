package transport

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrShortReply says that a reply lacks a part that its command always has.
var ErrShortReply = errors.New("the reply from Redis has the wrong length")

// Group is the keys of one hash slot. All of a batch's reads in a Group are one MGET, and so see one
// instant.
type Group struct {
	// Key is read along with any other. It is a string, boxed once because every read sends it.
	Key any
}

// Subgroup is a part of a Group, with a Key of its own that is read along with any of the part's.
type Subgroup struct {
	Group *Group
	Key   any
}

// Get is the read of one key.
type Get struct {
	Key string
	In  *Subgroup

	mget *mget
	// value and subgroup are positions in the MGET's reply, where the Group's key is always first.
	value, subgroup int32
}

// Values returns the value of the key, of its Group's and of its Subgroup's. A missing key's is empty.
func (g *Get) Values() (value, group, subgroup string, err error) {
	values, err := g.mget.command.Result()
	if err != nil {
		return "", "", "", err
	}
	if len(values) != len(g.mget.args)-1 {
		return "", "", "", ErrShortReply
	}
	return values[g.value], values[0], values[g.subgroup], nil
}

// Get reads keys in one round trip. After an error a batch may still be using gets.
func (b *Batcher) Get(ctx context.Context, allowance time.Duration, gets []Get) error {
	return b.do(ctx, request{gets: gets, allowance: allowance})
}

// mget is one Group's part of a batch.
type mget struct {
	group     *Group
	args      []any
	subgroups []subgroupAt
	command   *redis.StringSliceCmd
	// firstSubgroup backs subgroups in the usual batch.
	firstSubgroup [1]subgroupAt
}

type subgroupAt struct {
	subgroup *Subgroup
	position int32
}

// mergeGets returns one MGET for each Group that the requests read.
func mergeGets(requests []request) []redis.Cmder {
	mgets := make([]*mget, 0, 4)
	keys := 0
	for _, r := range requests {
		keys += len(r.gets)
	}
	for _, r := range requests {
		for i := range r.gets {
			g := &r.gets[i]
			for _, m := range mgets {
				if m.group == g.In.Group {
					g.mget = m
					break
				}
			}
			if g.mget == nil {
				// The first Group is usually the only one, and the others share what it leaves.
				args := make([]any, 0, 3+max(1, keys/(1+8*len(mgets))))
				g.mget = &mget{group: g.In.Group, args: append(args, "mget", g.In.Group.Key)}
				g.mget.subgroups = g.mget.firstSubgroup[:0]
				mgets = append(mgets, g.mget)
			}
			g.subgroup = g.mget.positionOf(g.In)
			g.value = g.mget.add(g.Key)
		}
	}
	commands := make([]redis.Cmder, len(mgets))
	for i, m := range mgets {
		m.command = redis.NewStringSliceCmd(context.Background(), m.args...)
		commands[i] = m.command
	}
	return commands
}

// add appends a key and returns the position of its reply.
func (m *mget) add(key any) int32 {
	m.args = append(m.args, key)
	return int32(len(m.args) - 2)
}

func (m *mget) positionOf(s *Subgroup) int32 {
	for _, known := range m.subgroups {
		if known.subgroup == s {
			return known.position
		}
	}
	position := m.add(s.Key)
	m.subgroups = append(m.subgroups, subgroupAt{s, position})
	return position
}
