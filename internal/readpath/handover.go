package readpath

import (
	"context"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// commitWait is how long readers wait for a commit, before they do as they would without a Handover.
const commitWait = 10 * time.Millisecond

// Handover replaces the local copy of a crowded row as this instance commits an update of it. Readers
// have the old row until the commit is sent, wait for that, and then have the new one. Otherwise they
// would all be sent to a row that is still locked. It implements invalidation.Handover.
type Handover struct {
	area *Area
	*binding
	id rowkey.ID
	// origin reads inside the writer's transaction.
	origin Origin
	old    string
	value  store.Value
}

// Handover returns nil unless the row is crowded. Only then does it ask for the origin.
func (a *Area) Handover(id rowkey.ID, origin func() Origin) *Handover {
	if b := a.bound.Load(); b != nil && b.local != nil {
		if old := b.local.Crowded(id, b.stamp); old != "" {
			return &Handover{area: a, binding: b, id: id, origin: origin(), old: old}
		}
	}
	return nil
}

// Old returns the version of the copy that is to be replaced.
func (h *Handover) Old() string { return h.old }

// Read loads the row as it will be committed.
func (h *Handover) Read(ctx context.Context) error {
	h.area.Counters.Loads.Add(1)
	values, err := h.origin.Load(ctx, []rowkey.ID{h.id}, true)
	if err == nil && len(values[0].Data) <= h.area.Policy.MaxRowBytes {
		h.value = values[0]
	}
	return err
}

// Commit ends the old copy and calls commit. If that succeeds, the row is held for at most life.
func (h *Handover) Commit(life time.Duration, commit func() error) error {
	waiting := h.area.flights.seize(h.id)
	land := sync.OnceFunc(func() { waiting.release(stats.None) })
	defer land()
	defer time.AfterFunc(commitWait, land).Stop()
	place := h.local.Succeed(h.id, h.old, life)
	defer place.Close(true)
	err := commit()
	if err == nil {
		place.Inherit(h.value)
	}
	return err
}
