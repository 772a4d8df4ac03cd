package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/redis/go-redis/v9"
)

// drain returns the seconds that a new daemon takes, from its launch, to get through what has been
// logged, and its peak memory.
func (s *site) drain() (seconds, megabytes float64) {
	await := s.mark()
	began := time.Now()
	d := s.start()
	defer d.stop()
	await()
	return time.Since(began).Seconds(), d.peakMB()
}

// deleter is the usual handler: one DEL a row.
type deleter struct {
	canal.DummyEventHandler
	client *redis.Client
	left   int
	done   chan struct{}
}

func (h *deleter) OnRow(e *canal.RowsEvent) error {
	if e.Table.Name != "items" {
		return nil
	}
	err := h.client.Del(context.Background(), fmt.Sprint("items:", e.Rows[0][0])).Err()
	if h.left--; h.left == 0 {
		close(h.done)
	}
	return err
}

// backlog has both read the same single-row transactions. Both times include connecting.
func (s *site) backlog() {
	changes := scaled(100_000)
	config := canal.NewDefaultConfig()
	config.Addr, config.User, config.Dump.ExecutionPath, config.Logger = s.mysql.Addr(), "root", "", slog.New(slog.DiscardHandler)
	peer := must(canal.NewCanal(config))
	defer peer.Close()
	s.exec(fmt.Sprintf("CREATE PROCEDURE churn() BEGIN DECLARE i INT DEFAULT 0; WHILE i < %d DO "+
		"UPDATE items SET v = v + 1 WHERE id = i %% %d + 1; SET i = i + 1; END WHILE; END", changes, items), "UPDATE items SET v = 0")
	s.follow().stop()
	from := must(peer.GetMasterPos())
	s.exec("CALL churn()")
	ours, _ := s.drain()

	handler := &deleter{client: s.redis.Client(), left: changes, done: make(chan struct{})}
	peer.SetEventHandler(handler)
	began, failed := time.Now(), make(chan error, 1)
	go func() { failed <- peer.RunFrom(from) }()
	select {
	case <-handler.done:
	case err := <-failed:
		check(err)
	}
	theirs := time.Since(began).Seconds()
	report("backlog of single-row changes, canal", "%.0f/s", float64(changes)/theirs, "")
	report("backlog of single-row changes, cacheplugind", "%.0f/s", float64(changes)/ours, "")
	report("  ratio", "%.1fx", theirs/ours, "2x or more")
}

func (s *site) large() {
	rows := scaled(1_000_000)
	s.exec(fill("large", rows))
	s.drain()
	measure := func(name, target string, statements ...string) {
		s.exec(statements...)
		seconds, megabytes := s.drain()
		report(fmt.Sprintf("%s of %d rows", name, rows), "%.0f rows/s", float64(rows)/seconds, target)
		report("  peak memory", "%.0f MB", megabytes, "under 100 MB")
	}
	const update = "UPDATE large SET v = v + 1"
	measure("one update", "250,000 or more", update)
	if !s.mysql.IsMariaDB() {
		measure("one compressed update", "", "SET binlog_transaction_compression = ON", update)
	}
}
