// Package sqlcache is the cache's database/sql front: a driver that wraps the MySQL driver.
//
// Applications do not import this package: they call cacheplugin.Cache.Connector.
//
// database/sql checks out a connection for every query, hit or not. So that a hit costs the database
// nothing, a connection here is dialled, and checked for liveness, only when something has to be sent.
package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// The pool for work that has no caller's connection: refreshes, audits, warm-ups.
const (
	ownConnections = 8
	ownIdleTime    = time.Minute
)

type connector struct {
	inner driver.Connector
	pool  *engine.Pool
	close func() error
}

// borrowed hides a connector's Close, which belongs to the application's pool.
type borrowed struct{ driver.Connector }

// Wrap returns inner with the cache in front of it. After an error, inner is still the caller's to close.
func Wrap(ctx context.Context, e *engine.Engine, inner driver.Connector) (driver.Connector, error) {
	switch inner.(type) {
	case nil:
		return nil, errors.New("the connector is nil")
	case *connector:
		return nil, errors.New("the connector already has a cache in front of it")
	}
	own := sql.OpenDB(borrowed{inner})
	own.SetMaxOpenConns(ownConnections)
	own.SetMaxIdleConns(ownConnections)
	own.SetConnMaxIdleTime(ownIdleTime)
	pool, err := e.Attach(ctx, own)
	if err != nil {
		_ = own.Close() // the first error is the cause
		return nil, err
	}
	// Tasks end when the cache or the application's pool is closed, whichever comes first.
	pool.Source.Tasks.Go(func(ctx context.Context) {
		<-ctx.Done()
		_ = own.Close() // nobody is there to tell
	})
	return &connector{inner: inner, pool: pool, close: sync.OnceValue(func() error {
		err := e.Detach(own)
		if closer, ok := inner.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
		return err
	})}, nil
}

// Connect implements driver.Connector.
func (c *connector) Connect(context.Context) (driver.Conn, error) {
	return &conn{link: link{connector: c.inner}, pool: c.pool}, nil
}

// Driver implements driver.Connector.
func (c *connector) Driver() driver.Driver { return c.inner.Driver() }

// Close is called by sql.DB.Close.
func (c *connector) Close() error { return c.close() }
