package cache

import (
	"errors"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/stats"
)

func TestBypassStaysRaisedWhileAWriteIsOpen(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		reader.hold("1")
		// 1. The writer cannot reach Redis. It insists for a lease, raises the bypass, and waits another.
		writer.sever(true)
		var w *Write
		expectDuration(t, 2*Lease-2*retryPause, 2*Lease+retryPause, func() { w = writer.announce(rowTags("1")...) })
		if !w.Bypassed() {
			t.Fatal("the write is not under the bypass")
		}
		// 2. Redis comes back, and the write stays open for much longer than one bypass lasts.
		writer.sever(false)
		for range 3 * bypassTime / Lease {
			reader.expectNoFill("old", "2")
			pass(Lease)
		}
		// 3. It commits and ends, and the bypass runs out.
		f.commit("new", "1")
		writer.finish(w)
		reader.expect("new", stats.Database, "1")
		pass(bypassTime + heartbeat)
		reader.expectFill("new", "1")
	})
}

func TestEntriesFromBeforeABypassAreNotUsedAfterIt(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The row is cached, and is written by an instance that never reaches Redis again.
		reader.expectFill("old", "1")
		writer.sever(true)
		writer.write("new", "1")
		writer.kill()
		// 2. The old entry is still in Redis, and is used neither during the bypass nor after it.
		reader.expectNoFill("new", "1")
		pass(bypassTime + heartbeat)
		reader.expectFill("new", "1")
	})
}

func TestBypassEndsOnceRedisIsBackAlthoughWritesGoOn(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The first write without Redis stalls.
		writer.sever(true)
		open := writer.announce(rowTags("1")...)
		overlap := func() {
			pass(heartbeat)
			next := writer.announce(rowTags("1")...)
			writer.finish(open)
			open = next
		}
		// 2. Writes follow each other so that one is always open, and none of them stalls.
		for range 2 * bypassTime / heartbeat {
			expectDuration(t, heartbeat, heartbeat, overlap)
		}
		reader.expectNoFill("old", "2")
		// 3. Redis comes back. The writes go on without a stall, and the fleet returns to the cache.
		writer.sever(false)
		for range (2*bypassTime + Lease) / heartbeat {
			expectDuration(t, heartbeat, heartbeat, overlap)
		}
		reader.expectFill("old", "2")
		reader.expectNoFill("old", "1")
	})
}

func TestWriteWhoseBypassHasLapsedAnnouncesBeforeItReturns(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A write is open under the bypass, which the database refuses to extend.
		writer.sever(true)
		w := writer.announce(rowTags("1")...)
		f.state.refuse(errors.New("the database is busy"))
		// 2. The bypass lapses, and the reader caches the old row.
		pass(bypassTime + heartbeat)
		reader.expectFill("old", "1")
		// 3. The write commits, and voids the row before its caller is told.
		f.commit("new", "1")
		writer.sever(false)
		writer.await(w)
		reader.expect("new", stats.Database, "1")
	})
}

func TestWriteThatCanNeitherAnnounceNorBypassFails(t *testing.T) {
	refusal := errors.New("the database is read-only")
	for name, want := range map[string]error{"strict": ErrUnavailable, "refused": refusal} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fleet) {
				writer, reader := f.start(func(s *settings) { s.Strict = name == "strict" }), f.start()
				reader.expectFill("old", "1")
				// 1. The writer cannot reach Redis, and may not or cannot raise the bypass.
				writer.sever(true)
				f.state.refuse(refusal)
				w := writer.db.NewWrite()
				w.Announce(rowTags("1"))
				// 2. The write fails, and the fleet stays on the cache.
				if _, err := w.Await(t.Context(), nil); !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
				w.End()
				reader.expect("old", stats.Redis, "1")
			})
		})
	}
}

func TestWritesWithoutRedisOrAStateTableAreMadeUpFor(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(withoutStateTable), f.start(withoutStateTable)
		// 1. A cached row is written without Redis, which the reader has no way to learn.
		reader.expectFill("old", "2")
		writer.sever(true)
		writer.write("first", "1")
		writer.write("new", "2")
		// 2. The writer finds Redis again, and voids everything.
		writer.sever(false)
		pass(heartbeat)
		reader.expectFill("new", "2")
	})
}
