package trust

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// Table is the name of the witness table. Its rows are never cached.
const Table = "cacheplugin_state"

const (
	createTable = "CREATE TABLE IF NOT EXISTS %s (prefix VARBINARY(100) NOT NULL PRIMARY KEY, " +
		"identity VARBINARY(32) NOT NULL, epoch BIGINT NOT NULL, redis VARBINARY(32) NOT NULL, " +
		"bypass_until BIGINT NOT NULL) ENGINE=InnoDB"
	// now is in microseconds, whatever the session's time zone.
	now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
	// nextEpoch follows the clock, so that a restored backup does not reuse an epoch.
	nextEpoch = "epoch = GREATEST(epoch + 1, " + now + ")"

	errNoSuchTable = 1146
)

var errNoRow = errors.New("the row in " + Table + " is missing")

// Witness is the row of one prefix in one database.
type Witness struct {
	// With lends a pool that the application's writers cannot exhaust.
	With             func(use func(*sql.DB) error) error
	Database, Prefix string
	// ReadOnly is set on a server that takes no writes, where the row can only be read.
	ReadOnly bool
}

type row struct {
	identity, redis string
	epoch           uint64
	bypassed        bool
}

func (w *Witness) table() string {
	return "`" + strings.ReplaceAll(w.Database, "`", "``") + "`." + Table
}

func (w *Witness) where() string { return fmt.Sprintf(" WHERE prefix = X'%x'", w.Prefix) }

// transact runs work in a transaction, which a proxy sends to the primary and which commits even if
// the connection's autocommit is off.
func (w *Witness) transact(ctx context.Context, work func(*sql.Tx) error) error {
	return w.With(func(db *sql.DB) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := work(tx); err != nil {
			_ = tx.Rollback() // the first error is the cause
			return err
		}
		return tx.Commit()
	})
}

func (w *Witness) exec(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	return w.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, text)
		return err
	})
}

func (w *Witness) read(ctx context.Context) (r row, err error) {
	err = w.transact(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, "SELECT identity, redis, epoch, bypass_until > "+now+" FROM "+w.table()+w.where()).
			Scan(&r.identity, &r.redis, &r.epoch, &r.bypassed)
	})
	if errors.Is(err, sql.ErrNoRows) || rowset.ServerError(err) == errNoSuchTable {
		err = errNoRow
	}
	return r, err
}

// open returns the row, making it if need be, and checks that this account may change it.
func (w *Witness) open(ctx context.Context) (row, error) {
	r, err := w.read(ctx)
	if errors.Is(err, errNoRow) {
		r, err = w.restore(ctx, rand.Text())
	}
	if err == nil && !w.ReadOnly {
		err = w.exec(ctx, "UPDATE "+w.table()+" SET epoch = epoch"+w.where())
	}
	if rowset.ServerError(err) != 0 {
		err = fmt.Errorf("%w\nThe cache needs one small table, with SELECT, INSERT and UPDATE on it. Have an administrator run:\n  "+
			createTable+";\nor go without it, and without fresh reads after a Redis outage, by disabling the state table", err, w.table())
	}
	return r, err
}

// restore makes the table and the row where they are missing, and returns the row.
func (w *Witness) restore(ctx context.Context, identity string) (row, error) {
	insert := fmt.Sprintf("INSERT IGNORE INTO %s VALUES (X'%x', X'%x', %s, '-', 0)", w.table(), w.Prefix, identity, now)
	err := w.exec(ctx, insert)
	if rowset.ServerError(err) == errNoSuchTable {
		if err = w.exec(ctx, fmt.Sprintf(createTable, w.table())); err == nil {
			err = w.exec(ctx, insert)
		}
	}
	if err != nil {
		return row{}, err
	}
	return w.read(ctx)
}

// recordRedis starts a new epoch, unless another instance has already recorded this Redis.
func (w *Witness) recordRedis(ctx context.Context, redis string) error {
	return w.exec(ctx, fmt.Sprintf("UPDATE %s SET %s, redis = X'%x'%s AND redis <> X'%[3]x'", w.table(), nextEpoch, redis, w.where()))
}

// bypass keeps everybody off the cache for bypassTime from now.
func (w *Witness) bypass(ctx context.Context, newEpoch bool) error {
	set := fmt.Sprintf("bypass_until = GREATEST(bypass_until, %s + %d)", now, bypassTime.Microseconds())
	if newEpoch {
		set += ", " + nextEpoch
	}
	// An upsert, so that a deleted row cannot swallow the bypass.
	return w.exec(ctx, fmt.Sprintf("INSERT INTO %s VALUES (X'%x', X'%x', %s, '-', %[4]s + %d) ON DUPLICATE KEY UPDATE %s",
		w.table(), w.Prefix, rand.Text(), now, bypassTime.Microseconds(), set))
}
