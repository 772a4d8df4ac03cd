package soak_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/soak/ledger"
)

// table is a range of the ledger's rows, whose numbers are also their keys.
type table struct {
	name        string
	first, rows int
}

var (
	// accounts are written through the cache, and so are linearizable.
	accounts = table{"accounts", 1, 300}
	// feeds are written from outside.
	feeds = table{"feeds", 301, 40}
)

// orders are only inserted, with versions as keys. The ledger's row lastOrder is the newest.
const (
	orders    = "orders"
	lastOrder = 0
)

const feedTTL = 20 * time.Second

// Feeds are not audited: while the daemon is down they are truly stale, as the contract allows.
var policies = map[string]cacheplugin.Policy{
	accounts.name: {AuditRate: 0.05, TTL: time.Minute},
	orders:        {AuditRate: 0.05, TTL: time.Minute, Bloom: true},
	feeds.name:    {TTL: feedTTL},
}

// pick favours the first rows enough for them to enter the local tier.
func (t table) pick() int { return t.first + rand.N(1+rand.N(1+rand.N(1+rand.N(t.rows)))) }

// any favours no row.
func (t table) any() int { return t.first + rand.N(t.rows) }

// workload is one process's steps. Each returns an error if a query fails or breaks the contract.
type workload struct {
	front
	ledger *ledger.Ledger
}

// steps are each repeated by a goroutine, with pauses that keep the whole soak light.
func (w workload) steps() map[time.Duration]func() error {
	return map[time.Duration]func() error{
		10 * time.Millisecond:  func() error { return w.check(accounts, accounts.pick()) },
		11 * time.Millisecond:  func() error { return w.check(accounts, accounts.first+rand.N(4)) },
		50 * time.Millisecond:  func() error { return w.check(feeds, feeds.any()) },
		100 * time.Millisecond: w.readList,
		150 * time.Millisecond: w.readOrders,
		200 * time.Millisecond: w.write,
		time.Second:            w.insert,
	}
}

func (w workload) check(t table, ids ...int) error {
	read := w.ledger.Begin(ids...)
	versions, err := w.read(t.name, ids)
	if err != nil {
		return err
	}
	if t == accounts { // what one reader has seen, every later one must
		for id, version := range versions {
			w.ledger.Raise(id, version)
		}
	}
	return read.Check(versions)
}

func (w workload) readList() error {
	ids := make([]int, 10)
	for i := range ids {
		ids[i] = accounts.pick()
	}
	slices.Sort(ids)
	return w.check(accounts, slices.Compact(ids)...)
}

// readOrders must find the newest order. It also asks for the next keys, so that they are cached as absent.
func (w workload) readOrders() error {
	read := w.ledger.Begin(lastOrder)
	last, next := w.ledger.Floor(lastOrder), int(w.ledger.Issued())+1
	found, err := w.read(orders, []int{int(last), next, next + 1, next + 2})
	if err != nil {
		return err
	}
	if _, ok := found[int(last)]; !ok {
		last = 0
	}
	return read.Check(map[int]int64{lastOrder: last})
}

func (w workload) insert() error {
	id := w.ledger.Next()
	if err := w.exec(statement{"INSERT INTO orders (id) VALUES (?)", []any{id}}); err != nil {
		return err
	}
	w.ledger.Raise(lastOrder, id)
	return w.readOrders()
}

func (w workload) write() (err error) {
	id, version := accounts.any(), w.ledger.Next()
	if rand.N(4) == 0 {
		id = accounts.pick()
	}
	update := func(where string, args ...any) statement {
		return statement{"UPDATE accounts SET version = GREATEST(version, ?) WHERE " + where, append([]any{version}, args...)}
	}
	// Others get time to read while the row is locked.
	hold := func() error { time.Sleep(20 * time.Millisecond); return w.check(accounts, id) }
	switch n := rand.N(200); {
	case n < 100:
		err = w.exec(update("id = ?", id))
	case n < 140:
		err = w.transact(update("id = ?", id), hold, true)
	case n < 160:
		err = w.exec(update("id >= ? AND id <= ?", id, id))
	case n < 180:
		const upsert = "INSERT INTO accounts (id, version) VALUES (?, ?) ON DUPLICATE KEY UPDATE version = GREATEST(version, ?)"
		err = w.exec(statement{upsert, []any{id, version, version}})
	case n < 199:
		dirty := statement{"UPDATE accounts SET version = ? WHERE id = ?", []any{ledger.Uncommitted, id}}
		return errors.Join(w.transact(dirty, hold, false), w.check(accounts, id))
	default: // a join, which retires the table
		const join = "UPDATE accounts JOIN (SELECT ? AS id) AS one USING (id) SET version = GREATEST(version, ?)"
		err = w.exec(statement{join, []any{id, version}})
	}
	if err != nil {
		return err
	}
	w.ledger.Raise(id, version)
	return w.check(accounts, id)
}
