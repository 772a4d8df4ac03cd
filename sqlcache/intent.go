package sqlcache

import (
	"context"
	"database/sql"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// intent is what the GORM front says of a query that it sends through database/sql.
type intent struct {
	engine *engine.Engine
	kind   intentKind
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
		return context.WithValue(ctx, intentKey{}, intent{e, offeredBound})
	}
	return context.WithValue(ctx, intentKey{}, intent{e, offered})
}

// Decline returns a context whose query goes to the database, and is not counted again.
func (c *Connector) Decline(ctx context.Context) context.Context {
	if c == nil || c.adopted {
		return ctx
	}
	return context.WithValue(ctx, intentKey{}, intent{c.Attachment.Engine, declined})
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
