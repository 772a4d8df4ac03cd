package transport

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

// MaxScriptRows keeps each script short, and its arguments within what Lua can unpack.
const MaxScriptRows = 500

// Script is a Lua script that takes one key and a random nonce, and returns an array.
type Script struct {
	// source and hash are strings, boxed once because every call sends one.
	source, hash any
	// firstRow is where a call's rows begin, if calls can be merged. perRow is how many values the
	// reply has for each argument from there on, or zero if one reply is for all.
	firstRow, perRow int
}

// NewScript returns the Script with a source.
func NewScript(source string) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash()}
}

// Merging lets calls share a command if their rows follow so many arguments, and those are equal.
func (s *Script) Merging(args, perRow int) *Script {
	s.firstRow, s.perRow = atNonce+1+args, perRow
	return s
}

// Call is one execution of a script: its EVALSHA command, to which arguments may be appended.
type Call []any

const atNonce = 4

// Call starts a call. The key only routes it: scripts derive their keys from it, all with its hash tag.
func (s *Script) Call(key string, args ...any) Call {
	nonce := binary.BigEndian.AppendUint32(nil, rand.Uint32())
	return append(append(make(Call, 0, 12+len(args)), "evalsha", s.hash, 1, key, nonce), args...)
}

// Run makes the calls in one round trip and returns their replies.
func (s *Script) Run(ctx context.Context, b *Batcher, calls []Call, allowance time.Duration) ([]Reply, error) {
	executions := make([]execution, len(calls))
	for i, c := range calls {
		executions[i] = execution{script: s, call: c}
	}
	if err := b.do(ctx, request{calls: executions, allowance: allowance}); err != nil {
		return nil, err
	}
	var again []redis.Cmder
	for i, c := range calls {
		if err := executions[i].merged.command.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			command := redis.NewSliceCmd(ctx, append(Call{"eval", s.source}, c[2:]...)...)
			executions[i], again = execution{script: s, merged: &merged{command: command}}, append(again, command)
		}
	}
	if again != nil {
		if err := b.Send(ctx, allowance, again...); err != nil {
			return nil, err
		}
	}
	replies := make([]Reply, len(calls))
	for i := range executions {
		var err error
		if replies[i], err = executions[i].reply(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

// Reply is a script's array, read from the front. Past its end it yields zero values.
type Reply []any

func take[T string | int64](r *Reply) (value T) {
	if len(*r) > 0 {
		value, _ = (*r)[0].(T)
		*r = (*r)[1:]
	}
	return value
}

// Text takes a string.
func (r *Reply) Text() string { return take[string](r) }

// Number takes an integer.
func (r *Reply) Number() int64 { return take[int64](r) }

// Duration takes a number of milliseconds.
func (r *Reply) Duration() time.Duration { return time.Duration(r.Number()) * time.Millisecond }
