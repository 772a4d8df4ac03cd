package cache

import (
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/stats"
)

func TestHolderThatAnswersCostsNoWait(t *testing.T) {
	eachScope(t, func(t *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(withMemory), f.start(withMemory)
		// 1. Both instances hold the row.
		reader.hold("1")
		writer.hold("1")
		// 2. The writer announces and commits at once.
		expectDuration(t, 0, 0, func() { writer.announce(tag) })
		f.commit("new", "1")
		// 3. Neither copy is used.
		reader.expect("new", stats.Database, "1")
		writer.expect("new", stats.Database, "1")
	})
}

func TestWriterWaitsForALateRevocation(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		reader.hold("1")
		// 1. The revocation takes a while to leave.
		writer.trap("publish", func(run func() string) string {
			time.Sleep(10 * moment)
			return run()
		})
		// 2. The writer waits for the answer, and no longer.
		expectDuration(t, 10*moment, 10*moment, func() { writer.write("new", "1") })
		reader.expect("new", stats.Database, "1")
	})
}

func TestHolderThatDoesNotAnswerIsWaitedOut(t *testing.T) {
	eachScope(t, func(t *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. The reader holds the row, and stops receiving messages.
		reader.hold("1")
		reader.deafen()
		// 2. The writer announces, and the reader goes on using its copy while the writer waits.
		w := writer.db.NewWrite()
		w.Announce([]Tag{tag})
		pass(moment)
		reader.expect("old", stats.Local, "1")
		expectDuration(t, 0, Lease+drift, func() { writer.await(w) })
		// 3. The copy has run out by the time that the writer may commit.
		f.commit("new", "1")
		reader.expect("new", stats.Database, "1")
	})
}

func TestSecondWriterWaitsForTheHolderToo(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		first, second, reader := f.start(), f.start(), f.start(withMemory)
		// 1. The reader holds the row, and misses the first writer's revocation.
		reader.hold("1")
		reader.deafen()
		first.db.NewWrite().Announce(rowTags("1"))
		pass(moment)
		// 2. A second writer finds the slot empty, and must still wait.
		second.write("new", "1")
		reader.expect("new", stats.Database, "1")
	})
}

func TestWriterDoesNotWaitForOtherHolders(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, deaf, closed := f.start(), f.start(withMemory), f.start(withMemory)
		// 1. An instance that cannot answer holds row 2, and one that held row 1 has closed.
		deaf.hold("2")
		deaf.deafen()
		closed.hold("1")
		closed.close()
		// 2. A write of row 1 waits for neither.
		expectDuration(t, 0, 0, func() { writer.write("new", "1") })
		deaf.expect("old", stats.Local, "2")
	})
}

func TestLostHoldersAreWaitedOut(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. The reader holds the row, and the list of holders is evicted.
		reader.hold("1")
		reader.evict("copies")
		// 2. The writer cannot know whom to tell, so it waits one lease.
		expectDuration(t, Lease, Lease+2*drift, func() { writer.write("new", "1") })
		reader.expect("new", stats.Database, "1")
		// 3. The next write does not wait.
		expectDuration(t, 0, 0, func() { writer.write("newer", "1") })
	})
}

func TestWriteThatOvertakesAHoldEndsTheCopy(t *testing.T) {
	for name, delay := range map[string]func(*link, string) *gate{"request": (*link).delay, "grant": (*link).delayReply} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fleet) {
				writer, reader := f.start(), f.start(withMemory)
				// 1. The row gets hot, and the request to hold it, or the grant, is delayed.
				reader.expectFill("old", "1")
				holding := delay(reader.link, "hold")
				for range hotReads {
					reader.fetch("1")
				}
				holding.await()
				// 2. The row is written.
				writer.write("new", "1")
				// 3. The reader gets its reply, and does not use the copy.
				holding.open()
				reader.expect("new", stats.Database, "1")
			})
		})
	}
}

func TestWriteDuringAReservedFillEndsTheReservation(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. The row is so busy that its next version goes straight into memory.
		reader.hold("1")
		for range 4 * hotReads {
			reader.fetch("1")
		}
		writer.write("first", "1")
		reader.expect("first", stats.Database, "1")
		reader.expect("first", stats.Local, "1")
		// 2. After another write, the reader reserves the row and loads it.
		writer.write("second", "1")
		finishRead := reader.fetchUntil(reader.delayLoaded(), "1")
		// 3. A third write ends before that load does, and what was loaded is not kept.
		writer.write("third", "1")
		finishRead("second")
		reader.expect("third", stats.Database, "1")
	})
}
