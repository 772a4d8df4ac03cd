package writebehind

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// ErrIncrementsQueued is why a direct write is refused.
var ErrIncrementsQueued = errors.New("a looked-up value may include queued increments, and saving it would count them twice")

// Admit refuses to overwrite a column that has increments queued. It needs no lock: a record leaves
// Redis only once it is applied, and one that is queued later is not in the value being written.
func (s *Service) Admit(ctx context.Context, o invalidation.Overwrite) error {
	counts := func(c *catalog.Column) bool {
		return c != nil && setter(c) == setInt && !slices.Contains(o.Table.Key, c)
	}
	if len(o.Rows) == 0 || !slices.ContainsFunc(o.Columns, counts) || s.cache.State().Doubt != nil {
		return nil
	}
	records, _ := s.keys(o.Table.Name).Pending(ctx, o.Rows) // Redis must not fail a query
	type cell struct {
		row    rowkey.ID
		column string
	}
	last := map[cell]Operation{}
	for _, record := range records {
		// A queued Set replaces whatever is saved, and so do the increments after it.
		if w, err := decode(record.Write); err == nil && slices.Contains(o.Columns, o.Table.Column(w.Column)) {
			if at := (cell{record.Row, w.Column}); last[at] == "" || w.Operation != add {
				last[at] = w.Operation
			}
		}
	}
	for at, operation := range last {
		if operation == add {
			return fmt.Errorf("cacheplugin: column %q of %q: %w: omit the column, or use Queue.Set", at.column, o.Table.Name, ErrIncrementsQueued)
		}
	}
	return nil
}
