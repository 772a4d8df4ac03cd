package lookup

import (
	"context"
	"errors"

	"github.com/cacheplugin/cacheplugin/internal/mysql/errcode"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
	"github.com/cacheplugin/cacheplugin/internal/stats"
)

// ask sends the caller's own query.
func ask(ctx context.Context, q *Query, call Call) (*rowset.Set, error) {
	return call.Conn.Query(ctx, q.Text, call.Args, call.Prepared)
}

// passOn answers with the caller's own query, which is right whatever the schema has become. Unlike
// a bypass it waits for its turn, since it stands in for every lookup while the cache is cold.
func (t *table) passOn(ctx context.Context, q *Query, call Call) (result Result, _ stats.Outcome, err error) {
	outcome := stats.Outcome{Table: t.def.Name, Source: stats.Database, Reason: stats.RedisUnavailable}
	err = t.rules.Limiter.Do(ctx, func() (err error) {
		result.set, err = ask(ctx, q, call)
		return err
	})
	if errcode.Refused(err) || errors.Is(err, ErrSessionChanged) { // This is no outage, so no fallback may hide it.
		outcome.Source = stats.Bypass
		return Result{}, outcome, nil
	}
	t.text.cache.Counters.Loads.Add(1)
	t.text.cache.Counters.Misses.Add(1)
	return result, outcome, err
}
