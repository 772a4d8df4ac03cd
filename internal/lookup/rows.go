package lookup

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/readpath"
	"github.com/cacheplugin/cacheplugin/internal/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/source"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/store"
)

// Rows is a cached table, for work on its rows that does not start from a query.
type Rows struct {
	Table *catalog.Table
	*readpath.Area
	origin *origin
}

// Rows returns a table by name, or an error that says why it is not cached.
func (r *Reader) Rows(ctx context.Context, name string) (Rows, error) {
	schema, def, err := r.Source.Table(ctx, name)
	if err != nil {
		return Rows{}, err
	}
	t := r.table(schema, def)
	reason, detail := t.refusal()
	if reason == stats.None {
		if err := t.describe(ctx, nil); err != nil {
			return Rows{}, err
		}
		if t.unreadable == "" {
			return Rows{t.def, t.usual().area, t.usual().origin}, nil
		}
		reason, detail = stats.UnsupportedTable, t.unreadable
	}
	return Rows{}, fmt.Errorf("table %q: %s", name, stats.Outcome{Source: stats.Bypass, Reason: reason, Detail: detail})
}

// WriteThrough caches rows that have just been committed, for their full TTL.
func (r *Reader) WriteThrough(ctx context.Context, name string, ids []rowkey.ID) (err error) {
	for range 2 { // once more if the schema turns out to have changed
		if err = r.writeThrough(ctx, name, ids); !errors.Is(err, store.ErrSchemaChanged) {
			break
		}
	}
	return err
}

func (r *Reader) writeThrough(ctx context.Context, name string, ids []rowkey.ID) error {
	rows, err := r.Rows(ctx, name)
	if err == nil {
		_, err = rows.Warm(ctx, rows.origin.through(onPrimary{r.Source}), ids, true)
	}
	return err
}

// onPrimary is a Querier for the origin's queries, which have no arguments.
type onPrimary struct{ source *source.Source }

func (p onPrimary) Query(ctx context.Context, text string, _ []any, prepare bool) (*rowset.Set, error) {
	return p.source.QueryPrimary(ctx, sql.LevelDefault, text, prepare)
}
