package cache

import (
	"context"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
)

const (
	// maxAsked bounds the copies waiting for a lease, and so one request for them.
	maxAsked = 4096
	// askPause lets requests for leases collect. A renewal has far longer than that to spare.
	askPause = 2 * time.Millisecond
)

func (m *memory) ask(h *localCopy) {
	if h.asking.Load() || !h.asking.CompareAndSwap(false, true) {
		return
	}
	select {
	case m.asked <- h:
	default:
		h.asking.Store(false)
	}
}

// askForLeases serves new copies and renewals alike, in one request a table for all that are waiting.
func (m *memory) askForLeases(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-m.asked:
			byTable := map[*memoryTable][]*localCopy{first.table: {first}}
			for range len(m.asked) {
				h := <-m.asked
				byTable[h.table] = append(byTable[h.table], h)
			}
			for table, copies := range byTable {
				table.hold(ctx, copies)
			}
			_ = background.Sleep(ctx, askPause)
		}
	}
}

func (t *memoryTable) hold(ctx context.Context, copies []*localCopy) {
	entries := make([]Versioned, len(copies))
	for i, h := range copies {
		entries[i] = Versioned{ID: h.id, Version: h.entry.Version}
	}
	asked, grants := time.Since(t.memory.start), make([]time.Duration, len(copies))
	if t.keys.listening() {
		grants, _ = t.keys.hold(ctx, entries) // a failure grants nothing
	}
	for i, h := range copies {
		h.grant(asked, grants[i])
		if grants[i] == 0 && h.valid() {
			t.memory.remove(h)
		}
	}
}
