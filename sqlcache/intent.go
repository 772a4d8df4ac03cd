package sqlcache

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// intent is what the GORM front says of a query that it sends through database/sql.
type intent struct {
	engine *engine.Engine
	kind   intentKind
	// source is set if the query may have been sent to a replica, and is the cache of its primary.
	source *engine.Attachment
}

type intentKind uint8

const (
	// offered is a query that the cache has not looked at, and offeredBound one on a pinned connection.
	offered intentKind = iota + 1
	offeredBound
	// declined is a query that the cache has counted as a bypass already.
	declined
	// ownQuery is one of the cache's, and ownPrepared one that has to use the binary protocol.
	ownQuery
	ownPrepared
)

type intentKey struct{}

func (c *Connector) intentOf(ctx context.Context) intentKind {
	stated, _ := ctx.Value(intentKey{}).(intent)
	switch {
	case stated.engine == c.Attachment.Engine || stated.kind >= ownQuery:
		return stated.kind
	case c.adopted:
		return declined
	}
	return offered
}

// Offer returns a context whose query the cache answers if it can, on whichever connection it gets. With
// bound set it is only counted.
func Offer(ctx context.Context, e *engine.Engine, bound bool) context.Context {
	if bound {
		return context.WithValue(ctx, intentKey{}, intent{engine: e, kind: offeredBound})
	}
	return context.WithValue(ctx, intentKey{}, intent{engine: e, kind: offered})
}

// OfferOnReplica returns a context whose query is only counted, and whose writes are the source's to invalidate.
func OfferOnReplica(ctx context.Context, source *Connector) context.Context {
	return context.WithValue(ctx, intentKey{}, intent{source.Attachment.Engine, offeredBound, source.Attachment})
}

func (c *Connector) sourceOf(ctx context.Context) *engine.Attachment {
	if stated, _ := ctx.Value(intentKey{}).(intent); stated.engine == c.Attachment.Engine {
		return stated.source
	}
	return nil
}

// Decline returns a context whose query goes to the database, and is not counted again.
func (c *Connector) Decline(ctx context.Context) context.Context {
	if c == nil || c.adopted {
		return ctx
	}
	return context.WithValue(ctx, intentKey{}, intent{engine: c.Attachment.Engine, kind: declined})
}

// Loader runs the cache's own queries on a pool that has a Connector, so that its limits hold for them.
type Loader struct{ DB *sql.DB }

// Query implements rowset.Querier.
func (l Loader) Query(ctx context.Context, text string, args []any, prepare bool) (*rowset.Set, error) {
	own := intent{kind: ownQuery}
	if prepare {
		own.kind = ownPrepared
	}
	return rowset.SQL{Handle: l.DB}.Query(context.WithValue(ctx, intentKey{}, own), text, args, false)
}

// enquiry is the value of a ping that only asks whether an Engine is in front of the pool.
type enquiry struct {
	engine *engine.Engine
	found  atomic.Pointer[Connector]
}

type enquiryKey struct{}

// wrapped returns the Connector that a pool was opened over, also behind other wrappers, if a ping can tell.
func wrapped(e *engine.Engine, db *sql.DB) *Connector {
	asked := &enquiry{engine: e}
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), enquiryKey{}, asked), pingTime)
	defer cancel()
	if stats := db.Stats(); stats.MaxOpenConnections == 0 || stats.InUse < stats.MaxOpenConnections {
		_ = db.PingContext(ctx) // After a failure the pool is adopted, which finds a Connector right beneath it.
	}
	return asked.found.Load()
}

// Ping implements driver.Pinger.
func (c *conn) Ping(ctx context.Context) error {
	if asked, _ := ctx.Value(enquiryKey{}).(*enquiry); asked != nil && asked.engine == c.front.Attachment.Engine {
		asked.found.Store(c.front)
		return nil
	}
	return c.link.Ping(ctx)
}
