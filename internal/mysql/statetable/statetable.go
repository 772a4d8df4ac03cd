// Package statetable is the SQL of the table by which instances agree on when to trust Redis.
package statetable

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/errcode"
	"github.com/cacheplugin/cacheplugin/internal/mysql/sidepool"
)

// Name is the table's name. Its rows are never cached.
const Name = "cacheplugin_state"

const (
	createTable = "CREATE TABLE IF NOT EXISTS %s (prefix VARBINARY(100) NOT NULL PRIMARY KEY, " +
		"identity VARBINARY(32) NOT NULL, epoch BIGINT NOT NULL, redis VARBINARY(32) NOT NULL, " +
		"bypass_until BIGINT NOT NULL) ENGINE=InnoDB"
	// now is in microseconds, whatever the session's time zone.
	now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
	// nextEpoch follows the clock, so that a restored backup does not reuse an epoch.
	nextEpoch = "epoch = GREATEST(epoch + 1, " + now + ")"

	// writeTimeout ends a write on a connection that has gone silent.
	writeTimeout = 3 * time.Second
)

// Row is the content of the row. It is an alias so that the cache can name the same type without
// importing any SQL.
type Row = struct {
	Identity, Redis string
	Epoch           uint64
	Bypassed        bool
}

// Table is the row of one prefix in one database. It implements cache.StateTable.
type Table struct {
	Pool             *sidepool.Pool
	Database, Prefix string
	// ReadOnly is set on a server that takes no writes, where the row can only be read.
	ReadOnly bool
}

func (t *Table) quoted() string { return catalog.Quote(t.Database) + "." + Name }

func (t *Table) where() string { return fmt.Sprintf(" WHERE prefix = X'%x'", t.Prefix) }

func (t *Table) exec(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return t.Pool.Transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, text)
		return err
	})
}

// Read returns the row, or false if it or its table is missing.
func (t *Table) Read(ctx context.Context) (r Row, found bool, err error) {
	err = t.Pool.Transact(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, "SELECT identity, redis, epoch, bypass_until > "+now+" FROM "+t.quoted()+t.where()).
			Scan(&r.Identity, &r.Redis, &r.Epoch, &r.Bypassed)
	})
	if errors.Is(err, sql.ErrNoRows) || errcode.Of(err) == errcode.NoSuchTable {
		return r, false, nil
	}
	return r, err == nil, err
}

// Open returns the row, making it if need be, and checks that this account may change it.
func (t *Table) Open(ctx context.Context) (Row, error) {
	r, found, err := t.Read(ctx)
	if err == nil && !found {
		r, err = t.Restore(ctx, rand.Text())
	}
	if err == nil && !t.ReadOnly {
		err = t.exec(ctx, "UPDATE "+t.quoted()+" SET epoch = epoch"+t.where())
	}
	if errcode.Of(err) != 0 {
		err = fmt.Errorf("%w\nThe cache needs one small table, with SELECT, INSERT and UPDATE on it. Have an administrator run:\n  "+
			createTable+";\nor go without it, and without fresh reads after a Redis outage, by disabling the state table", err, t.quoted())
	}
	return r, err
}

// Restore makes the table and the row where they are missing, and returns the row.
func (t *Table) Restore(ctx context.Context, identity string) (Row, error) {
	insert := fmt.Sprintf("INSERT IGNORE INTO %s VALUES (X'%x', X'%x', %s, '-', 0)", t.quoted(), t.Prefix, identity, now)
	err := t.exec(ctx, insert)
	if errcode.Of(err) == errcode.NoSuchTable {
		if err = t.exec(ctx, fmt.Sprintf(createTable, t.quoted())); err == nil {
			err = t.exec(ctx, insert)
		}
	}
	if err != nil {
		return Row{}, err
	}
	r, found, err := t.Read(ctx)
	if err == nil && !found {
		err = errors.New("the row in " + Name + " was deleted as soon as it was made")
	}
	return r, err
}

// RecordRedis starts a new epoch, unless another instance has already recorded this Redis.
func (t *Table) RecordRedis(ctx context.Context, redis string) error {
	return t.exec(ctx, fmt.Sprintf("UPDATE %s SET %s, redis = X'%x'%s AND redis <> X'%[3]x'", t.quoted(), nextEpoch, redis, t.where()))
}

// Bypass keeps everybody off the cache for a while from now.
func (t *Table) Bypass(ctx context.Context, while time.Duration, newEpoch bool) error {
	set := fmt.Sprintf("bypass_until = GREATEST(bypass_until, %s + %d)", now, while.Microseconds())
	if newEpoch {
		set += ", " + nextEpoch
	}
	// This is an upsert so that a deleted row cannot swallow the bypass.
	return t.exec(ctx, fmt.Sprintf("INSERT INTO %s VALUES (X'%x', X'%x', %s, '-', %[4]s + %d) ON DUPLICATE KEY UPDATE %s",
		t.quoted(), t.Prefix, rand.Text(), now, while.Microseconds(), set))
}

// Touch commits a change to the row that means nothing: it moves the end of the bypass by a microsecond.
func (t *Table) Touch(ctx context.Context) error {
	return t.exec(ctx, "UPDATE "+t.quoted()+" SET bypass_until = bypass_until + 1"+t.where())
}
