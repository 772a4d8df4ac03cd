package testserver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// StartReplica returns a Private, asynchronous replica of m, which must be
// Private too. It has m's flavor and Args, replays m's binary log from the
// start, and has caught up on return. The caller must Close it.
func (m *MySQL) StartReplica(ctx context.Context) (*MySQL, error) {
	if m.proc == nil {
		return nil, ErrNotPrivate
	}
	replica, err := startMysqld(ctx, m.proc.prog, m.args, true)
	if err != nil {
		return nil, err
	}
	if err := replica.follow(ctx, m); err != nil {
		return nil, errors.Join(fmt.Errorf("testserver: replicating %s: %w", m.addr, err), replica.Close())
	}
	return replica, nil
}

func (m *MySQL) follow(ctx context.Context, source *MySQL) error {
	change, word := "CHANGE REPLICATION SOURCE", "SOURCE"
	if m.mariaDB {
		change, word = "CHANGE MASTER", "MASTER"
	}
	change += fmt.Sprintf(" TO %[1]s_HOST='%[2]s', %[1]s_PORT=%[3]s, %[1]s_USER='%[4]s', %[1]s_CONNECT_RETRY=1",
		word, loopback, source.proc.port, source.account.User)
	// Args may have given both servers the same id, which stops replication.
	if err := m.exec(ctx, "SET GLOBAL server_id = "+m.proc.port.String(), change, "START REPLICA"); err != nil {
		return err
	}

	// Waiting for a marker to arrive works alike on every flavor.
	marker, err := source.NewDatabase(ctx)
	if err != nil {
		return err
	}
	if err := m.awaitDatabase(ctx, marker, true); err != nil {
		return err
	}
	if err := source.DropDatabase(ctx, marker); err != nil {
		return err
	}
	return m.awaitDatabase(ctx, marker, false)
}

func (m *MySQL) awaitDatabase(ctx context.Context, name string, want bool) error {
	return m.admin(func(db *sql.DB) error {
		return poll(ctx, func(ctx context.Context) error {
			var exists bool
			err := db.QueryRowContext(ctx,
				"SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = ?", name).Scan(&exists)
			if err == nil && exists != want {
				return errors.New("the replica is behind")
			}
			return err
		})
	})
}
