package cache

import (
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// alter is a whole DDL statement on the table.
func (in *instance) alter() {
	in.t.Helper()
	w := in.announce(tableTag)
	if err := w.ChangeSchema(in.t.Context()); err != nil {
		in.t.Fatal(err)
	}
	in.finish(w)
}

func TestSchemaChangeAloneDoesNotLinger(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		migrator, reader := f.start(), f.start()
		before := reader.Version()
		// 1. A write has come and gone, and then there is DDL.
		reader.write("new", "1")
		migrator.alter()
		// 2. The reader reloads its catalog, and fills at once.
		reader.expectFill("new", "1")
		if reader.Version()[0] == before[0] {
			t.Fatal("the reader filled a row under the old schema version")
		}
	})
}

func TestSchemaChangeLingersWhileOtherWritesAreUnderWay(t *testing.T) {
	elsewhere := Tag{Table: "customers", ID: "1"}
	for name, other := range map[string]struct {
		samePool bool
		tag      Tag
	}{"another pool": {false, elsewhere}, "the same pool": {true, elsewhere}, "the same mark": {true, tableTag}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fleet) {
				migrator, writer, reader := f.start(), f.start(), f.start()
				if other.samePool {
					writer = migrator
				}
				// 1. A write is open during the DDL, and ends just after it.
				w := writer.announce(other.tag)
				migrator.alter()
				writer.finish(w)
				// 2. The DDL's table stays marked for one lease.
				pass(Lease - 10*moment)
				reader.expectNoFill("old", "1")
				pass(10 * moment)
				reader.expectFill("old", "1")
			})
		})
	}
}

func TestOpenWriteLearnsOfASchemaChangeBeforeTheLingeringEnds(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		migrator, writer := f.start(), f.start()
		expectOutdated := func(w *Write, want bool) {
			t.Helper()
			if outdated, err := w.Await(t.Context(), writer.Version()); outdated != want || err != nil {
				t.Fatalf("Await returned %v, %v, want %v", outdated, err, want)
			}
		}
		// 1. A write of another table is announced, and its heartbeat stops.
		w := writer.announce(Tag{Table: "customers", ID: "1"})
		expectOutdated(w, false)
		writer.sever(true)
		// 2. There is DDL, and its marks lapse.
		migrator.alter()
		pass(Lease)
		migrator.expect("old", stats.Database, "1")
		// 3. The write is told that its plan is out of date, until it has reloaded the catalog.
		writer.sever(false)
		expectOutdated(w, true)
		writer.Reject(nil)
		expectOutdated(w, false)
	})
}
