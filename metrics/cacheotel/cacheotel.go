// Package cacheotel says on OpenTelemetry spans how queries were answered.
//
//	cache := cacheplugin.New(cacheplugin.Config{Redis: rdb, Observe: cacheotel.Observe})
package cacheotel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/cacheplugin/cacheplugin"
)

// Observe sets attributes on the span in a query's context. With a tracing plugin for GORM that is
// the query's own span. A span that covers several queries keeps the attributes of the last.
//
// The attributes are cacheplugin.table, .source, .hit, .reason, .missed_keys (a count) and
// .duration_seconds. None holds a key or a row's value.
func Observe(ctx context.Context, outcome cacheplugin.Outcome) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		// Empty ones are set too, lest an earlier query's remain.
		span.SetAttributes(
			attribute.String("cacheplugin.table", outcome.Table),
			attribute.String("cacheplugin.source", outcome.Source.String()),
			attribute.Bool("cacheplugin.hit", outcome.Hit()),
			attribute.String("cacheplugin.reason", outcome.Reason.String()),
			attribute.Int("cacheplugin.missed_keys", len(outcome.Missed)),
			attribute.Float64("cacheplugin.duration_seconds", outcome.Duration.Seconds()),
		)
	}
}
