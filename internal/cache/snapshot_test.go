package cache

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowid"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

func TestUndisturbedAnswerIsNotLoadedAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. Rows 1 and 2 are in memory, 3 is in Redis, 4 is in neither, and 5 is being written.
		f.commit("old", "4", "5")
		reader.hold("1", "2")
		writer.expectFill("old", "3")
		writer.announce(rowTags("5")...)
		reader.expectLoads(2)
		// 2. Memory and Redis answer without the database.
		reader.expect("old old", stats.Local, "1", "2")
		reader.expect("old old", stats.Redis, "1", "3")
		reader.expectLoads(2)
		// 3. An answer from everywhere loads one row under a lease and one without, and nothing more.
		reader.expect("old old old old", stats.Database, "1", "3", "4", "5")
		reader.expectLoads(4)
	})
}

func TestOneReadOfOneBucketNeedsNoCheck(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		writer.expect("old old", stats.Database, "1", "2")
		// 1. The reader finds both rows with one command, whose reply is delayed.
		finishRead := reader.fetchUntil(reader.delayReply("mget"), "1", "2")
		// 2. Both are written, and the answer is of the instant before.
		writer.write("new", "1", "2")
		finishRead("old old")
		reader.expectSent("mget", 1)
	})
}

// Nothing can delay a look in memory, so these tests take the steps of Fetch themselves.
func TestAnswerFromMemoryAndMemory(t *testing.T) {
	for name, deaf := range map[string]bool{"revoked": false, "run out": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fleet) {
				writer, reader := f.start(), f.start(withMemory)
				// 1. The reader finds row 1 in memory.
				reader.hold("1")
				read := fetch{
					TableCache: reader.table, binding: reader.table.trusted(time.Now()), ctx: t.Context(), origin: reader,
					ids: []rowid.ID{"1", "2"}, entries: make([]Entry, 2), parts: make([]part, 2),
				}
				read.fromMemory(time.Now())
				// 2. Both rows are written, and the new row 2 gets into memory.
				if deaf {
					writer.trap("publish", loseCommand)
				}
				writer.write("new", "1", "2")
				reader.hold("2")
				// 3. The reader finds it there.
				if !read.fromMemory(time.Now()) {
					t.Fatal("row 2 is not in memory")
				}
				err := read.ensureOneState()
				if got := resultOf(read.entries, read.answer); got.values != "new new" || err != nil {
					t.Fatalf("got %q, %v", got.values, err)
				}
			})
		})
	}
}

func TestAnswerFromMemoryAndRedis(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withMemory)
		// 1. The reader finds row 1 in memory, and its read of row 2 is delayed.
		reader.hold("1")
		finishRead := reader.fetchUntil(reader.delay("mget"), "1", "2")
		// 2. Both rows are written, and the new row 2 is cached.
		writer.write("new", "1", "2")
		writer.expectFill("new", "2")
		// 3. The reader finds it in Redis.
		finishRead("new new")
	})
}

func TestAnswerFromRedisAndTheDatabase(t *testing.T) {
	eachScope(t, func(_ *testing.T, f *fleet, tag Tag) {
		writer, reader := f.start(), f.start()
		// 1. The reader finds row 1 in Redis, and takes the lease on row 2.
		reader.expectFill("old", "1")
		finishRead := reader.fetchUntil(reader.delayLoad(), "1", "2")
		// 2. Both rows are written, and row 1 is cached again.
		w := writer.announce(tag, rowTags("2")[0])
		f.commit("new", "1", "2")
		writer.finish(w)
		writer.expectFill("new", "1")
		// 3. The reader loads row 2.
		finishRead("new new")
	})
}

func TestAnswerFromAnAbsenceAndTheDatabase(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The reader finds in Redis that row 7 is absent, and takes the lease on row 8.
		reader.expectFill("none", "7")
		finishRead := reader.fetchUntil(reader.delayLoad(), "7", "8")
		// 2. One insert with unknown keys makes both, which leaves the slot of row 7 as it is.
		writer.announce(absencesTag)
		f.commit("new", "7", "8")
		// 3. The reader loads row 8.
		finishRead("new new")
	})
}

func TestAnswerFromALeasedAndAPlainLoad(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. A transaction announces row 2, so the reader gets a lease only on row 1, and loads that.
		w := writer.announce(rowTags("2")...)
		finishRead := reader.fetchUntil(reader.delayLoaded(), "1", "2")
		// 2. The transaction announces row 1 too, and commits.
		w.Announce(rowTags("1"))
		writer.await(w)
		f.commit("new", "1", "2")
		// 3. The reader loads row 2 without a lease.
		finishRead("new new")
	})
}

