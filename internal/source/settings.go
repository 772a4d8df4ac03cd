package source

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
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
	// GapLocks is set at REPEATABLE READ and above.
	GapLocks bool
	// SafeNowait is set when a failed NOWAIT leaves its transaction alive.
	SafeNowait bool
	// KeepsZeroKeys is set when inserting 0 in an auto-increment column stores 0.
	KeepsZeroKeys bool
	ReadOnly      bool
	// Odd names a setting under which no read is cached and no write is wrapped.
	Odd string
}

// probe asks a connection rather than parsing a DSN, which also covers wrapped drivers.
func probe(ctx context.Context, db *sql.DB, mariaDB bool) (Settings, error) {
	isolation := "@@transaction_isolation"
	if mariaDB {
		isolation = "@@tx_isolation"
	}
	// In a transaction, so that a proxy asks the primary.
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return Settings{}, err
	}
	defer func() { _ = tx.Rollback() }() // it only read

	const exact = 1.2345678 // the text protocol gives a FLOAT six digits
	set, err := rowset.SQL{Handle: tx}.Query(ctx, "SELECT CAST(? AS FLOAT), @@autocommit, @@read_only, @@sql_mode, "+isolation+
		", @@innodb_rollback_on_timeout, @@sql_select_limit > 1000000000, "+
		"@@character_set_client, @@character_set_connection, @@character_set_results, "+
		"CAST('2020-01-15 12:00:00' AS DATETIME), "+
		"@@time_zone, @@system_time_zone, @@server_id, @@hostname, @@port, @@datadir LIMIT 1", []any{exact}, false)
	if err != nil {
		return Settings{}, fmt.Errorf("reading the session's settings: %w", err)
	}
	if len(set.Rows) != 1 {
		return Settings{}, fmt.Errorf("reading the session's settings: %d rows", len(set.Rows))
	}
	row := set.Rows[0]
	text := make([]string, len(row))
	for i, value := range row {
		if bytes, ok := value.([]byte); ok {
			value = string(bytes)
		}
		text[i] = fmt.Sprint(value)
	}
	on := func(i int) bool { return text[i] != "0" && text[i] != "OFF" && text[i] != "false" }
	settings := Settings{
		Location:      time.UTC,
		Interpolates:  row[0] != float32(exact),
		FullUnicode:   text[7] == "utf8mb4" && text[8] == "utf8mb4" && text[9] == "utf8mb4",
		GapLocks:      !strings.HasPrefix(text[4], "READ-"),
		SafeNowait:    !mariaDB || !on(5),
		KeepsZeroKeys: strings.Contains(text[3], "NO_AUTO_VALUE_ON_ZERO"),
		ReadOnly:      on(2),
	}
	if parsed, ok := row[10].(time.Time); ok {
		settings.Location = parsed.Location()
	}
	settings.Shape = xxh3.Hash(appendOffsets([]byte(strings.Join(text[7:], "\x00")), settings.Location))
	switch {
	case !on(1):
		settings.Odd = "autocommit is off"
	case strings.Contains(text[3], "PAD_CHAR_TO_FULL_LENGTH"):
		settings.Odd = "sql_mode has PAD_CHAR_TO_FULL_LENGTH"
	case !on(6):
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
