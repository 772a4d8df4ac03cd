package cache

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
	"github.com/cacheplugin/cacheplugin/internal/transport"
)

// A pointer leads from a value of a unique index to a row's ID. It is only a hint: the reader checks
// the row that it finds, so pointers have no leases or generations and are never invalidated.

func pointerSuffix(index string) string { return "|by:" + index }

// Pointers sets targets[i] to the ID that values[i] of an index last led to, or to "".
func (t *Table) Pointers(ctx context.Context, index string, values, targets []rowid.ID) error {
	return t.get(ctx, pointerSuffix(index), values, func(i int, target, _, _ string) { targets[i] = rowid.ID(target) })
}

// SetPointers records where values of an index lead.
func (t *Table) SetPointers(ctx context.Context, index string, targets map[rowid.ID]rowid.ID, ttl func() time.Duration) error {
	commands := make([]redis.Cmder, 0, len(targets))
	for value, target := range targets {
		key := t.SlotKey(value) + pointerSuffix(index)
		commands = append(commands, redis.NewStatusCmd(ctx, "set", key, string(target), "px", max(1, ttl().Milliseconds())))
	}
	return t.space.client.Transport.Reads.Send(ctx, transport.Allowance(len(commands), 0), commands...)
}
