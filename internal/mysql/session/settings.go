// Package session asks the server how its connections behave, and what they are doing.
package session

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// Settings is how a new connection of the pool behaves.
type Settings struct {
	// Shape covers all that can make the same row read differently: the server, character sets,
	// time zones and the driver's handling of times.
	Shape uint64
	// Location is the driver's for the times that it parses.
	Location *time.Location
	// Interpolates is set when the driver sends arguments inside the text, and so gets text back.
	Interpolates bool
	// FullUnicode is set when text travels as utf8mb4 in both directions.
	FullUnicode bool
	// LockWait is how long a statement waits for a row lock.
	LockWait time.Duration
	// KeepsZeroKeys is set when inserting 0 in an auto-increment column stores 0.
	KeepsZeroKeys bool
	ReadOnly      bool
	// Odd names a setting under which no read is cached, and the rows of a write are not searched for.
	Odd string
	State
}

// Probe asks a connection rather than parsing a DSN, which also covers wrapped drivers.
func Probe(ctx context.Context, conn rowset.Querier, mariaDB bool) (Settings, error) {
	const exact = 1.2345678 // The text protocol gives a FLOAT six digits.
	set, err := conn.Query(ctx, "SELECT CAST(? AS FLOAT), @@read_only, @@sql_mode, "+isolation(mariaDB)+
		", @@innodb_lock_wait_timeout, @@sql_select_limit > 1000000000, "+
		"@@character_set_client, @@character_set_connection, @@character_set_results, "+
		"CAST('2020-01-15 12:00:00' AS DATETIME), "+
		"@@time_zone, @@system_time_zone, @@server_id, @@hostname, @@port, @@datadir LIMIT 1", []any{exact}, false)
	if err != nil {
		return Settings{}, fmt.Errorf("reading the session's settings: %w", err)
	}
	if len(set.Rows) != 1 {
		return Settings{}, fmt.Errorf("reading the session's settings: %d rows", len(set.Rows))
	}
	const atFloat, atReadOnly, atMode, atIsolation, atLockWait, atUnlimited, atCharsets, atTime = 0, 1, 2, 3, 4, 5, 6, 9
	row, text := set.Rows[0], set.Texts(0)
	lockWait, _ := strconv.Atoi(text[atLockWait]) // The variable is an integer.
	settings := Settings{
		Location:      time.UTC,
		Interpolates:  row[atFloat] != float32(exact),
		FullUnicode:   slices.Equal(text[atCharsets:atTime], []string{"utf8mb4", "utf8mb4", "utf8mb4"}),
		LockWait:      time.Duration(lockWait) * time.Second,
		KeepsZeroKeys: strings.Contains(text[atMode], "NO_AUTO_VALUE_ON_ZERO"),
		ReadOnly:      isOn(text[atReadOnly]),
	}
	if settings.State, err = ReadState(ctx, conn, mariaDB); err != nil {
		return Settings{}, err
	}
	if parsed, ok := row[atTime].(time.Time); ok {
		settings.Location = parsed.Location()
	}
	settings.Shape = xxh3.Hash(appendOffsets([]byte(strings.Join(text[atCharsets:], "\x00")), settings.Location))
	switch {
	case settings.ManualCommit:
		settings.Odd = "autocommit is off, or completion_type is set"
	case text[atIsolation] == "READ-UNCOMMITTED":
		settings.Odd = "the isolation level is READ UNCOMMITTED"
	case strings.Contains(text[atMode], "PAD_CHAR_TO_FULL_LENGTH"):
		settings.Odd = "sql_mode has PAD_CHAR_TO_FULL_LENGTH"
	case !isOn(text[atUnlimited]):
		settings.Odd = "sql_select_limit is set"
	}
	return settings, nil
}

// appendOffsets describes a location by its offset in every week of two centuries. Its name would
// not do, since each machine has its own "Local", and zones that agree today often did not before.
func appendOffsets(out []byte, location *time.Location) []byte {
	for t := time.Date(1880, 1, 1, 0, 0, 0, 0, time.UTC).In(location); t.Year() < 2080; t = t.Add(7 * 24 * time.Hour) {
		_, offset := t.Zone()
		out = binary.AppendVarint(out, int64(offset))
	}
	return out
}
