// Package sidepool has the cache's own connections. They are configured like the application's but
// not counted among them, since the cache needs them while the application holds all of its own.
package sidepool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

const idleTime = time.Minute

// Pools are the connections of one attached pool. Each kind of work has its own, so that a scan cannot
// hold up a commit or the heartbeat.
type Pools struct {
	// Control is for the state table and the catalog.
	Control *Pool
	// Search finds the rows of writes, whose commits wait for it.
	Search *Pool
	// Background is for refreshes, audits, warm-ups, Bloom filters and write-behind.
	Background *Pool
}

// New returns pools that dial when they are first used. A connection is replaced after lifetime,
// unless that is zero.
func New(connector driver.Connector, lifetime time.Duration) Pools {
	sized := func(size int) *Pool { return &Pool{connector: borrowed{connector}, size: size, lifetime: lifetime} }
	return Pools{Control: sized(4), Search: sized(8), Background: sized(8)}
}

// Close closes the idle connections, and the others once their work is done.
func (p Pools) Close() {
	for _, pool := range []*Pool{p.Control, p.Search, p.Background} {
		pool.mu.Lock()
		pool.mu.closed = true
		pool.closeIfUnusedLocked()
		pool.mu.Unlock()
	}
}

// borrowed hides a connector's Close, which belongs to the application's pool.
type borrowed struct{ driver.Connector }

// Pool still works once it is closed, since writes are invalidated then too, but keeps no connection.
type Pool struct {
	connector driver.Connector
	size      int
	lifetime  time.Duration

	mu struct {
		sync.Mutex
		db     *sql.DB // nil until it is needed
		users  int
		closed bool
	}
}

// With lends the pool to a function.
func (p *Pool) With(use func(*sql.DB) error) error {
	p.mu.Lock()
	if p.mu.db == nil {
		p.mu.db = sql.OpenDB(p.connector)
		p.mu.db.SetMaxOpenConns(p.size)
		p.mu.db.SetMaxIdleConns(p.size)
		p.mu.db.SetConnMaxIdleTime(idleTime)
		p.mu.db.SetConnMaxLifetime(p.lifetime)
	}
	db := p.mu.db
	p.mu.users++
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.mu.users--
		p.closeIfUnusedLocked()
	}()
	return use(db)
}

func (p *Pool) closeIfUnusedLocked() {
	if p.mu.closed && p.mu.users == 0 && p.mu.db != nil {
		_ = p.mu.db.Close() // Nothing is lost with an idle connection.
		p.mu.db = nil
	}
}

// Query implements rowset.Querier.
func (p *Pool) Query(ctx context.Context, text string, args []any, prepare bool) (set *rowset.Set, err error) {
	err = p.With(func(db *sql.DB) error {
		set, err = rowset.SQL{Handle: db}.Query(ctx, text, args, prepare)
		return err
	})
	return set, err
}

// Transact runs work in a transaction, which a proxy sends to the primary and which commits even if
// the connection's autocommit is off.
func (p *Pool) Transact(ctx context.Context, work func(*sql.Tx) error) error {
	return p.With(func(db *sql.DB) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // It does nothing after a commit.
		if err := work(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// Primary is a Querier whose every query is a transaction, which no proxy sends to a replica.
type Primary struct{ *Pool }

// Query implements rowset.Querier. It sets the isolation level, since under SERIALIZABLE it would take locks.
func (p Primary) Query(ctx context.Context, text string, args []any, prepare bool) (set *rowset.Set, err error) {
	err = p.With(func(db *sql.DB) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		// This is SQL rather than an option of BeginTx, which a wrapped driver may lack.
		if _, err := conn.ExecContext(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"); err != nil {
			return err
		}
		tx, err := conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // It only read.
		set, err = rowset.SQL{Handle: tx}.Query(ctx, text, args, prepare)
		return err
	})
	return set, err
}
