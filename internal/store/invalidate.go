package store

import (
	"context"
	"slices"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

var (
	invalidateScript = newScript("filter", "invalidate").merging(6, 0)
	schemaScript     = newScript("schema")
)

// Scope is what an invalidation retires besides its rows. Each includes the one before.
type Scope int

// The scopes. lua/invalidate.lua knows their numbers.
const (
	RowsOnly Scope = iota
	// Absences is every "not found" of the table, and its Bloom filter.
	Absences
	// WholeTable is every entry of the table.
	WholeTable
	// Everything is every entry of the namespace. The table's name is then empty.
	Everything
)

// Change is what one invalidation does to one table.
type Change struct {
	Table string
	Scope Scope
	IDs   []rowkey.ID
}

// Fence pauses the fills of the tables that an invalidation names.
type Fence struct {
	owner string
	// Life is how long the fence stands unless it is lifted. Zero lifts it.
	Life time.Duration
}

// NewFence returns a fence that no other instance can lift.
func NewFence(life time.Duration) Fence { return Fence{owner: newID(), Life: life} }

// SharedFence returns a fence that all instances renew together and none lifts.
func SharedFence(life time.Duration) Fence { return Fence{owner: "shared..........", Life: life} }

// Invalidation is the argument of Invalidate.
type Invalidation struct {
	Changes []Change
	// SchemaChanged makes every instance reload its catalog.
	SchemaChanged bool
	// Schema is the version under which the changes were worked out.
	Schema SchemaVersion
	// Delay is the time until the second delete.
	Delay time.Duration
	// Fence, unless it is the zero value, is raised or lifted in the same step.
	Fence Fence
	// EveryBucket applies the fence to whole tables, not only to the buckets of the IDs.
	EveryBucket bool
	// Spare is the version of a local copy of this instance's, which the caller will end before it commits.
	Spare string
}

// Receipt is what remains to be done after an invalidation.
type Receipt struct {
	// SchemaChanged says that the changes were worked out from a catalog that may be out of date.
	SchemaChanged bool
	// Holders must be told before the write commits: see Store.Revoke.
	Holders Holders
}

// Invalidate empties slots and retires generations, in one round trip.
func (n *Namespace) Invalidate(ctx context.Context, in Invalidation) (Receipt, error) {
	type target struct {
		bucket     int
		revocation Revocation
	}
	var calls []call
	var targets []target
	rows := 0
	for _, change := range in.Changes {
		t := n.Table(change.Table)
		groups := t.groups(len(change.IDs), func(i int) rowkey.ID { return change.IDs[i] })
		if change.Scope != RowsOnly || in.SchemaChanged || in.EveryBucket {
			for b := range t.shards {
				if !slices.ContainsFunc(groups, func(g group) bool { return g.bucket == b }) {
					groups = append(groups, group{bucket: b})
				}
			}
		}
		for _, g := range groups {
			c := invalidateScript.call(t.shards[g.bucket].key, int(change.Scope), in.SchemaChanged,
				in.Delay.Milliseconds(), in.Fence.owner, in.Fence.Life.Milliseconds(), n.lossWait())
			revocation := Revocation{Namespace: n.identity, Table: change.Table, Scope: change.Scope, Spare: in.Spare}
			for _, row := range g.rows {
				c = append(c, string(change.IDs[row]))
				revocation.IDs = append(revocation.IDs, change.IDs[row])
			}
			calls, targets = append(calls, c), append(targets, target{g.bucket, revocation})
		}
		rows += len(change.IDs)
	}
	if calls == nil {
		return Receipt{}, nil
	}
	replies, err := invalidateScript.run(ctx, &n.store.writes, calls, allowance(2*rows+5*len(calls), 0))
	if err != nil {
		return Receipt{}, err
	}
	var receipt Receipt
	now := time.Now()
	for i, r := range replies {
		version := r.text()
		receipt.SchemaChanged = receipt.SchemaChanged || version != in.Schema.in(targets[i].bucket)
		for revocation := &targets[i].revocation; len(r) > 0; {
			holder, left, id := r.text(), r.duration(), rowkey.ID(r.text())
			if id == "" || slices.Contains(revocation.IDs, id) { // or it is a merged call's
				receipt.Holders.add(holder, now.Add(left), revocation)
			}
		}
	}
	return receipt, nil
}

// SchemaVersion changes with every DDL statement that an instance or the daemon sees. It has a token
// for each bucket, so that a script can check it without leaving its hash slot.
type SchemaVersion []string

func (v SchemaVersion) in(bucket int) string {
	if bucket >= len(v) {
		return "unknown"
	}
	return v[bucket]
}

// SchemaVersion returns the current version. Read it before the catalog that it is to vouch for.
func (n *Namespace) SchemaVersion(ctx context.Context) (SchemaVersion, error) {
	replies, err := schemaScript.run(ctx, &n.store.reads, n.inEveryBucket(schemaScript, n.lossWait()), allowance(5*len(n.buckets), 0))
	if err == nil {
		n.marked.Store(true)
	}
	version := make(SchemaVersion, len(replies))
	for i := range replies {
		version[i] = replies[i].text()
	}
	return version, err
}

func (n *Namespace) inEveryBucket(s *script, args ...any) []call {
	calls := make([]call, len(n.buckets))
	for i, b := range n.buckets {
		calls[i] = s.call(b.base, args...)
	}
	return calls
}
