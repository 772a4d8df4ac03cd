package cache

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/transport"
)

func TestAnnouncementVoidsTheEntry(t *testing.T) {
	eachScope(t, func(_ *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start()
		// 1. The row is cached.
		reader.expectFill("old", "1")
		// 2. The writer announces and commits, and does not get as far as its clear.
		writer.announce(tag)
		f.commit("new", "1")
		// 3. The reader has the new row.
		reader.expect("new", stats.Database, "1")
	})
}

func TestFillThatBeganBeforeTheAnnouncementIsNotStored(t *testing.T) {
	eachScope(t, func(_ *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start()
		// 1. The reader takes the lease and loads the old row.
		finishRead := reader.fetchUntil(reader.delayLoaded(), "1")
		// 2. The writer announces and commits.
		w := writer.announce(tag)
		f.commit("new", "1")
		// 3. The reader tries to store what it loaded.
		finishRead("old")
		reader.expectSent("put", 1)
		// 4. Nobody finds the old row, before the clear or after it.
		reader.expect("new", stats.Database, "1")
		writer.finish(w)
		reader.expectFill("new", "1")
	})
}

func TestNoFillDuringTheMark(t *testing.T) {
	eachScope(t, func(_ *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start()
		// 1. The writer announces.
		w := writer.announce(tag)
		// 2. The reader gets the committed row without waiting, and does not store it.
		reader.expectNoFill("old", "1")
		// 3. The writer commits, and the reader sees that before the clear.
		f.commit("new", "1")
		reader.expectNoFill("new", "1")
		// 4. After the clear the row is cached again.
		writer.finish(w)
		reader.expectFill("new", "1")
	})
}

func TestMarkLeavesOtherRowsCached(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. Row 2 is cached, and row 1 is announced.
		reader.expectFill("old", "2")
		writer.announce(rowTags("1")...)
		// 2. Row 2 is still a hit, and row 3 can be filled.
		reader.expect("old", stats.Redis, "2")
		reader.expectFill("old", "3")
	})
}

func TestClearLeavesAnotherPoolsMark(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		a, b := f.start(), f.start()
		// 1. Two pools announce one row.
		w := b.announce(rowTags("1")...)
		// 2. One of them commits and clears, and the row stays marked.
		a.write("first", "1")
		a.expectNoFill("first", "1")
		// 3. The other does too.
		f.commit("second", "1")
		b.finish(w)
		a.expectFill("second", "1")
	})
}

func TestLateClearLeavesALaterMark(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A write ends, and its clear is delayed.
		clearing := writer.delay("clear")
		writer.write("first", "1")
		clearing.await()
		// 2. The same pool announces the row again.
		w := writer.announce(rowTags("1")...)
		// 3. The clear arrives, and later a copy of it. The row stays marked.
		clearing.open()
		reader.expectNoFill("first", "1")
		f.redis.do(writer.commands("clear")[0]...)
		reader.expectNoFill("first", "1")
		// 4. The second write ends.
		f.commit("second", "1")
		writer.finish(w)
		reader.expectFill("second", "1")
	})
}

func TestConcurrentWritesShareAMark(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. One write announces rows 1 and 2, and another joins the mark on row 1 without a round trip.
		first, second := writer.announce(rowTags("1", "2")...), writer.announce(rowTags("1")...)
		writer.expectSent("announce", 1)
		// 2. The first ends, which frees only row 2.
		f.commit("first", "1", "2")
		writer.finish(first)
		reader.expectFill("first", "2")
		reader.expectNoFill("first", "1")
		// 3. The shared mark is renewed, and the freed one does not come back with it.
		pass(renewAfter + 2*heartbeat)
		writer.expectSent("announce", 2)
		reader.expect("first", stats.Redis, "2")
		// 4. The last write clears it.
		f.commit("second", "1")
		writer.finish(second)
		reader.expectFill("second", "1")
	})
}

func TestSharedMarkIsAwaitedUntilItIsInRedis(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer := f.start()
		// 1. One write's announcement is delayed.
		announcing := writer.delay("announce")
		first, second := writer.db.NewWrite(), writer.db.NewWrite()
		first.Announce(rowTags("1"))
		announcing.await()
		// 2. Another joins it, and may not commit yet.
		second.Announce(rowTags("1"))
		ctx, cancel := context.WithTimeout(t.Context(), heartbeat)
		defer cancel()
		if _, err := second.Await(ctx, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Await returned %v before the mark was in Redis", err)
		}
		// 3. The first rolls back, and then the announcement arrives and serves the second.
		first.End()
		announcing.open()
		writer.await(second)
		writer.expectNoFill("old", "1")
		writer.expectSent("announce", 1)
	})
}

func TestClearDoesNotOvertakeItsAnnouncement(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A write rolls back while its announcement is on the way.
		announcing := writer.delay("announce")
		w := writer.db.NewWrite()
		w.Announce(rowTags("1"))
		announcing.await()
		w.End()
		pass(moment)
		// 2. The announcement arrives, and no mark is left behind.
		announcing.open()
		reader.expectFill("old", "1")
	})
}

