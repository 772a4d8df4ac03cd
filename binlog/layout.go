package binlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/schema"
)

const (
	// ownTables starts the names of the cache's own tables, such as statetable.Name, which are never cached.
	ownTables = "cacheplugin_"
	// maxRemembered bounds each of the decoder's maps.
	maxRemembered = 4096
)

var (
	errCatalog = errors.New("cannot reload the catalog")
	anyChange  = catalog.Change{Insert: true, Update: true, Delete: true}
)

// layout is what the catalog says of a table in the log.
//
// The catalog is today's and the event may be older, so columns are only matched to an event that
// fits. One that fits by chance does no harm: the DDL in between is further on, and retires the table.
type layout struct {
	// catalog and description are what the layout was made from.
	catalog     *catalog.Catalog
	description string

	name statement.Name
	// canonical is empty for a table of another database, or one of the cache's own.
	canonical string
	// table is nil if the catalog lacks it.
	table *catalog.Table
	// keyed is set when the event's rows can be told by table.Key, and cascades when others follow them.
	keyed, cascades bool
}

func (d *decoder) schema(ctx context.Context) (*schema.Schema, error) {
	schema, err := d.pool.Schema.Current(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCatalog, err)
	}
	return schema, nil
}

// mapTable prepares for the rows of a table.
func (d *decoder) mapTable(ctx context.Context, event *replication.TableMapEvent, description []byte) error {
	schema, err := d.schema(ctx)
	if err != nil {
		return err
	}
	l := d.layouts[event.TableID]
	if l == nil || l.catalog != schema.Catalog || l.description != string(description) {
		l = newLayout(schema.Catalog, event)
		if l.canonical != "" && (l.table == nil || !l.keyed && l.table.Uncacheable == "") { // DDL need not be logged
			d.pool.Schema.Outdate(schema)
			if schema, err = d.schema(ctx); err != nil {
				return err
			}
			l = newLayout(schema.Catalog, event)
		}
		l.description, d.layouts[event.TableID] = string(description), l
	}
	// The catalog says which integers are unsigned. Without this, the parser makes a map for each row.
	event.SignednessBitmap = nil
	return nil
}

func newLayout(c *catalog.Catalog, event *replication.TableMapEvent) *layout {
	l := &layout{catalog: c, name: statement.Name{Database: string(event.Schema), Name: string(event.Table)}}
	canonical, ours := c.Canonical(l.name)
	if !ours || strings.HasPrefix(canonical, ownTables) {
		return l
	}
	l.canonical, l.table = canonical, c.Table(canonical)
	if l.table != nil {
		reach := l.table.Cascaded(anyChange)
		l.cascades = reach.Everything || len(reach.Tables) > 0
		l.keyed = l.table.Uncacheable == "" && fits(l.table, event, c.MariaDB)
	}
	return l
}

var integerBits = map[byte]int{
	protocol.MYSQL_TYPE_TINY: 8, protocol.MYSQL_TYPE_SHORT: 16, protocol.MYSQL_TYPE_INT24: 24,
	protocol.MYSQL_TYPE_LONG: 32, protocol.MYSQL_TYPE_LONGLONG: 64,
}

// fits reports whether a table agrees with all that an event says of its columns.
func fits(table *catalog.Table, event *replication.TableMapEvent, mariaDB bool) bool {
	hidden := len(event.ColumnType) - len(table.Columns)
	for _, index := range table.Indexes {
		if hidden > 0 && mariaDB && index.Unique && !index.Plain { // a long unique index adds its hash at the end
			hidden--
		}
	}
	if hidden != 0 {
		return false
	}
	names, unsigned := event.ColumnNameString(), event.UnsignedMap()
	for i, column := range table.Columns {
		kind := event.ColumnType[i]
		_, nullable := event.Nullable(i)
		isUnsigned, signKnown := unsigned[i]
		isText := column.Class == catalog.Text || column.Class == catalog.Binary
		switch {
		case kind > protocol.MYSQL_TYPE_TIME2 && kind < protocol.MYSQL_TYPE_VECTOR, // the parser misreads MariaDB's own types
			integerBits[kind] != column.Bits, column.Class == catalog.Integer && signKnown && isUnsigned != column.Unsigned,
			isText && !event.IsCharacterColumn(i), nullable && slices.Contains(table.Key, column),
			i < len(names) && !strings.EqualFold(names[i], column.Name):
			return false
		}
	}
	return true
}
