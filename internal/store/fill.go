package store

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

var (
	acquireScript = newScript("filter", "holder", "acquire").merging(8, 4)
	claimScript   = newScript("claim")
	putScript     = newScript("put")
)

// ErrSchemaChanged says that there has been DDL since the caller's SchemaVersion was read.
var ErrSchemaChanged = errors.New("the schema has changed")

var errFull = errors.New("redis is out of memory")

// fullPause is how long misses go straight to the database once Redis has said that it is full.
const fullPause = Lease / 2

// AcquireOptions says on whose behalf leases are taken.
type AcquireOptions struct {
	Stamp  Stamp
	Epoch  uint64
	Schema SchemaVersion
	// LeaseTime is how long the caller has to Put.
	LeaseTime time.Duration
	// Replace takes the lease whatever the slot holds.
	Replace bool
	// FilterAge is the age up to which the table's Bloom filter counts. Zero ignores the filter.
	FilterAge time.Duration
	// Hold does what Table.Hold does for each row that is found, and for each lease that is granted.
	// The row loaded under such a lease can be held without waiting for its Put.
	Hold bool
	// Bulk is set when no reader is waiting.
	Bulk bool
}

// Verdict is Acquire's answer for one slot.
type Verdict byte

// The verdicts.
const (
	// Found means that the slot has an entry.
	Found Verdict = 0
	// Granted means that the caller has the lease, and must Put.
	Granted Verdict = 'G'
	// Busy means that another caller has the lease.
	Busy Verdict = 'B'
	// Filtered means that the Bloom filter knows there is no such row.
	Filtered Verdict = 'F'
	// Paused means that a fence stops fills.
	Paused Verdict = 'P'
)

// Grant is the outcome of asking for one lease.
type Grant struct {
	Verdict Verdict
	// Entry is the entry found, or the lease.
	Entry Entry
	// Age is how long a Busy slot has been leased.
	Age time.Duration
	// Settling is how long a recent invalidation limits the life of a row stored under a Granted
	// lease, and AbsenceSettling the same for an absence. Zero is no limit.
	Settling, AbsenceSettling time.Duration
	// Held is the time granted for AcquireOptions.Hold.
	Held time.Duration
}

// Full reports whether Redis has lately said that it is out of memory, so that Acquire will fail.
func (t *Table) Full() bool { return time.Now().UnixNano() < t.space.store.fullUntil.Load() }

// Acquire tries to take the fill lease of each slot.
func (t *Table) Acquire(ctx context.Context, options AcquireOptions, ids []rowkey.ID) ([]Grant, error) {
	s := t.space.store
	if t.Full() {
		return nil, errFull
	}
	holder := ""
	if options.Hold {
		holder = s.inbox.id
	}
	groups := t.groups(len(ids), func(i int) rowkey.ID { return ids[i] })
	calls := make([]call, len(groups))
	for i, g := range groups {
		calls[i] = acquireScript.call(t.shards[g.bucket].key, string(options.Stamp[:]), options.Schema.in(g.bucket),
			options.LeaseTime.Milliseconds(), options.Replace, string(epochBytes(options.Epoch)), options.FilterAge.Milliseconds(),
			holder, Lease.Milliseconds())
		for _, row := range g.rows {
			calls[i] = append(calls[i], string(ids[row]))
		}
	}
	replies, err := acquireScript.run(ctx, s.fills(options.Bulk), calls, allowance(len(ids), t.entrySize.Load()))
	if err != nil {
		// Redis 6 wraps the error of a command in a script, so its prefix cannot be relied on.
		if strings.Contains(err.Error(), "OOM command not allowed") {
			s.fullUntil.Store(time.Now().Add(fullPause).UnixNano())
		}
		return nil, err
	}
	grants := make([]Grant, len(ids))
	for i, g := range groups {
		r := &replies[i]
		if len(*r) == 0 {
			return nil, ErrSchemaChanged
		}
		for _, row := range g.rows {
			text, number, absenceSettling, held := r.text(), r.duration(), r.duration(), r.duration()
			switch {
			case len(text) == 1:
				grants[row] = Grant{Verdict: Verdict(text[0])}
			case len(text) < atChecksum:
				return nil, errShortReply
			case len(text) == 1+atChecksum && Kind(text[1]) == Leased: // no entry is this short
				grants[row] = Grant{Verdict: Verdict(text[0]), Entry: decode(ids[row], text[1:]),
					Age: number, Settling: number, AbsenceSettling: max(number, absenceSettling), Held: held}
			default:
				grants[row] = Grant{Entry: decode(ids[row], text), Held: held}
			}
		}
	}
	return grants, nil
}

