// Package rowkey turns a key into the identity of its row, for readers, writers and the binlog
// daemon alike. Every spelling that the server takes for the same row gets the same ID, or none.
//
// Values are normalised driver values: nil, int, int64, uint, uint64, bool, string or []byte. Any other is
// left to the server. Text is UTF-8 in both directions, so a connection must use utf8mb4. Under
// the SQL mode PAD_CHAR_TO_FULL_LENGTH the server finds no short value in a NO PAD CHAR column, so
// on such a connection an ID may select less than its row.
package rowkey

import (
	"database/sql/driver"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
)

// Verdict says what is known of the row that a key selects.
type Verdict uint8

// The verdicts.
const (
	// Unknown means that only the server can say which row this spelling selects.
	Unknown Verdict = iota
	// Exact means that the key selects the row with its ID, a row that has no ID, or no row.
	Exact
	// Impossible means that no row can equal the key. Inserting it may still store something, cut
	// down to size: see Fits.
	Impossible
)

// A part is one column's value: a number for an Integer, and otherwise bytes.
type part struct {
	number integer
	bytes  string // may alias the caller's []byte, so it must not outlive the call
}

// usualParts is how many parts fit on the stack: the most that MySQL allows in a key.
const usualParts = 16

// Of returns the identity that a statement's arguments select, one value a column. The ID is
// empty unless the verdict is Exact. Unknown wins over Impossible, since the server may raise an
// error for that part.
func Of(columns []*catalog.Column, values []driver.Value) (ID, Verdict) {
	if len(columns) == 0 || len(values) != len(columns) {
		return "", Unknown
	}
	if column := columns[0]; len(columns) == 1 && column.Class == catalog.Integer { // the usual key, quickly
		if n, ok := integerArgument(values[0]); ok && !n.negative && n.fits(column) {
			return ID(strconv.FormatUint(n.magnitude, 10)), Exact
		}
	}
	parts, possible := make([]part, 0, usualParts), true
	for i, column := range columns {
		p, verdict := argumentPart(column, values[i])
		if verdict == Unknown {
			return "", Unknown
		}
		parts, possible = append(parts, p), possible && verdict == Exact
	}
	if !possible {
		return "", Impossible
	}
	return encode(columns, parts), Exact
}

// Stored returns the identity of a key as the server returned it. ok is false when the key is
// not plain: such a row must never be cached, although an Exact key may select it.
func Stored(columns []*catalog.Column, values []driver.Value) (id ID, ok bool) {
	if len(columns) == 0 || len(values) != len(columns) {
		return "", false
	}
	parts := make([]part, 0, usualParts)
	for i, column := range columns {
		p, ok := storedPart(column, values[i])
		if !ok {
			return "", false
		}
		parts = append(parts, p)
	}
	return encode(columns, parts), true
}

func argumentPart(column *catalog.Column, value driver.Value) (part, Verdict) {
	if value == nil {
		return part{}, Impossible
	}
	switch column.Class {
	case catalog.Integer:
		if n, ok := integerArgument(value); ok {
			return part{number: n}, exactIf(n.fits(column))
		}
	case catalog.Binary:
		if bytes, ok := stringArgument(column, value); ok {
			return part{bytes: bytes}, exactIf(binaryFits(column, bytes))
		}
	case catalog.Text:
		text, ok := stringArgument(column, value)
		if !ok || !plain(column, text) || paddingMatters(column, text) {
			break
		}
		text = column.Collation.Trim(text)
		// Under other collations a shorter string can equal a longer one, as "ß" does "ss".
		if fits := utf8.RuneCountInString(text) <= column.Length; fits || column.Collation.OneToOne {
			return part{bytes: text}, exactIf(fits)
		}
	}
	return part{}, Unknown
}

func storedPart(column *catalog.Column, value driver.Value) (part, bool) {
	switch column.Class {
	case catalog.Integer:
		n, ok := storedInteger(value)
		return part{number: n}, ok && n.fits(column)
	case catalog.Binary:
		bytes, ok := view(value)
		return part{bytes: bytes}, ok && binaryFits(column, bytes)
	case catalog.Text:
		if text, ok := view(value); ok && plain(column, text) {
			if column.Fixed { // padded under PAD_CHAR_TO_FULL_LENGTH
				text = strings.TrimRight(text, " ")
			}
			return part{bytes: column.Collation.Trim(text)}, true
		}
	}
	return part{}, false
}

func exactIf(possible bool) Verdict {
	if possible {
		return Exact
	}
	return Impossible
}

// stringArgument returns an argument that the server surely takes as a string of column's kind.
func stringArgument(column *catalog.Column, value driver.Value) (s string, ok bool) {
	switch v := value.(type) {
	case string:
		s, ok = v, utf8.ValidString(v)
	case []byte:
		// Bytes may or may not be compared as text, and the driver sends a nil slice as NULL.
		s, _ = view(value)
		ok = column.Class == catalog.Binary && v != nil
	}
	return s, ok && (s != "" || !column.EmptyMayBeNull)
}

// view returns the bytes of a string or []byte without copying them.
func view(value driver.Value) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case []byte:
		return unsafe.String(unsafe.SliceData(v), len(v)), true
	}
	return "", false
}

func plain(column *catalog.Column, text string) bool {
	return column.Collation != nil && column.Collation.Plain(text)
}

// paddingMatters reports whether text ends in a space that the column drops and its collation may
// count. Whether such text matches depends on the query's plan.
func paddingMatters(column *catalog.Column, text string) bool {
	return (column.Fixed || column.Class == catalog.Enum) && !padsSpace(column) && strings.HasSuffix(text, " ")
}

func padsSpace(column *catalog.Column) bool {
	return column.Collation != nil && column.Collation.PadSpace
}

func binaryFits(column *catalog.Column, bytes string) bool {
	return len(bytes) == column.Length || len(bytes) < column.Length && !column.Fixed
}
