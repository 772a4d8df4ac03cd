package writebehind

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// Rejected is cacheplugin.RejectedWrite, which documents the fields.
type Rejected struct {
	ID        int64
	Row       string
	Column    string
	Operation string
	Value     string
	Reason    string
}

// Rejected returns the oldest writes that were set aside.
func (q *Queue) Rejected(ctx context.Context, limit int) (list []Rejected, err error) {
	if limit <= 0 {
		return nil, fmt.Errorf("the limit is %d, and must be positive", limit)
	}
	err = q.service.pools.Background.Transact(ctx, func(tx *sql.Tx) error {
		return q.scanRejected(ctx, tx, fmt.Sprint(" ORDER BY position LIMIT ", limit), func(r Record, reason string) {
			w, _ := decode(r.Write) // The reason says so if it is malformed.
			list = append(list, Rejected{int64(r.Position), string(r.Row), w.Column, string(w.Operation), w.Value, reason})
		})
	})
	return list, err
}

func (q *Queue) scanRejected(ctx context.Context, tx rowset.Handle, rest string, visit func(Record, string)) error {
	rows, err := tx.QueryContext(ctx, "SELECT position, row_id, record, reason FROM "+q.ledger.rejected+" WHERE queue = "+q.ledger.name+rest)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var record Record
		var reason string
		if err := rows.Scan(&record.Position, &record.Row, &record.Write, &reason); err != nil {
			return err
		}
		visit(record, reason)
	}
	return rows.Err()
}

// Retry applies writes that were set aside, and returns how many were rejected again.
func (q *Queue) Retry(ctx context.Context, ids []int64) (rejected int, err error) {
	return q.takeRejected(ctx, ids, (*batch).run)
}

// Discard deletes writes that were set aside.
func (q *Queue) Discard(ctx context.Context, ids []int64) error {
	_, err := q.takeRejected(ctx, ids, func(*batch, []Record) error { return nil })
	return err
}

// takeRejected removes records and uses them in one transaction, so that none is used twice.
func (q *Queue) takeRejected(ctx context.Context, ids []int64, use func(*batch, []Record) error) (rejected int, err error) {
	for chunk := range slices.Chunk(slices.Sorted(slices.Values(ids)), q.BatchSize) {
		numbers := make([]string, len(chunk))
		for i, id := range chunk {
			numbers[i] = strconv.FormatInt(id, 10)
		}
		which, again := " AND position IN ("+strings.Join(numbers, ",")+")", 0
		work := func(b *batch) error {
			var records []Record
			err := q.scanRejected(ctx, b.tx, which+" ORDER BY position", func(r Record, _ string) { records = append(records, r) })
			if err == nil && records != nil {
				if err = b.exec("DELETE FROM " + q.ledger.rejected + " WHERE queue = " + q.ledger.name + which); err == nil {
					err = use(b, records)
				}
			}
			again = len(b.rejected)
			return err
		}
		for err = q.inTurn(ctx, work); contended(err); err = q.inTurn(ctx, work) {
			_ = background.Sleep(ctx, turnPause) // the next attempt returns the context's error
		}
		if err != nil {
			return rejected, err
		}
		rejected += again
	}
	return rejected, nil
}
