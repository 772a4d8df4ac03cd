package cacheplugin

import (
	"context"
	"reflect"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// Skip is a GORM scope that sends one query, and its preloads, to the database:
//
//	db.Scopes(cacheplugin.Skip).First(&product, 42)
func Skip(db *gorm.DB) *gorm.DB {
	db.Statement.Context = WithSkip(db.Statement.Context)
	return db
}

// WithSkip returns a context whose reads go to the database. Its writes are invalidated as usual.
func WithSkip(ctx context.Context) context.Context {
	return engine.WithControls(ctx, func(c *engine.Controls) { c.Skip = true })
}

// WithObserver returns a context whose queries tell observe how they were answered, and if not from
// the cache, why not. It is called on the query's goroutine, before a bypassed query is sent.
func WithObserver(ctx context.Context, observe func(Outcome)) context.Context {
	return engine.WithControls(ctx, func(c *engine.Controls) {
		c.AddObserver(func(o stats.Outcome) { observe(outcomeOf(o)) })
	})
}

// WithFallback returns a context whose lookups into a *T yield a shallow copy of value when the row
// is not cached and the database fails. The Outcome's source is then Fallback.
func WithFallback[T any](ctx context.Context, value T) context.Context {
	return engine.WithControls(ctx, func(c *engine.Controls) { c.Fallback = reflect.ValueOf(&value).Elem() })
}