func TestOnePlainLoadNeedsNoCheck(t *testing.T) {
	for name, prevent := range map[string]func(writer, reader *instance){
		"marked": func(writer, _ *instance) { writer.announce(tableTag) },
		"untrusted": func(_, reader *instance) {
			reader.sever(true)
			pass(2 * Lease)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fleet) {
				writer, reader := f.start(), f.start()
				// 1. The reader can get no lease, and loads both rows in one query.
				prevent(writer, reader)
				finishRead := reader.fetchUntil(reader.delayLoaded(), "1", "2")
				// 2. Both are written, and the answer is of the instant before.
				writer.write("new", "1", "2")
				finishRead("old old")
				reader.expectLoads(1)
			})
		})
	}
}

func TestAnswerThatCannotBeCheckedIsLoadedAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The reader finds row 1 in Redis, takes the lease on row 2, and is cut off.
		reader.expectFill("old", "1")
		finishRead := reader.fetchUntil(reader.delayLoad(), "1", "2")
		reader.sever(true)
		// 2. Both rows are written, and then the reader loads row 2.
		writer.write("new", "1", "2")
		finishRead("new new")
	})
}

func TestAnswerThatSpansABypassIsLoadedAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start()
		// 1. The reader finds row 1 in Redis, and takes the lease on row 2.
		reader.expectFill("old", "1")
		finishRead := reader.fetchUntil(reader.delayLoad(), "1", "2")
		// 2. Both rows are written without Redis, so the slot of row 1 does not change. The bypass ends.
		writer.sever(true)
		writer.write("new", "1", "2")
		writer.kill()
		pass(bypassTime + heartbeat)
		// 3. The reader loads row 2.
		finishRead("new new")
	})
}

func (in *instance) expectOwnBuckets(a, b rowid.ID) {
	in.t.Helper()
	if space := in.db.State().Space; space.BucketOf(a) == space.BucketOf(b) {
		in.t.Fatalf("rows %s and %s share a bucket", a, b)
	}
}

func TestAnswerFromSeveralBuckets(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(withBuckets), f.start(withBuckets)
		reader.expectOwnBuckets("1", "2")
		// 1. Both rows are cached, and an undisturbed read of them needs no load.
		writer.expect("old old", stats.Database, "1", "2")
		reader.expect("old old", stats.Redis, "1", "2")
		// 2. The reader reads the bucket of row 1, and its read of the other is delayed.
		reader.trap("mget", letThrough)
		finishRead := reader.fetchUntil(reader.delay("mget"), "1", "2")
		// 3. Both rows are written and cached again.
		writer.write("new", "1", "2")
		writer.expect("new new", stats.Database, "1", "2")
		// 4. The reader finds the new row 2.
		finishRead("new new")
	})
}

// addEmptyFilters gives the buckets of some rows a Bloom filter that has no keys. See lua/filter.lua.
func (in *instance) addEmptyFilters(ids ...rowid.ID) {
	const bits = 1024
	state := in.db.State()
	for _, id := range ids {
		bucket := state.Space.BucketOf(id)
		all, table := state.Space.buckets[bucket].base+"|all", state.Space.Table(testTable).Shards()[bucket]
		in.relay.do("set", all, "minted..", "nx")
		in.relay.do("set", table+"|gen", "minted..minted..", "nx")
		filter := []byte(EpochBytes(state.Epoch) + textOf(in.relay.do("get", all)) + textOf(in.relay.do("get", table+"|gen")))
		for _, number := range []uint32{bits, 3, 100, 0} {
			filter = binary.BigEndian.AppendUint32(filter, number)
		}
		filter = binary.BigEndian.AppendUint64(filter, math.Float64bits(float64(time.Now().UnixMilli())))
		in.relay.do("set", table+"|filter", string(append(filter, make([]byte, 8+bits/8)...)))
	}
}

func TestAnswerFromAFilterAndTheDatabase(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(), f.start(withBloom)
		reader.addEmptyFilters("7")
		// 1. A transaction announces row 8. The filter tells the reader that there is no row 7.
		w := writer.announce(rowTags("8")...)
		finishRead := reader.fetchUntil(reader.delayLoad(), "7", "8")
		// 2. The transaction inserts both.
		w.Announce(rowTags("7"))
		writer.await(w)
		f.commit("new", "7", "8")
		// 3. The reader loads row 8.
		finishRead("new new")
	})
}

func TestAnswerFromFiltersInSeveralBuckets(t *testing.T) {
	simulate(t, func(_ *testing.T, f *fleet) {
		writer, reader := f.start(withBuckets), f.start(withBuckets, withBloom)
		reader.expectOwnBuckets("7", "8")
		reader.addEmptyFilters("7", "8")
		// 1. Filters alone are one state.
		reader.expect("none none", stats.Redis, "7", "8")
		// 2. The filter says again that there is no row 7, and the call for row 8 is delayed.
		reader.trap("acquire", letThrough)
		finishRead := reader.fetchUntil(reader.delay("acquire"), "7", "8")
		// 3. Both rows are inserted, and row 8 is cached.
		writer.write("new", "7", "8")
		writer.expectFill("new", "8")
		// 4. The reader finds row 8 in the same step.
		finishRead("new new")
	})
}
