package session

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// Barrier finds out, without a lock, when the transactions that were in the binary log at its first
// call have become visible. The log can be read before that, for as long as a disk or a semi-synchronous
// replica takes.
type Barrier struct {
	Conn    rowset.Querier
	MariaDB bool

	started bool
	// owned are MySQL's GTIDs that were in the log and not committed at the first call, and end is where
	// MariaDB's log ended then.
	owned, end []string
}

// Passed reports whether they are visible now. On a MySQL without GTIDs it can only tell that no commit
// at all is under way, which a very busy server may never say: see Ordered.
func (b *Barrier) Passed(ctx context.Context) (bool, error) {
	if b.MariaDB {
		return b.passedMariaDB(ctx)
	}
	// A transaction owns its GTID, or counts as anonymous, from before it is logged until it is visible.
	anonymous, err := b.status(ctx, "Ongoing_anonymous_transaction_count")
	if err != nil {
		return false, err
	}
	set, err := b.Conn.Query(ctx, "SELECT COALESCE(@@GLOBAL.gtid_owned, '') LIMIT 1", nil, false)
	if err != nil {
		return false, err
	}
	owned := ownedGTIDs(set.Texts(0)[0])
	if !b.started {
		b.started, b.owned = true, owned
	}
	b.owned = slices.DeleteFunc(slices.Clone(b.owned), func(gtid string) bool { return !slices.Contains(owned, gtid) })
	return len(b.owned) == 0 && slices.Equal(anonymous, []string{"0"}), nil
}

// ownedGTIDs splits "uuid:7#thread:8#thread,uuid:…" into its numbers with their threads.
func ownedGTIDs(list string) []string {
	parts := strings.FieldsFunc(list, func(r rune) bool { return r == ':' || r == ',' })
	return slices.DeleteFunc(parts, func(part string) bool { return !strings.Contains(part, "#") })
}

// passedMariaDB uses the snapshot position, which is that of the last commit that is visible.
func (b *Barrier) passedMariaDB(ctx context.Context) (bool, error) {
	if !b.started {
		set, err := b.Conn.Query(ctx, "SHOW MASTER STATUS", nil, false)
		if err != nil {
			return false, err
		}
		if len(set.Rows) == 0 {
			return false, errors.New("the binary log is off")
		}
		b.started, b.end = true, set.Texts(0)[:2]
	}
	visible, err := b.status(ctx, "Binlog_snapshot_%") // the file, then the offset
	byNumber := func(a, b string) int {
		if len(a) != len(b) {
			return len(a) - len(b)
		}
		return strings.Compare(a, b)
	}
	return err == nil && slices.CompareFunc(visible, b.end, byNumber) >= 0, err
}

func (b *Barrier) status(ctx context.Context, pattern string) (values []string, err error) {
	set, err := b.Conn.Query(ctx, "SHOW STATUS LIKE '"+pattern+"'", nil, false)
	if err != nil {
		return nil, err
	}
	for i := range set.Rows {
		values = append(values, set.Texts(i)[1])
	}
	return values, nil
}

// Ordered reports whether transactions become visible in the order of the log. If so, a commit of the
// caller's own is a barrier too.
func (b *Barrier) Ordered(ctx context.Context) (bool, error) {
	if b.MariaDB {
		return true, nil
	}
	set, err := b.Conn.Query(ctx, "SELECT @@GLOBAL.binlog_order_commits LIMIT 1", nil, false)
	return err == nil && isOn(set.Texts(0)[0]), err
}
