package engine

import (
	"context"

	"github.com/cacheplugin/cacheplugin/invalidation"
)

// Execute runs one of the application's writes, unless it would repeat increments that are queued.
func (p *Pool) Execute(ctx context.Context, w invalidation.Write) error {
	if p.queues != nil {
		queued := func(table string) bool { return p.Engine.rules(p.Source.LastSchema(), table).WriteBehind }
		for _, o := range p.Invalidator.Overwrites(ctx, w, queued) {
			if err := p.queues.Admit(ctx, o); err != nil {
				return err
			}
		}
	}
	return p.Invalidator.Execute(ctx, w)
}
