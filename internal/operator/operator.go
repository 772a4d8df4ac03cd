// Package operator looks at a cache from outside its instances, for cacheplugind's commands.
package operator

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/mysql/sidepool"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statetable"
)

// ErrNotInUse says that no instance keeps the database's cache in this Redis under this prefix.
var ErrNotInUse = errors.New("this is not a cache that instances use")

// Cache is one database's cache. Its Engine must be closed.
type Cache struct{ *engine.Pool }

// Open joins the cache of a database. Unless adopt is set, it must be one that instances use: to join with
// the wrong prefix would act on nothing, and with the wrong Redis would retire every entry of the right one.
func Open(ctx context.Context, connector driver.Connector, options engine.Options, adopt bool) (Cache, error) {
	e, err := engine.New(options)
	if err != nil {
		return Cache{}, err
	}
	if !adopt && !options.DisableStateTable {
		err = checkInUse(ctx, connector, e.Client)
	}
	var pool *engine.Pool
	if err == nil {
		pool, err = e.Attach(connector).Open(ctx)
	}
	if err != nil {
		_ = e.Close() // The first error is the cause.
	}
	return Cache{pool}, err
}

func checkInUse(ctx context.Context, connector driver.Connector, client *cache.Client) error {
	pools := sidepool.New(connector, 0)
	defer pools.Close()
	var database sql.NullString
	err := pools.Control.With(func(db *sql.DB) error { return db.QueryRowContext(ctx, "SELECT DATABASE()").Scan(&database) })
	if err != nil {
		return fmt.Errorf("using MySQL: %w", err)
	} else if !database.Valid {
		return errors.New("the DSN names no database")
	}
	state := statetable.Table{Pool: pools.Control, Database: database.String, Prefix: client.Prefix}
	// After a restart or a failover, a running instance records the new Redis within a lease.
	for deadline := time.Now().Add(cache.Lease); ; {
		recorded, found, err := state.Read(ctx)
		if err != nil {
			return fmt.Errorf("reading %s: %w", statetable.Name, err)
		} else if !found {
			return fmt.Errorf("%w: none has used the prefix %q on database %q", ErrNotInUse, client.Prefix, database.String)
		}
		actual, err := client.Identify(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("using Redis: %w", err)
		case actual == recorded.Redis:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%w: they use another Redis, or none has run since this one restarted", ErrNotInUse)
		}
		if err := background.Sleep(ctx, cache.Lease/10); err != nil {
			return err
		}
	}
}