func epochBytes(epoch uint64) []byte { return binary.BigEndian.AppendUint64(nil, epoch) }

// Versioned names one entry or lease of a slot.
type Versioned struct {
	ID      rowkey.ID
	Version string
}

// Claim reports which of the entries the caller is to refresh. Nobody else can claim those until
// the caller has Put them or the time is up.
func (t *Table) Claim(ctx context.Context, entries []Versioned, claimTime time.Duration) ([]bool, error) {
	numbers, err := t.perEntry(ctx, claimScript, entries, claimTime.Milliseconds())
	return positive(numbers), err
}

// perEntry runs a script that takes IDs and versions after args, and returns a number for each.
func (t *Table) perEntry(ctx context.Context, s *script, entries []Versioned, args ...any) ([]int64, error) {
	groups := t.groups(len(entries), func(i int) rowkey.ID { return entries[i].ID })
	calls := make([]call, len(groups))
	for i, g := range groups {
		calls[i] = s.call(t.shards[g.bucket].key, args...)
		for _, row := range g.rows {
			calls[i] = append(calls[i], string(entries[row].ID), entries[row].Version)
		}
	}
	replies, err := s.run(ctx, &t.space.store.reads, calls, allowance(len(entries), 0))
	return numbersByRow(len(entries), groups, replies), err
}

// numbersByRow puts the replies of groups back in the caller's order. Without replies all are zero.
func numbersByRow(n int, groups []group, replies []reply) []int64 {
	numbers := make([]int64, n)
	for i := range replies {
		for _, row := range groups[i].rows {
			numbers[row] = replies[i].number()
		}
	}
	return numbers
}

func positive(numbers []int64) []bool {
	flags := make([]bool, len(numbers))
	for i, n := range numbers {
		flags[i] = n > 0
	}
	return flags
}

// Filling is a value to store in place of a lease or of a claimed entry.
type Filling struct {
	Versioned
	// Value is Empty to give up the lease or remove the entry.
	Value Value
	// Life is how long Redis keeps the entry.
	Life      time.Duration
	RefreshAt time.Time

	encoded []byte
}

// Entry returns what Read will find once the filling has been Put with the same options.
func (f *Filling) Entry(options PutOptions) Entry {
	f.encode(options)
	return Entry{Value: f.Value, Version: string(f.encoded[:atRefresh]), RefreshAt: f.RefreshAt.UnixMilli()}
}

func (f *Filling) encode(options PutOptions) {
	if f.encoded == nil {
		f.encoded = encode(f.ID, f.Version, f.Value, f.RefreshAt, options.CompressAbove)
	}
}

// PutOptions are a table's limits.
type PutOptions struct {
	// At most MaxAbsences absences are stored in each AbsenceWindow.
	MaxAbsences   int
	AbsenceWindow time.Duration
	// KeepLastKnown is how long after its expiry ReadLastKnown finds an entry.
	KeepLastKnown time.Duration
	// CompressAbove is a size in bytes.
	CompressAbove int
	// Bulk is set when no reader is waiting.
	Bulk bool
}

// Put stores each value whose slot still has the expected version, and reports which those were.
func (t *Table) Put(ctx context.Context, options PutOptions, fillings []Filling) ([]bool, error) {
	groups := t.groups(len(fillings), func(i int) rowkey.ID { return fillings[i].ID })
	calls := make([]call, len(groups))
	largest := 0
	for i, g := range groups {
		calls[i] = putScript.call(t.shards[g.bucket].key, (options.MaxAbsences+len(t.shards)-1)/len(t.shards),
			max(1, options.AbsenceWindow.Milliseconds()), options.KeepLastKnown.Milliseconds())
		for _, row := range g.rows {
			f := &fillings[row]
			value := []byte{}
			if f.Value.Kind != Empty && f.Life >= time.Millisecond {
				f.encode(options)
				value = f.encoded
			}
			largest = max(largest, len(value))
			calls[i] = append(calls[i], string(f.ID), f.Version, value, f.Life.Milliseconds())
		}
	}
	t.noteSize(largest)
	replies, err := putScript.run(ctx, t.space.store.fills(options.Bulk), calls, allowance(len(fillings), 2*int64(largest)))
	return positive(numbersByRow(len(fillings), groups, replies)), err
}
