package operator

import (
	"context"
	"database/sql/driver"
	"encoding/hex"
	"unicode/utf8"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// Verdict says how a slot compares with the database.
type Verdict string

// The verdicts.
const (
	NothingCached Verdict = "nothing_cached"
	Matches       Verdict = "matches"
	Differs       Verdict = "differs"
	// OtherShape is an entry that this connection cannot read, and so cannot check.
	OtherShape Verdict = "not_checked"
	// Rewritten is an entry that was invalidated while it was being checked.
	Rewritten Verdict = "rewritten"
)

// Slot describes one row's place in Redis.
type Slot struct {
	Table    string  `json:"table"`
	RedisKey string  `json:"redis_key"`
	State    string  `json:"state"`
	TTL      float64 `json:"ttl_seconds"`
	Bytes    int     `json:"bytes"`
	// Holders counts the instances that may have the row in process memory.
	Holders int64   `json:"holders"`
	Verdict Verdict `json:"verdict"`
	// Values is the cached row, if it was asked for.
	Values map[string]any `json:"values,omitempty"`
}

var states = map[cache.Kind]string{
	cache.Empty: "empty", cache.Leased: "filling", cache.Present: "row", cache.Absent: "absent",
	cache.Opaque: "uncacheable", cache.Corrupt: "corrupt",
}

// Inspect describes a row's slot, and changes nothing.
func (c Cache) Inspect(ctx context.Context, table string, key []string, withValues bool) (Slot, error) {
	rows, err := c.Reader.Rows(ctx, table)
	if err != nil {
		return Slot{}, err
	}
	_, id, err := ParseKey(rows.Table, key)
	if err != nil {
		return Slot{}, err
	}
	slot, view, err := find(ctx, rows, id)
	if err != nil {
		return Slot{}, err
	}
	keys := c.Cache.State().Space.Table(rows.Table.Name)
	life, holders, err := keys.Tenure(ctx, id)
	if err != nil {
		return Slot{}, err
	}
	report := Slot{Table: rows.Table.Name, RedisKey: keys.SlotKey(id), State: states[slot.Kind],
		TTL: life.Seconds(), Bytes: slot.Bytes, Holders: holders, Verdict: NothingCached}
	switch {
	case slot.Standing == cache.Nobody && slot.Bytes > 0:
		report.State = "retired"
	case !servable(slot):
	case slot.Standing == cache.Others:
		report.Verdict = OtherShape
	default:
		if withValues && slot.Kind == cache.Present {
			report.Values = printable(rows.Table, rows.Decode(rowcodec.Row(slot.Data)))
		}
		report.Verdict, err = compare(ctx, view, id, slot.Entry)
	}
	return report, err
}

// find returns a slot, and the view whose entry it has, if any.
func find(ctx context.Context, rows lookup.Rows, id rowkey.ID) (slot cache.Slot, _ *cache.TableCache, _ error) {
	for _, view := range rows.Caches() {
		slots, err := view.Slots(ctx, []rowkey.ID{id})
		if err != nil {
			return slot, nil, err
		}
		slot = slots[0]
		if slot.Standing == cache.Ours {
			return slot, view, nil
		}
	}
	return slot, nil, nil
}

func compare(ctx context.Context, view *cache.TableCache, id rowkey.ID, entry cache.Entry) (Verdict, error) {
	switch differs, known, err := view.Differs(ctx, id, entry); {
	case !known:
		return Rewritten, err
	case differs:
		return Differs, err
	default:
		return Matches, err
	}
}

// printable turns a driver's bytes into text, or into hex where they are not text.
func printable(table *catalog.Table, row map[string]driver.Value) map[string]any {
	values := make(map[string]any, len(row))
	for name, value := range row {
		if bytes, ok := value.([]byte); ok {
			value = string(bytes)
			if !utf8.Valid(bytes) || table.Column(name).Class == catalog.Binary {
				value = "0x" + hex.EncodeToString(bytes)
			}
		}
		values[name] = value
	}
	return values
}
