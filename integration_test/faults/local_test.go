package faults_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestHotRowsArePromotedAndOftenWrittenOnesAreNot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 3)
	n := w.node(config{DeleteDelay: -1})
	for number := range int64(30) {
		n.write(2, number)
		for range 5 {
			equal(t, "an often written row is local", n.want(2, number) == cacheplugin.Local, false)
		}
	}
	equal(t, "holders of it", len(w.listed(holders, 2)), 0)

	n.promote(1, 0)
	equal(t, "holders of a hot row", len(w.listed(holders, 1)), 1)
	var hot []cacheplugin.HotKey
	eventually(t, "the hotter row was listed first", func() bool {
		n.want(1, 0)
		for range 20 {
			n.want(3, 0)
		}
		hot = n.Cache.HotKeys("items", 10)
		return len(hot) == 2 && hot[0].Key == "3" && hot[1].Key == "1" && hot[1].ReadsPerSecond > 0
	})
	equal(t, "keys when one is asked for", len(n.Cache.HotKeys("items", 1)), 1)
	equal(t, "keys of another table", len(n.Cache.HotKeys("others", 1)), 0)
}

func TestOftenWrittenRowIsNotHeldBesideAHotOne(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	n := w.node(config{DeleteDelay: time.Minute}) // so that a stall cannot make the writes rare
	for number := range int64(20) {
		n.heat(0)
		n.write(2, number)
		for range 5 {
			n.want(2, number)
		}
		time.Sleep(5 * time.Millisecond)
		equal(t, "holders of it", len(w.listed(holders, 2)), 0)
	}
}

func TestEvictedCopyIsNotReadAgain(t *testing.T) {
	t.Parallel()
	const rows, size, fit = 30, 10_000, 10
	w := newWorld(t, rows)
	w.Exec(fmt.Sprintf("UPDATE items SET body = REPEAT('a', %d)", size))
	n := w.node(config{LocalBytes: fit * size})
	for range 300 {
		for id := range int64(rows) {
			n.want(1+id, 0)
		}
	}
	equal(t, "there were local hits", n.stats().LocalHits > 0, true)
	for id := range int64(rows) {
		n.write(1+id, 1)
		n.want(1+id, 1)
	}
}

func TestDisableLocal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	for _, c := range []config{{DisableLocal: true}, {Tables: map[string]policy{"items": {DisableLocal: true}}}} {
		n := w.node(c)
		n.warm(1, 0)
		for range 300 {
			n.want(1, 0)
		}
		equal(t, "local hits", n.stats().LocalHits, 0)
	}
}

func TestLocalBytesBoundTheTier(t *testing.T) {
	t.Parallel()
	const rows, size, fit = 40, 10_000, 10
	w := newWorld(t, rows)
	w.Exec(fmt.Sprintf("UPDATE items SET body = REPEAT('a', %d)", size)) // it is held uncompressed
	n := w.node(config{LocalBytes: fit * size})
	n.promote(1, 0)
	most := 0
	for range 200 {
		ids := make([]int64, rows)
		for i := range ids {
			ids[i] = int64(1 + i)
		}
		harness.Must(t, n.Order("id").Find(new([]remote.Item), ids).Error)
		most = max(most, len(n.Cache.HotKeys("items", rows)))
	}
	if most < 2 || most > fit {
		t.Errorf("%d rows were held, where %d fit", most, fit)
	}
}

func TestWritesAndManualInvalidationRevoke(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	c := config{DeleteDelay: -1}
	writer, holder := w.node(c), w.node(c)
	outside := func(invalidate func() error) func(int64) {
		return func(number int64) {
			w.Exec(fmt.Sprint("UPDATE items SET n = ", number))
			harness.Must(t, invalidate())
		}
	}
	for i, change := range []func(number int64){
		func(number int64) { writer.write(1, number) },
		func(number int64) { harness.Must(t, writer.Exec("UPDATE items SET n = ?", number).Error) },
		outside(func() error { return writer.Cache.InvalidateRow(t.Context(), "items", 1) }),
		outside(func() error { return writer.Cache.InvalidateTable(t.Context(), "items") }),
		outside(func() error { return writer.Cache.InvalidateAll(t.Context()) }),
	} {
		number := int64(i)
		writer.promote(1, number)
		holder.promote(1, number)
		change(number + 1)
		holder.want(1, number+1)
		writer.want(1, number+1)
	}
}

