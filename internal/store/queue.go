package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// Position orders a queue's records: an era in the high bits, and a count within it in the low ones.
//
// A Redis that was emptied, restored or replaced would count again from where the database has
// already been. So a queue takes no record until it has an era that the database gave out after the
// last such event, and no position is ever used twice.
type Position int64

const countBits = 40

func (p Position) streamID() string { return fmt.Sprintf("%d-%d", p>>countBits, p&(1<<countBits-1)) }

func parsePosition(streamID string) Position {
	era, count, _ := strings.Cut(streamID, "-")
	high, _ := strconv.ParseInt(era, 10, 64) // Redis has checked both
	low, _ := strconv.ParseInt(count, 10, 64)
	return Position(high<<countBits | low)
}

// Record is one queued write, which the store does not interpret.
type Record struct {
	Position Position
	Row      rowkey.ID
	Write    string
}

// Queue is a table's write-behind queue: a stream of records, a sorted set that has the same records
// by row, and a hash with the era and each producer's last batch.
type Queue struct {
	store                *Store
	stream, index, state string
}

// Queue returns the queue of the table with a canonical name.
func (n *Namespace) Queue(table string) Queue {
	key := n.Key("queue:" + url.QueryEscape(table))
	return Queue{n.store, key, key + "|rows", key + "|state"}
}

var (
	appendSource = queueSource("append")
	anchorSource = queueSource("anchor")
	trimSource   = queueSource("trim")
)

func queueSource(name string) string {
	text, err := sources.ReadFile("lua/queue_" + name + ".lua")
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}

// eval sends a script in full, since Producer must not take a NOSCRIPT for a second execution. Each
// call serves a whole batch, so that costs little.
func (q Queue) eval(ctx context.Context, source string, args ...any) (reply, error) {
	command := redis.NewSliceCmd(ctx, append([]any{"eval", source, 3, q.stream, q.index, q.state}, args...)...)
	if err := q.store.writes.do(ctx, request{commands: []redis.Cmder{command}, allowance: allowance(len(args), 0)}); err != nil {
		return nil, err
	}
	return command.Result()
}

// Oldest returns up to n records from the front.
func (q Queue) Oldest(ctx context.Context, n int) ([]Record, error) {
	return q.records(ctx, "xrange", "-", "+", n)
}

// End returns the position of the newest record, or zero if there is none.
func (q Queue) End(ctx context.Context) (Position, error) {
	records, err := q.records(ctx, "xrevrange", "+", "-", 1)
	if len(records) == 0 {
		return 0, err
	}
	return records[0].Position, nil
}

func (q Queue) records(ctx context.Context, name, from, to string, n int) ([]Record, error) {
	command := redis.NewSliceCmd(ctx, name, q.stream, from, to, "count", n)
	if err := q.store.writes.do(ctx, request{commands: []redis.Cmder{command}, allowance: allowance(n, 0)}); err != nil {
		return nil, err
	}
	records := make([]Record, len(command.Val()))
	for i, value := range command.Val() {
		entry, _ := value.([]any)
		if len(entry) != 2 {
			return nil, errShortReply
		}
		id, _ := entry[0].(string)
		list, _ := entry[1].([]any)
		records[i].Position = parsePosition(id)
		for fields := reply(list); len(fields) > 0; {
			switch name, text := fields.text(), fields.text(); name {
			case "row":
				records[i].Row = rowkey.ID(text)
			case "write":
				records[i].Write = text
			}
		}
	}
	return records, command.Err()
}

// Pending returns the records of some rows, each row's in order.
func (q Queue) Pending(ctx context.Context, rows []rowkey.ID) (records []Record, err error) {
	commands := make([]redis.Cmder, len(rows))
	for i, row := range rows {
		commands[i] = redis.NewStringSliceCmd(ctx, "zrangebylex", q.index, "["+string(row)+"|", "("+string(row)+"}") // the byte after '|'
	}
	if err := q.store.reads.do(ctx, request{commands: commands, allowance: allowance(len(rows), 0)}); err != nil {
		return nil, err
	}
	for i, row := range rows {
		members, err := commands[i].(*redis.StringSliceCmd).Result()
		if err != nil {
			return nil, err
		}
		for _, member := range members {
			if rest := member[len(row)+1:]; len(rest) >= 8 {
				records = append(records, Record{Position(binary.BigEndian.Uint64([]byte(rest[:8]))), row, rest[8:]})
			}
		}
	}
	return records, nil
}

// Trim removes the records up to a position, which belong to the given rows.
func (q Queue) Trim(ctx context.Context, through Position, rows []rowkey.ID) error {
	args := []any{(through + 1).streamID(), binary.BigEndian.AppendUint64(nil, uint64(through+1))}
	for _, row := range rows {
		args = append(args, string(row))
	}
	_, err := q.eval(ctx, trimSource, args...)
	return err
}

// ErrForgetful says that Redis is set up in a way that can lose a queue.
var ErrForgetful = errors.New("this Redis may lose queued writes")

// CheckDurable returns ErrForgetful if a primary has no append-only file, or evicts keys that have
// no expiry. It asks INFO, since hosted servers deny CONFIG.
func (s *Store) CheckDurable(ctx context.Context) error {
	return s.within(ctx, 10*Lease, func(ctx context.Context) error {
		return EachPrimary(ctx, s.client, func(ctx context.Context, node redis.UniversalClient) error {
			info := redis.NewInfoCmd(ctx, "info")
			if err := node.Process(ctx, info); err != nil {
				return err
			}
			switch policy := info.Item("Memory", "maxmemory_policy"); {
			case policy != "noeviction" && !strings.HasPrefix(policy, "volatile-"):
				return fmt.Errorf("%w: its maxmemory-policy is %q, not noeviction or a volatile one", ErrForgetful, policy)
			case info.Item("Persistence", "aof_enabled") != "1":
				return fmt.Errorf("%w: appendonly is off", ErrForgetful)
			}
			return nil
		})
	})
}
