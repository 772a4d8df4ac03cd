package readpath

import (
	"math/rand/v2"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Policy is cacheplugin.Policy, which documents the fields, with every default filled in.
type Policy struct {
	TTL                 time.Duration
	Jitter              float64
	AbsentTTL           time.Duration
	MaxAbsent           int
	FillWait            time.Duration
	MaxLoads            int
	StaleWhileRefresh   time.Duration
	KeepLastKnown       time.Duration
	CompressAbove       int
	MaxRowBytes         int
	Bloom               bool
	BloomFalsePositives float64
	WriteThrough        bool
	WriteBehind         bool
	DisableLocal        bool
	AuditRate           float64
}

const (
	// refreshShare is the last part of an entry's life, in which a hit has it refreshed.
	refreshShare = 0.25
	// leaseWaits is a fill lease in units of FillWait, so that a slow load is still stored.
	leaseWaits = 6
	// slides is the most times in one TTL that a sliding entry is renewed.
	slides = 10
	never  = 100 * 365 * 24 * time.Hour
)

func (p *Policy) leaseTime() time.Duration { return max(leaseWaits*p.FillWait, store.Lease) }

// Jittered shortens a TTL at random. It never lengthens one, since the TTL bounds staleness.
func (p *Policy) Jittered(ttl time.Duration) time.Duration {
	return ttl - time.Duration(rand.Float64()*max(p.Jitter, 0)*float64(ttl))
}

// filling says how to store a value that was asked for at began.
func (a *Area) filling(slot store.Versioned, value store.Value, grant store.Grant, began time.Time) store.Filling {
	p := &a.Policy
	if len(value.Data) > p.MaxRowBytes {
		value = store.Value{Kind: store.Opaque}
	}
	fresh, stale, settling := p.TTL, p.StaleWhileRefresh, grant.Settling
	if value.Kind == store.Absent && slot.ID != rowkey.NoRow {
		fresh, stale, settling = p.AbsentTTL, 0, grant.AbsenceSettling
	}
	jittered := p.Jittered(fresh)
	life, refresh := jittered+stale, time.Duration((1-refreshShare)*float64(jittered))
	if a.Sliding && value.Kind == store.Present {
		life, refresh = fresh+fresh/slides, fresh/slides
	}
	if settling > 0 && settling < life {
		life, refresh = settling, never // this expiry is the second delete
	}
	return store.Filling{Versioned: slot, Value: value, Life: life - time.Since(began), RefreshAt: began.Add(refresh)}
}

// awaitsSecondDelete reports whether an entry was stored soon after a write.
func awaitsSecondDelete(entry *store.Entry, now time.Time) bool {
	return entry.RefreshAt-now.UnixMilli() > never.Milliseconds()/2
}

func (p *Policy) putOptions() store.PutOptions {
	return store.PutOptions{MaxAbsences: p.MaxAbsent, AbsenceWindow: p.AbsentTTL, KeepLastKnown: p.KeepLastKnown, CompressAbove: p.CompressAbove}
}
