package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// An instance may answer from a local copy for as long as Hold has granted, counted from before it
// asked. A writer learns of the holders from Invalidate, and does not commit until each has answered
// its revocation or its grant has run out. Messages only shorten that wait: if all were lost, no
// read would be stale. A holder stays listed until its grant ends, whatever it has been told.

var holdScript = newScript("holder", "hold")

// drift is added to the wait for a holder, for rounding and for clocks that run at different rates.
const drift = 5 * time.Millisecond

// Hold enters this instance as a holder of each entry that is still in its slot, and returns the
// time granted for each, which is zero for the others.
func (t *Table) Hold(ctx context.Context, entries []Versioned) ([]time.Duration, error) {
	numbers, err := t.perEntry(ctx, holdScript, entries, t.space.store.inbox.id, Lease.Milliseconds())
	grants := make([]time.Duration, len(numbers))
	for i, ms := range numbers {
		grants[i] = time.Duration(ms) * time.Millisecond
	}
	return grants, err
}

// Release tells writers not to wait for this instance, which must have dropped its copies for good.
func (n *Namespace) Release(ctx context.Context) error {
	commands := make([]redis.Cmder, len(n.buckets))
	for i, b := range n.buckets {
		commands[i] = redis.NewIntCmd(ctx, "zrem", b.base+"|holders", n.store.inbox.id)
	}
	return n.store.reads.do(ctx, request{commands: commands})
}

// lossWait is the milliseconds that writers wait after a bucket's mark is found missing. To an
// instance that has never seen the marks, the namespace is merely new.
func (n *Namespace) lossWait() int64 {
	if n.marked.Load() {
		return Lease.Milliseconds()
	}
	return 0
}

// Unreachable notes that Redis has been failing for a lease. If it comes back empty, the leases that it
// has forgotten will have ended, and writers who stalled at the outage need not stall again.
func (n *Namespace) Unreachable() { n.marked.Store(false) }

// Revocation names local copies to drop.
type Revocation struct {
	Namespace string      `json:"n"`
	Table     string      `json:"t"`
	Scope     Scope       `json:"s,omitempty"`
	IDs       []rowkey.ID `json:"i,omitempty"`
	// Spare is Invalidation.Spare, which is not sent to other instances.
	Spare string `json:"-"`
}

// Holders are the instances that may have local copies of what an invalidation covered.
type Holders map[string]*holder

type holder struct {
	until       time.Time
	revocations []*Revocation
}

func (h *Holders) add(id string, until time.Time, revocation *Revocation) {
	if *h == nil {
		*h = Holders{}
	}
	known := (*h)[id]
	if known == nil {
		known = &holder{}
		(*h)[id] = known
	}
	if until.After(known.until) {
		known.until = until
	}
	if n := len(known.revocations); n == 0 || known.revocations[n-1] != revocation {
		known.revocations = append(known.revocations, revocation)
	}
}

// Tell asks the holders to drop their copies, and does not wait for them.
func (s *Store) Tell(ctx context.Context, holders Holders) { s.inbox.tell(ctx, holders, 0) }

// Revoke returns once no holder can answer from its copies, or with the context's error.
func (s *Store) Revoke(ctx context.Context, holders Holders) error {
	if len(holders) == 0 {
		return nil
	}
	ticket, answers, done := s.inbox.expect(len(holders))
	defer done()
	s.inbox.tell(ctx, holders, ticket)
	delete(holders, s.inbox.id)
	for len(holders) > 0 {
		var last time.Time
		for _, h := range holders {
			if h.until.After(last) {
				last = h.until
			}
		}
		select {
		case id := <-answers:
			delete(holders, id)
		case <-time.After(time.Until(last) + drift):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
