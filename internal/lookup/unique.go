package lookup

import (
	"context"
	"database/sql/driver"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/errcode"
	"github.com/cacheplugin/cacheplugin/internal/mysql/predicate"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// A lookup by a unique index follows a pointer to the primary key, and checks that the row still has
// the value. If it does, no other row can. So a pointer is only a hint, and may be kept anywhere for
// any time: in Redis for other instances, and in process memory to save the round trip.

const (
	maxHintBytes = 8 << 20
	// maxPointerRounds allows for stale pointers, then for new ones, and then for values without a row.
	maxPointerRounds = 3
)

type hintKey struct {
	index *catalog.Index
	value rowkey.ID
}

func newHints() *otter.Cache[hintKey, rowkey.ID] {
	return otter.Must(&otter.Options[hintKey, rowkey.ID]{
		MaximumWeight: maxHintBytes,
		Weigher:       func(key hintKey, id rowkey.ID) uint32 { return uint32(96 + len(key.value) + len(id)) },
	})
}

// pointers maps values of an index to primary keys.
type pointers = map[rowkey.ID]rowkey.ID

// fetchByIndex finds the rows that have the given values of the plan's index. That no row has a value is
// known only for the instant of a query, so any other rows must be the same before and after that query.
func (r *reading) fetchByIndex(ctx context.Context, values []rowkey.ID) error {
	slices.Sort(values)
	values = slices.Compact(values)
	found := r.knownPointers(ctx, values)
	// before has the rows' versions, while the last query has only confirmed that the other values have no row.
	var before []string
	for range maxPointerRounds {
		r.ids, r.entries = nil, r.entries[:0]
		if len(found) > 0 {
			if err := r.fetch(ctx, slices.AppendSeq(make([]rowkey.ID, 0, len(found)), maps.Values(found))); err != nil {
				return err
			}
		}
		verified, err := r.verify(found)
		if err != nil || verified && (len(found) == len(values) || before != nil && slices.Equal(before, r.versions())) {
			return err
		}
		if !verified {
			clear(found)
		}
		known := len(found)
		if err := r.loadPointers(ctx, values, found); err != nil {
			return err
		}
		switch before = r.versions(); {
		case len(found) == 0:
			r.ids, r.entries = nil, r.entries[:0]
			return nil
		case len(found) > known:
			before = nil
		case before == nil:
			return r.bypass(stats.RowBusy)
		}
	}
	return r.bypass(stats.RowBusy)
}

// versions returns what tells whether the reading's rows are written, or nil if one has nothing of the kind.
func (r *reading) versions() (tokens []string) {
	for i := range r.entries {
		if r.entries[i].Version == "" {
			return nil
		}
		tokens = append(tokens, r.entries[i].Token())
	}
	return tokens
}

// knownPointers returns the pointers that process memory or Redis has.
func (r *reading) knownPointers(ctx context.Context, values []rowkey.ID) pointers {
	found, hints := make(pointers, len(values)), r.table.reader.hints
	var missing []rowkey.ID
	for _, value := range values {
		if id, ok := hints.GetIfPresent(hintKey{r.index, value}); ok {
			found[value] = id
		} else {
			missing = append(missing, value)
		}
	}
	if missing == nil {
		return found
	}
	keys, targets := r.view().cache.Keys(), make([]rowkey.ID, len(missing))
	if keys == nil || keys.Pointers(ctx, url.QueryEscape(r.index.Name), missing, targets) != nil {
		return found
	}
	r.answer.Source = stats.Redis
	for i, id := range targets {
		if id != "" && !strings.Contains(string(id), "|") { // A damaged pointer must not name another kind of key.
			found[missing[i]] = id
			hints.Set(hintKey{r.index, missing[i]}, id)
		}
	}
	return found
}

// loadPointers asks the database for the values that have no pointer. Those it lacks stay without.
func (r *reading) loadPointers(ctx context.Context, values []rowkey.ID, found pointers) error {
	t, view := r.table, r.view()
	var missing []rowkey.ID
	for _, value := range values {
		if _, ok := found[value]; !ok {
			missing = append(missing, value)
			t.reader.hints.Invalidate(hintKey{r.index, value})
		}
	}
	if missing == nil {
		return nil
	}
	text := "SELECT " + predicate.SelectList(t.def.Key) + ", " + predicate.SelectList(r.index.Columns) +
		" FROM " + t.def.Quoted + " WHERE " + rowkey.Where(r.index.Columns, missing)
	var set *rowset.Set
	err := t.rules.Limiter.Do(ctx, func() (err error) {
		set, err = r.call.Conn.Query(ctx, text, nil, false)
		return err
	})
	if errcode.Refused(err) {
		return cache.ErrUnanswerable
	} else if err != nil {
		return err
	}
	r.answer.Source = stats.Database
	view.cache.Counters.Loads.Add(1)
	view.cache.Counters.Misses.Add(uint64(max(0, len(missing)-len(set.Rows))))
	loaded := make(pointers, len(set.Rows))
	for _, row := range set.Rows {
		id, plainKey := rowkey.Stored(t.def.Key, row[:len(t.def.Key)])
		value, plainValue := rowkey.Stored(r.index.Columns, row[len(t.def.Key):])
		if !plainKey || !plainValue {
			return r.bypass(stats.UncachedRow)
		}
		found[value], loaded[value] = id, id
		t.reader.hints.Set(hintKey{r.index, value}, id)
	}
	for _, value := range missing {
		if _, ok := loaded[value]; !ok {
			r.answer.Missed = append(r.answer.Missed, string(value))
		}
	}
	if keys := view.cache.Keys(); keys != nil && len(loaded) > 0 {
		ttl := func() time.Duration { return t.rules.Jittered(t.rules.TTL) }
		_ = keys.SetPointers(ctx, url.QueryEscape(r.index.Name), loaded, ttl) // without them, others ask the database
	}
	return nil
}

// verify reports whether each pointer led to a row with its value.
func (r *reading) verify(found pointers) (bool, error) {
	for i, entry := range r.entries {
		if entry.Kind == cache.Opaque {
			return false, r.bypass(stats.UncachedRow)
		}
		value, plain := r.table.identify(r.index.Columns, func(position int) driver.Value {
			cell := rowcodec.Row(entry.Data).Cell(position)
			return cell.Value(nil)
		})
		if entry.Kind != cache.Present || !plain || found[value] != r.ids[i] {
			return false, nil
		}
	}
	return len(r.entries) == len(found), nil
}
