package cache

import (
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/stats"
)

func TestDeadWritersMarkOutlastsItsStatement(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The writer dies when its mark is about as old as a mark gets.
		writer.announce(rowTags("1")...)
		pass(renewAfter - moment)
		writer.kill()
		// 2. Its statement lands as late as it can.
		pass(writer.db.LandingTime)
		reader.expectNoFill("old", "1")
		f.commit("new", "1")
		reader.expectNoFill("new", "1")
		// 3. The mark lapses.
		pass(renewAfter)
		reader.expectFill("new", "1")
	})
}

func TestLiveWritersMarkIsRenewed(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A write stays open for longer than a mark lives, and the row is never filled.
		w := writer.announce(rowTags("1")...)
		for range writer.db.markLife()/Lease + 2 {
			pass(Lease)
			reader.expectNoFill("old", "1")
		}
		// 2. It commits. The heartbeat has spared it any round trip before it returns.
		f.commit("new", "1")
		writer.sever(true)
		expectDuration(t, 0, 0, func() { writer.await(w) })
		writer.sever(false)
		writer.finish(w)
		reader.expectFill("new", "1")
	})
}

func TestAbandonedMarkLapses(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A write that shares its mark is abandoned, and the other write ends.
		abandoned, other := writer.announce(rowTags("1")...), writer.announce(rowTags("1")...)
		abandoned.Abandon()
		writer.finish(other)
		// 2. A later write of the row does not clear the mark either.
		writer.write("new", "1")
		pass(writer.db.LandingTime)
		reader.expectNoFill("new", "1")
		// 3. Nothing renews it.
		pass(writer.db.markLife())
		reader.expectFill("new", "1")
	})
}

func TestMarkSharedWithAnAbandonedWriteIsRenewed(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. Two writes share a mark, and one is abandoned.
		abandoned := writer.announce(rowTags("1")...)
		writer.announce(rowTags("1")...)
		abandoned.Abandon()
		// 2. The other's statement runs for longer than a mark lives, and the row is read meanwhile.
		pass(writer.db.markLife() + Lease)
		reader.expect("old", stats.Database, "1")
		// 3. The statement commits, and the writer dies before it can look at its marks.
		f.commit("new", "1")
		writer.kill()
		reader.expect("new", stats.Database, "1")
	})
}

func TestLostMarksPauseFillsForOneLease(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		reader := f.start()
		// 1. Row 2 is cached, and the marks are evicted.
		reader.expectFill("old", "2")
		reader.evict("marks")
		// 2. For a lease from when that is noticed there are hits, but no fills.
		reader.expectNoFill("old", "1")
		pass(Lease - 10*moment)
		reader.expectNoFill("old", "1")
		reader.expect("old", stats.Redis, "2")
		// 3. Then fills go on.
		pass(10 * moment)
		reader.expectFill("old", "1")
	})
}

func TestWriterAnnouncesLostMarksAgain(t *testing.T) {
	for name, lose := range map[string]func(*instance){
		"eviction": func(in *instance) { in.evict("marks") },
		"flush":    func(in *instance) { in.relay.do("flushall") },
		"failover": func(in *instance) { // The promoted server has the registry, but not the latest mark.
			in.relay.do("hdel", in.db.State().Space.Key("marks"), rowTags("1")[0].name())
			in.relay.failOver()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fleet) {
				writer, reader := f.start(), f.start()
				// 1. Redis loses the mark of an open write.
				w := writer.announce(rowTags("1")...)
				lose(writer)
				// 2. The heartbeat puts it back, so that it alone keeps the row from being filled.
				pass(2 * Lease)
				reader.expectFill("old", "2")
				reader.expectNoFill("old", "1")
				// 3. The write ends as usual.
				f.commit("new", "1")
				writer.finish(w)
				reader.expectFill("new", "1")
			})
		})
	}
}

func TestWriteThatEndsWithinALeaseOfTheLossNeedsNoCheck(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The writer announces and is cut off, and its mark is evicted.
		w := writer.announce(rowTags("1")...)
		writer.sever(true)
		reader.evict("marks")
		// 2. The reader cannot fill the row for as long as the writer relies on its mark.
		reader.expectNoFill("old", "1")
		pass(Lease - 10*moment)
		reader.expectNoFill("old", "1")
		// 3. The writer commits and returns without Redis, and the reader has the new row.
		f.commit("new", "1")
		expectDuration(t, 0, 0, func() { writer.await(w) })
		reader.expect("new", stats.Database, "1")
	})
}

func TestCheckAfterTheCommitAnnouncesAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. The writer announces and is cut off, and its mark is evicted.
		w := writer.announce(rowTags("1")...)
		writer.sever(true)
		reader.evict("marks")
		// 2. The pause ends, and the reader takes the old row into Redis and into memory.
		reader.expectNoFill("old", "1")
		pass(Lease)
		reader.hold("1")
		// 3. The write commits, and checks its marks before its caller is told.
		f.commit("new", "1")
		writer.sever(false)
		writer.await(w)
		// 4. The old row is gone from both, although there has been no clear.
		reader.expect("new", stats.Database, "1")
	})
}

func TestNewInstanceDoesNotHideALoss(t *testing.T) {
	for name, option := range map[string]func(*settings){"state table": func(*settings) {}, "no state table": withoutStateTable} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fleet) {
				writer := f.start(option)
				// 1. The mark of an open write is evicted.
				w := writer.announce(rowTags("1")...)
				writer.evict("marks")
				// 2. Before the next heartbeat, another instance starts and reads the row.
				reader := f.start(option)
				reader.expect("old", stats.Database, "1")
				// 3. The write commits and returns, and its clear has yet to arrive.
				f.commit("new", "1")
				writer.await(w)
				reader.expect("new", stats.Database, "1")
			})
		})
	}
}

func TestFailoverEndsMarksWhoseClearsAreLost(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. Row 1 has an open write, and row 2 a finished one.
		writer.announce(rowTags("1")...)
		writer.write("new", "2")
		// 2. A server is promoted that has both marks, and has missed the clear.
		f.redis.do(writer.commands("announce")[1]...)
		f.redis.failOver()
		// 3. Only the live writer's mark stays.
		pass(2 * Lease)
		reader.expectFill("new", "2")
		reader.expectNoFill("old", "1")
	})
}

func TestLateStartLeavesALiveWritersMark(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The script that started this Redis is repeated while a write is open, and no new epoch follows.
		writer.announce(rowTags("1")...)
		f.redis.do(writer.commands("start")[0]...)
		// 2. The row stays marked.
		for range 3 * Lease / heartbeat {
			pass(heartbeat)
			reader.expectNoFill("old", "1")
		}
	})
}