// A request for a lease is overtaken by each kind of invalidation, of which its sender hears nothing.
func TestLateHoldIsRefused(t *testing.T) {
	t.Parallel()
	for name, invalidate := range map[string]func(node) error{
		"row":   func(n node) error { return n.Cache.InvalidateRow(n.t.Context(), "items", 1) },
		"table": func(n node) error { return n.Cache.InvalidateTable(n.t.Context(), "items") },
		"all":   func(n node) error { return n.Cache.InvalidateAll(n.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			writer, client, once, asked := w.node(config{}), w.Client(w.Redis.Addr()), new(sync.Once), make(chan struct{})
			client.AddHook(commandHook(func(command redis.Cmder) {
				if args := command.Args(); namesItems(command) && len(args) == 8 && args[6] == "1" {
					once.Do(func() {
						equal(t, "error", w.Plain.Exec("UPDATE items SET n = 1").Error, nil)
						equal(t, "error", invalidate(writer), nil)
						close(asked)
					})
				}
			}))
			n := w.node(config{Redis: client})
			eventually(t, "a lease was asked for", func() bool {
				_, err := remote.Read(t.Context(), n.DB, 1)
				harness.Must(t, err)
				select {
				case <-asked:
					return true
				case <-time.After(gather / 6): // no read may mint the generations again before the request lands
					return false
				}
			})
			time.Sleep(gather)
			n.warm(1, 1)
		})
	}
}

func TestLostSubscription(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	writer := w.node(config{})
	// The holder is a user of its own, so that Redis can refuse its subscription and nothing else.
	w.do("acl", "setuser", "holder", "on", "nopass", "~*", "&*", "+@all")
	options := w.Redis.Options()
	options.Username, options.Password = "holder", "any"
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	holder := w.node(config{Redis: client})
	holder.promote(1, 0)
	w.do("acl", "setuser", "holder", "-subscribe")
	w.do("client", "kill", "user", "holder", "type", "pubsub")
	writer.write(1, 1)
	holder.warm(1, 1)
	for range 300 {
		equal(t, "held without a subscription", holder.want(1, 1) == cacheplugin.Local, false)
	}
	w.do("acl", "setuser", "holder", "+subscribe")
	holder.promote(1, 1)
}

func TestFlushDoesNotHideHolders(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	writer, holder := w.node(config{}), w.node(config{})
	holder.promote(1, 0)
	w.do("flushall")
	writer.write(1, 1)
	holder.want(1, 1)
	holder.promote(1, 1)
}

func TestTrafficForAHotRowDoesNotGrowWithReads(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	n, commands := w.counting(config{}, namesItems)
	n.promote(1, 0)
	// A stall lets the lease lapse, so the best of several rounds counts.
	eventually(t, "thousands of reads cost a few renewals", func() bool {
		before, reads := commands.Load(), 0
		for began := time.Now(); time.Since(began) < 3*lease/2; reads++ {
			if n.want(1, 0); reads%50 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
		return reads > 2000 && commands.Load()-before <= 3
	})
}

func TestDeadHolderDelaysWritesOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	writer, told := w.telling()
	holder := w.process(remote.Options{})
	readUntil(t, holder, 1, cacheplugin.Local)
	holder.Kill()
	left := w.listed(holders, 1)[0]
	equal(t, "it has more than a lease", time.Until(left) > lease, false)
	writer.write(1, 1)
	equal(t, "the write returned within the lease", time.Until(left) > 100*time.Millisecond, false)
	before := told.Load()
	writer.write(1, 2)
	equal(t, "revocations sent by the next write", told.Load(), before)
}

func TestCloseReleasesLeases(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	writer, told := w.telling()
	holder := w.node(config{})
	holder.promote(1, 0)
	writer.write(1, 1)
	equal(t, "revocations sent to a holder", told.Load(), 1)
	holder.promote(1, 1)
	harness.Must(t, holder.Cache.Close())
	writer.write(1, 2)
	equal(t, "revocations sent in all", told.Load(), 1)
	holder.want(1, 2)
}

// telling returns a node, and the number of revocations that it has sent and so waited for.
func (w *world) telling() (node, *atomic.Int64) {
	return w.counting(config{}, revokesItems)
}

func revokesItems(command redis.Cmder) bool {
	return command.Name() == "publish" && strings.Contains(fmt.Sprintf("%s", command.Args()), "items")
}
