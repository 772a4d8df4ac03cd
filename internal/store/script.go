package store

import (
	"context"
	"embed"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var sources embed.FS

type script struct {
	// source and hash are strings, boxed once because every call sends one.
	source, hash any
	// firstRow is where a call's IDs begin, if calls can be merged. perRow is how many values the
	// reply has for each ID, or zero if it is one for all.
	firstRow, perRow int
}

// newScript joins common.lua and the named files, the last of which is the script proper.
func newScript(names ...string) *script {
	var source []byte
	for _, name := range append([]string{"common"}, names...) {
		text, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are compiled in
		}
		source = append(source, text...)
	}
	return &script{source: string(source), hash: redis.NewScript(string(source)).Hash()}
}

// merging lets calls share a command if the IDs follow so many arguments, and the rest are equal.
func (s *script) merging(args, perRow int) *script {
	s.firstRow, s.perRow = atNonce+1+args, perRow
	return s
}

// call is one execution of a script: its EVALSHA command, to which arguments are appended.
type call []any

const atNonce = 4

// call starts a call on one shard of a table. The key only routes it: scripts derive their keys
// from it, all with its hash tag.
func (s *script) call(key string, args ...any) call {
	nonce := binary.BigEndian.AppendUint32(nil, rand.Uint32())
	return append(append(make(call, 0, 12+len(args)), "evalsha", s.hash, 1, key, nonce), args...)
}

// run makes the calls in one round trip and returns their replies, which are arrays.
func (s *script) run(ctx context.Context, lane *lane, calls []call, allowance time.Duration) ([]reply, error) {
	executions := make([]execution, len(calls))
	for i, c := range calls {
		executions[i] = execution{script: s, call: c}
	}
	if err := lane.do(ctx, request{calls: executions, allowance: allowance}); err != nil {
		return nil, err
	}
	var again []redis.Cmder
	for i, c := range calls {
		if err := executions[i].merged.command.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			command := redis.NewSliceCmd(ctx, append(call{"eval", s.source}, c[2:]...)...)
			executions[i], again = execution{script: s, merged: &merged{command: command}}, append(again, command)
		}
	}
	if again != nil {
		if err := lane.do(ctx, request{commands: again, allowance: allowance}); err != nil {
			return nil, err
		}
	}
	replies := make([]reply, len(calls))
	for i := range executions {
		var err error
		if replies[i], err = executions[i].reply(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

// reply is a script's array, read from the front. Past its end it yields zero values.
type reply []any

func take[T string | int64](r *reply) (value T) {
	if len(*r) > 0 {
		value, _ = (*r)[0].(T)
		*r = (*r)[1:]
	}
	return value
}

func (r *reply) text() string            { return take[string](r) }
func (r *reply) number() int64           { return take[int64](r) }
func (r *reply) duration() time.Duration { return time.Duration(r.number()) * time.Millisecond }
