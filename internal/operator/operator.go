// Package operator looks at a cache from outside its instances, for cacheplugind's commands.
package operator

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/background"
	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/store"
	"github.com/cacheplugin/cacheplugin/internal/trust"
)

// ErrNotInUse says that no instance keeps the database's cache in this Redis under this prefix.
var ErrNotInUse = errors.New("this is not a cache that instances use")

// Cache is one database's cache. Its Engine must be closed.
type Cache struct{ *engine.Pool }

// Open joins the cache of db. Unless adopt is set, it must be one that instances use: to join with
// the wrong prefix would act on nothing, and with the wrong Redis would retire every entry of the right one.
func Open(ctx context.Context, db *sql.DB, options engine.Options, adopt bool) (Cache, error) {
	e, err := engine.New(options)
	if err != nil {
		return Cache{}, err
	}
	if !adopt && !options.DisableWitness {
		err = checkInUse(ctx, db, e.Store)
	}
	var pool *engine.Pool
	if err == nil {
		pool, err = e.Attach(ctx, db)
	}
	if err != nil {
		_ = e.Close() // the first error is the cause
	}
	return Cache{pool}, err
}

func checkInUse(ctx context.Context, db *sql.DB, s *store.Store) error {
	var database sql.NullString
	if err := db.QueryRowContext(ctx, "SELECT DATABASE()").Scan(&database); err != nil {
		return fmt.Errorf("using MySQL: %w", err)
	} else if !database.Valid {
		return errors.New("the DSN names no database")
	}
	witness := trust.Witness{With: func(use func(*sql.DB) error) error { return use(db) }, Database: database.String, Prefix: s.Prefix()}
	// After a restart or a failover, a running instance records the new Redis within a lease.
	for deadline := time.Now().Add(store.Lease); ; {
		recorded, found, err := witness.Recorded(ctx)
		if err != nil {
			return fmt.Errorf("reading %s: %w", trust.Table, err)
		} else if !found {
			return fmt.Errorf("%w: none has used the prefix %q on database %q", ErrNotInUse, s.Prefix(), database.String)
		}
		actual, err := s.Identify(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("using Redis: %w", err)
		case actual == recorded:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%w: they use another Redis, or none has run since this one restarted", ErrNotInUse)
		}
		if err := background.Sleep(ctx, store.Lease/10); err != nil {
			return err
		}
	}
}
