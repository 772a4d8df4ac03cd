package binlog

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cacheplugin/cacheplugin/internal/catalog"
	"github.com/cacheplugin/cacheplugin/internal/grants"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/statement"
)

// settleRetry is the pause between waits for DDL that holds its lock for long. Each stalls the stream.
const settleRetry = 3 * time.Second

// query adds what a statement can have changed, and reports whether the log may be resumed after it.
func (d *decoder) query(ctx context.Context, event *replication.QueryEvent, whole bool) (ends bool, err error) {
	text := string(event.Query)
	switch {
	case text == "BEGIN", strings.HasPrefix(text, "XA START "), strings.HasPrefix(text, "SAVEPOINT "):
		return false, nil
	case text == "COMMIT", text == "ROLLBACK":
		d.written = d.written[:0]
		return true, nil
	case strings.HasPrefix(text, "XA "):
		return d.xa(text), nil
	case !whole:
		d.miss(gapf("the log has a statement of more than %d bytes", maxEvent))
		return true, nil
	}
	schema, err := d.schema(ctx)
	if err != nil {
		return false, err
	}
	for _, parsed := range statement.Parse(text) {
		parsed = qualify(parsed, string(event.Schema))
		switch {
		case parsed.Kind == statement.Schema || parsed.Kind == statement.Unknown:
			if concerns(schema.Catalog, parsed, event) {
				err = d.define(ctx, parsed)
			}
		case len(parsed.Tables) > 0 || len(parsed.Functions) > 0:
			err = d.write(ctx, schema.Catalog, parsed, event)
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// xa follows an XA transaction. Its rows were invalidated when it was prepared and have been locked
// since, but what depends on a whole table is loaded without locks, so that is invalidated again.
func (d *decoder) xa(text string) (ends bool) {
	verb, id, _ := strings.Cut(strings.TrimPrefix(text, "XA "), " ")
	tables, known := d.prepared[id]
	delete(d.prepared, id)
	switch verb {
	case "END":
		if len(d.prepared) >= maxRemembered {
			clear(d.prepared)
		}
		d.prepared[id] = slices.Clone(d.written)
		return false
	case "COMMIT":
		if !known {
			for _, table := range d.source.LastSchema().Tables() {
				tables = append(tables, table.Name)
			}
		}
		for _, table := range tables {
			d.set.Changed(table)
		}
	}
	return true
}

// qualify returns a statement whose names all have their database. A name that is not UTF-8 is in
// the session's character set and matches nothing in the catalog, so the statement is then Unknown.
func qualify(parsed *statement.Statement, database string) *statement.Statement {
	qualified := statement.Statement{Kind: parsed.Kind, Tables: slices.Clone(parsed.Tables), Functions: slices.Clone(parsed.Functions)}
	for _, names := range [][]statement.Name{qualified.Tables, qualified.Functions} {
		for i, name := range names {
			if !utf8.ValidString(name.Database) || !utf8.ValidString(name.Name) {
				return &statement.Statement{Kind: statement.Unknown}
			}
			if name.Database == "" {
				names[i].Database = database
			}
		}
	}
	return &qualified
}

// concerns reports whether DDL, or a statement that was not understood, may be about our database.
func concerns(c *catalog.Catalog, parsed *statement.Statement, event *replication.QueryEvent) bool {
	if len(parsed.Tables) > 0 {
		return slices.ContainsFunc(parsed.Tables, func(name statement.Name) bool {
			canonical, ours := c.Canonical(name)
			return ours && !strings.HasPrefix(canonical, ownTables) || len(c.ForeignReach(name).Tables) > 0
		})
	}
	// A name that may be spelled in other ways cannot be looked for.
	plain := !strings.ContainsFunc(c.Database, func(r rune) bool { return r >= utf8.RuneSelf || r == '`' || r == '"' })
	return !plain || len(event.Schema) > 0 && isOurs(c, string(event.Schema)) ||
		bytes.Contains(bytes.ToLower(event.Query), []byte(strings.ToLower(c.Database))) ||
		slices.ContainsFunc(updatedDatabases(event.StatusVars), func(name string) bool { return isOurs(c, name) })
}

func isOurs(c *catalog.Catalog, database string) bool {
	_, ours := c.Canonical(statement.Name{Database: database})
	return ours
}

// write adds DML that was logged as a statement. What its triggers and functions write is not logged.
func (d *decoder) write(ctx context.Context, c *catalog.Catalog, parsed *statement.Statement, event *replication.QueryEvent) error {
	updated := updatedDatabases(event.StatusVars)
	if updated != nil && !slices.ContainsFunc(updated, func(name string) bool { return isOurs(c, name) }) {
		for _, name := range parsed.Tables {
			d.set.RetireReach(c.ForeignReach(name))
		}
		return nil
	}
	// Only the triggers of our own tables are in the catalog, and only if the account may see them.
	bounded := len(parsed.Functions) == 0
	for _, name := range parsed.Tables {
		canonical, ours := c.Canonical(name)
		if ours && strings.HasPrefix(canonical, ownTables) && len(parsed.Tables) == 1 {
			return nil
		}
		if bounded = bounded && ours && c.Table(canonical) != nil; bounded && !slices.Contains(d.written, canonical) {
			d.written = append(d.written, canonical)
		}
	}
	if bounded && d.triggersOf != c {
		held, err := grants.Read(ctx, d.source.DB)
		if err != nil {
			return fmt.Errorf("%w: %w", errCatalog, err)
		}
		d.triggersOf, d.seesTriggers = c, held.Has("TRIGGER", c.Database)
	}
	if bounded && d.seesTriggers {
		d.set.AddStatement(c, parsed)
	} else {
		d.set.RetireAll()
	}
	return nil
}

// define adds DDL. Its event can outrun its commit too. Rows are safe, since fills wait for its lock,
// but information_schema does not wait: a catalog that is loaded too early would be kept as the new one.
func (d *decoder) define(ctx context.Context, parsed *statement.Statement) error {
	committed, err := d.awaitCommit(ctx, parsed)
	if err != nil {
		return err
	}
	if !committed {
		d.unsettled, d.lastWait = append(d.unsettled, parsed), time.Now()
	}
	d.source.SchemaChanged()
	schema, err := d.schema(ctx)
	if err != nil {
		return err
	}
	d.set.AddStatement(schema.Catalog, parsed)
	// Earlier rows were read under a catalog in which these tables had other names or foreign keys.
	for _, name := range parsed.Tables {
		if canonical, ours := schema.Canonical(name); ours && schema.Table(canonical) != nil {
			d.set.RetireReach(schema.Table(canonical).Cascaded(anyChange))
		} else {
			d.set.RetireReach(schema.ForeignReach(name))
		}
	}
	return nil
}

// awaitCommit waits for the exclusive lock that DDL holds until it has committed, for the session's
// lock_wait_timeout at most. Unlike SELECT, SHOW does not queue behind later DDL or LOCK TABLES.
func (d *decoder) awaitCommit(ctx context.Context, parsed *statement.Statement) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*silence)
	defer cancel()
	for _, name := range parsed.Tables {
		_, err := d.source.DB.ExecContext(ctx, "SHOW CREATE TABLE "+quote(name.Database)+"."+quote(name.Name))
		// Any other answer, such as that there is no such table, comes after the lock or regardless of it.
		if number := rowset.ServerError(err); number == protocol.ER_LOCK_WAIT_TIMEOUT {
			return false, nil
		} else if err != nil && number == 0 {
			return false, fmt.Errorf("%w: %w", errCatalog, err)
		}
	}
	return true, nil
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// settleLate adds again the DDL that had not been seen to commit, which also makes up for the rows
// that have been read since under the wrong catalog.
func (d *decoder) settleLate(ctx context.Context) error {
	if len(d.unsettled) == 0 || time.Since(d.lastWait) < settleRetry {
		return nil
	}
	late := d.unsettled
	d.unsettled = nil
	for _, parsed := range late {
		if err := d.define(ctx, parsed); err != nil {
			return err
		}
	}
	return nil
}
