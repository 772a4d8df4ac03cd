package local

import (
	"context"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

const (
	// maxAsked bounds the copies waiting for a lease, and so one request for them.
	maxAsked = 4096
	// askPause lets requests for leases collect. A renewal has far longer than that to spare.
	askPause = 2 * time.Millisecond
)

func (t *Tier) ask(h *held) {
	if h.asking.Load() || !h.asking.CompareAndSwap(false, true) {
		return
	}
	select {
	case t.asked <- h:
	default:
		h.asking.Store(false)
	}
}

// askForLeases serves new copies and renewals alike, in one request a table for all that are waiting.
func (t *Tier) askForLeases(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-t.asked:
			byTable := map[*Table][]*held{first.table: {first}}
			for range len(t.asked) {
				h := <-t.asked
				byTable[h.table] = append(byTable[h.table], h)
			}
			for table, copies := range byTable {
				table.hold(ctx, copies)
			}
			_ = background.Sleep(ctx, askPause)
		}
	}
}

func (t *Table) hold(ctx context.Context, copies []*held) {
	entries := make([]store.Versioned, len(copies))
	for i, h := range copies {
		entries[i] = store.Versioned{ID: h.id, Version: h.entry.Version}
	}
	asked, grants := time.Since(t.tier.start), make([]time.Duration, len(copies))
	if t.keys.Listening() {
		grants, _ = t.keys.Hold(ctx, entries) // a failure grants nothing
	}
	for i, h := range copies {
		if h.grant(asked, grants[i]); grants[i] == 0 && h.valid() {
			t.tier.remove(h)
		}
	}
}
