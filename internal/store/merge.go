package store

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// loneAcquire is a request for one lease. Those in a batch that differ only in their row share one
// call of the script, which takes longer to start than to deal with a row.
type loneAcquire struct {
	shard   *shard
	options AcquireOptions
	id      rowkey.ID

	merged   *mergedAcquire
	position int
}

type mergedAcquire struct {
	members []*loneAcquire
	command *redis.SliceCmd
}

func (m *mergedAcquire) admits(a *loneAcquire) bool {
	first, mine := &m.members[0].options, &a.options
	return m.members[0].shard == a.shard && len(m.members) < maxScriptRows &&
		first.Stamp == mine.Stamp && first.LeaseTime == mine.LeaseTime && first.Replace == mine.Replace &&
		first.FilterAge == mine.FilterAge && slices.Equal(first.Schema, mine.Schema) &&
		!slices.ContainsFunc(m.members, func(member *loneAcquire) bool { return member.id == a.id }) // or both would be granted
}

// mergeAcquires appends to commands the calls for the requests' lone acquires.
func mergeAcquires(commands []redis.Cmder, requests []request) []redis.Cmder {
	var calls []*mergedAcquire
	for _, r := range requests {
		if a := r.acquire; a != nil {
			i := slices.IndexFunc(calls, func(m *mergedAcquire) bool { return m.admits(a) })
			if i < 0 {
				i, calls = len(calls), append(calls, &mergedAcquire{})
			}
			a.merged, a.position = calls[i], len(calls[i].members)
			calls[i].members = append(calls[i].members, a)
		}
	}
	for _, m := range calls {
		c := m.members[0].options.call(m.members[0].shard)
		for _, member := range m.members {
			c = append(c, string(member.id))
		}
		m.command = redis.NewSliceCmd(context.Background(), c...)
		commands = append(commands, m.command)
	}
	return commands
}

// reply returns what the script would have said to this request alone.
func (a *loneAcquire) reply() (reply, error) {
	values, err := a.merged.command.Result()
	if own := 1 + 2*a.position; len(values) >= own+2 {
		return reply{values[0], values[own], values[own+1]}, nil
	}
	return nil, err
}