func TestLostScriptsAreSentAgain(t *testing.T) {
	for name, loss := range map[string]trap{"command": loseCommand, "reply": loseReply} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fleet) {
				writer, reader := f.start(), f.start()
				reader.expectFill("old", "1")
				// 1. The first announcement is lost, and the second spares the fleet a bypass.
				writer.trap("announce", loss)
				w := writer.announce(rowTags("1")...)
				if w.Bypassed() {
					t.Fatal("one failure raised the bypass")
				}
				reader.expectNoFill("old", "1")
				// 2. The first clear is lost too, and one more removes the mark.
				writer.trap("clear", loss)
				f.commit("new", "1")
				writer.finish(w)
				pass(heartbeat)
				reader.expectFill("new", "1")
			})
		})
	}
}

func TestLateAnnouncementOnlyLapses(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. An announcement times out, and the write is made under a second one.
		announcing := writer.delay("announce")
		expectDuration(t, transport.Patience, Lease, func() { writer.write("new", "1") })
		reader.expectFill("new", "1")
		// 2. The first arrives after the clear, and the row goes uncached for the life of a mark.
		announcing.open()
		reader.expectNoFill("new", "1")
		pass(writer.db.markLife())
		reader.expectFill("new", "1")
	})
}

func TestLatePutDoesNotTakeALaterLease(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, slow, reader := f.start(), f.start(), f.start()
		// 1. The put of the old row is delayed.
		putting := slow.delay("put")
		slow.expect("old", stats.Database, "1")
		putting.await()
		// 2. The row is written, and the acquire behind that put is repeated, which leases the slot again.
		writer.write("new", "1")
		f.redis.do(slow.commands("acquire")[0]...)
		// 3. The put arrives. The reader waits for the lease in vain, and loads the row itself.
		putting.open()
		reader.expect("new", stats.Database, "1")
		// 4. The stray lease runs out, and a copy of the put does not replace the new entry.
		pass(slow.table.Policy.leaseTime())
		reader.expectFill("new", "1")
		f.redis.do(slow.commands("put")[0]...)
		reader.expect("new", stats.Redis, "1")
	})
}

func TestRefreshThatBeganBeforeTheAnnouncementIsNotStored(t *testing.T) {
	eachScope(t, func(_ *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start()
		reader.table.Policy.TTL, reader.table.Policy.Jitter = Lease, 0
		// 1. A hit near the end of the entry's life starts a refresh, which loads the old row.
		reader.expectFill("old", "1")
		pass(Lease * 4 / 5)
		loaded := reader.delayLoaded()
		reader.expect("old", stats.Redis, "1")
		loaded.await()
		// 2. The writer announces and commits.
		writer.announce(tag)
		f.commit("new", "1")
		// 3. The refresh ends, and the old row stays gone.
		loaded.open()
		reader.expect("new", stats.Database, "1")
	})
}

func TestSecondDelete(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(func(s *settings) { s.DeleteDelay = DefaultDeleteDelay }), f.start()
		// 1. The row is filled just after a write.
		writer.write("new", "1")
		reader.expectFill("new", "1")
		// 2. That entry goes when the delay is over, and the next one stays.
		pass(DefaultDeleteDelay)
		reader.expectFill("new", "1")
		pass(2 * DefaultDeleteDelay)
		reader.expect("new", stats.Redis, "1")
	})
}

func TestReadAfterOwnWriteWaitsForTheClear(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer := f.start()
		// 1. A write's clear takes a moment.
		writer.trap("clear", func(run func() string) string {
			time.Sleep(clearWait / 2)
			return run()
		})
		writer.write("new", "1")
		// 2. The read that follows it fills the row all the same.
		writer.expectFill("new", "1")
	})
}

func TestAbsencesUnderTheirMark(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. Row 1 and the absence of row 7 are cached.
		reader.expectFill("old", "1")
		reader.expectFill("none", "7")
		// 2. An insert with an unknown key is announced. Rows are still hit and filled, and absences are not.
		w := writer.announce(absencesTag)
		reader.expect("old", stats.Redis, "1")
		reader.expectFill("old", "2")
		reader.expectNoFill("none", "7")
		// 3. The insert commits, and is seen before its clear.
		f.commit("new", "7")
		reader.expectFill("new", "7")
		// 4. After the clear, absences are cached again and the rows are still there.
		writer.finish(w)
		reader.expectFill("none", "8")
		reader.expect("old old new", stats.Redis, "1", "2", "7")
	})
}

func TestAbsenceLoadedBeforeTheAnnouncementIsNotUsed(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The reader takes a lease and finds no row.
		finishRead := reader.fetchUntil(reader.delayLoaded(), "7")
		// 2. An insert with an unknown key is announced and commits.
		writer.announce(absencesTag)
		f.commit("new", "7")
		// 3. The reader stores its absence, which nobody believes.
		finishRead("none")
		reader.expectFill("new", "7")
	})
}

func TestAbsenceLoadedDuringTheMarkIsNotStoredAfterIt(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. An insert with an unknown key is announced, and then the reader takes a lease and finds no row.
		w := writer.announce(absencesTag)
		finishRead := reader.fetchUntil(reader.delayLoaded(), "7")
		// 2. The insert commits and clears.
		f.commit("new", "7")
		writer.finish(w)
		// 3. The reader ends its fill.
		finishRead("none")
		reader.expectFill("new", "7")
	})
}
