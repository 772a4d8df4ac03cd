package transport

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// execution is a call on its way to Redis. The calls in a batch that differ only in their rows share
// one command, since a script takes longer to start than to deal with a row.
type execution struct {
	script *Script
	call   Call
	merged *merged
	// before is how many rows precede the call's own in the command.
	before int
}

type merged struct {
	args    Call
	command *redis.SliceCmd
}

// admits reports whether e's rows can be added to the command.
func (m *merged) admits(e *execution) bool {
	rows := e.script.firstRow
	return len(m.args)+len(e.call)-2*rows <= MaxScriptRows &&
		slices.Equal(m.args[:atNonce], e.call[:atNonce]) && slices.Equal(m.args[atNonce+1:rows], e.call[atNonce+1:rows])
}

// mergeCalls appends to commands those for the requests' script calls.
func mergeCalls(commands []redis.Cmder, requests []request) []redis.Cmder {
	all := make([]*merged, 0, 4)
	for _, r := range requests {
		earlier := all // A request's own calls were split for a reason.
		for i := range r.calls {
			e := &r.calls[i]
			if rows := e.script.firstRow; rows > 0 {
				if at := slices.IndexFunc(earlier, func(m *merged) bool { return m.admits(e) }); at >= 0 {
					e.merged, e.before = earlier[at], len(earlier[at].args)-rows
					e.merged.args = append(e.merged.args, e.call[rows:]...)
					continue
				}
			}
			e.merged = &merged{args: e.call}
			all = append(all, e.merged)
		}
	}
	for _, m := range all {
		m.command = redis.NewSliceCmd(context.Background(), m.args...)
		commands = append(commands, m.command)
	}
	return commands
}

// reply returns the command's reply, from the part about the call's own rows on.
func (e *execution) reply() (Reply, error) {
	values, err := e.merged.command.Result()
	return values[min(len(values), e.before*e.script.perRow):], err
}
