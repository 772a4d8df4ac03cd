package binlog

import (
	"context"
	"fmt"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/invalidation"
)

// follow reads the log from the checkpoint or, after a gap, from its end. It returns only errors.
//
// A row's event can outrun its commit, but the row is locked until then, and no fill gets past a
// lock. So rows are invalidated as soon as they are read.
func (s *Subscriber) follow(ctx context.Context, pool *engine.Pool, seat *seat, reload *reloader, missed *gap) error {
	l, err := dial(ctx, s.mysql)
	if err != nil {
		return err
	}
	defer l.close()
	head, err := l.head()
	if err != nil {
		return err
	}
	from, ttl := s.progress.checkpoint(), s.options.Defaults.TTL
	switch {
	case missed != nil:
		// The end is found first, so that every change is either before the retirement or in the stream.
		from = checkpoint{Server: head.server, position: head.position, AsOf: head.seen}
	case from.Server != head.server:
		return gapf("the checkpoint is from server %s, and this is %s", from.Server, head.server)
	}
	d := newDecoder(pool.Source, from, func(missed *gap) {
		s.resets.Add(1)
		s.logger.Warn("cacheplugin: retiring the whole cache", "cause", missed)
	})
	defer d.close()
	if missed != nil {
		d.miss(missed)
		if err := s.flush(ctx, pool, d, nil); err != nil {
			return err
		}
		s.progress.resume(from)
	}
	if err := s.progress.observe(head); err != nil {
		return err
	}
	if err := l.dump(from.position); err != nil {
		return err
	}

	for announced := false; ; {
		if err := l.next(); err != nil {
			return err
		}
		if err := d.read(ctx, l); err != nil {
			return err
		}
		// Whatever has arrived goes in one batch, and a transaction is read to its end, so that a
		// very large one retires its tables instead of naming each row.
		if !d.due || !l.drained() {
			continue
		}
		if err := s.flush(ctx, pool, d, reload); err != nil {
			return err
		}
		if len(d.unsettled) == 0 {
			s.progress.advance(d.done)
		}
		if s.progress.overdue(ttl) {
			return gapf("the subscriber is more than the TTL of %v behind", ttl)
		}
		if announced {
			continue
		}
		if missed != nil { // at once, lest the next failure retire everything again
			if _, err := seat.hold(ctx, s.progress.checkpoint()); err != nil {
				return err
			}
		}
		announced = true
		s.setState(true, true, nil)
		s.logger.Info("cacheplugin: following the binary log", "server", from.Server, "file", from.File, "offset", from.Offset)
	}
}

// flush invalidates what has been decoded.
func (s *Subscriber) flush(ctx context.Context, pool *engine.Pool, d *decoder, reload *reloader) error {
	if err := d.settleLate(ctx); err != nil {
		return err
	}
	if !d.set.Empty() {
		cached, schema := reload.cached(ctx, &d.set), pool.Source.LastSchema()
		outdated, err := pool.Invalidator.Follow(ctx, &d.set, schema)
		if err != nil {
			return fmt.Errorf("invalidating in Redis: %w", err)
		}
		if outdated { // nothing has to be redone, since the DDL is in the log too
			pool.Source.Outdate(schema)
		}
		reload.add(cached)
	}
	s.events.Add(d.events)
	s.rows.Add(d.rows)
	d.set, d.due, d.events, d.rows = invalidation.Set{}, false, 0, 0
	return nil
}
