package rowkey

import (
	"cmp"
	"database/sql/driver"
	"strings"
	"unicode/utf8"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
)

// Compare returns the server's ascending order of two keys. known is false when it rests on a
// rule of the collation that we do not have.
func Compare(columns []*catalog.Column, a, b ID) (order int, known bool) {
	if len(columns) == 1 && columns[0].Class == catalog.Integer && a >= "0" && b >= "0" { // digits need no parsing
		return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(string(a), string(b))), true
	}
	for _, column := range columns {
		p, restA, okA := nextPart(a, column)
		q, restB, okB := nextPart(b, column)
		switch {
		case !okA || !okB:
			return 0, false
		case column.Class == catalog.Integer:
			order, known = p.number.compare(q.number), true
		case column.Class == catalog.Binary:
			order, known = strings.Compare(p.bytes, q.bytes), true
		case column.Class == catalog.Text && column.Collation != nil:
			order, known = column.Collation.Compare(p.bytes, q.bytes)
		default:
			return 0, false
		}
		if order != 0 {
			return order, known
		}
		a, b = restA, restB
	}
	return 0, true
}

// Match compares a stored value with an argument, neither NULL: order is zero when the server
// finds them equal. Only for an Integer column does its sign also answer < and >.
func Match(column *catalog.Column, stored, argument driver.Value) (order int, known bool) {
	if column.Class == catalog.Integer {
		n, okStored := storedInteger(stored)
		m, okArgument := integerArgument(argument)
		return n.compare(m), okStored && okArgument
	}
	have, okStored := view(stored)
	want, okArgument := stringArgument(column, argument)
	switch {
	case !okStored || !okArgument || column.Class == catalog.Other:
		return 0, false
	case column.Class == catalog.Binary:
		return strings.Compare(have, want), true
	case column.Class == catalog.Enum && have == "":
		// The mark of an invalid member, which an index finds for any string that is not a member.
		return 0, false
	case paddingMatters(column, have) || paddingMatters(column, want):
		return 0, false
	case have == want:
		return 0, column.Holds(want) && !strings.ContainsFunc(want, func(r rune) bool { return r > 0xFFFF })
	case column.Class == catalog.Enum && mayBeIndex(want):
		return 0, false
	case plain(column, have) && plain(column, want):
		order, _ = column.Collation.Compare(have, want)
		return order, true
	}
	return 0, false
}

// mayBeIndex reports whether text could be taken for the number of an ENUM's member, as it is
// when the server looks it up in an index.
func mayBeIndex(text string) bool { return strings.Trim(text, " +-0123456789") == "" }

// Fits reports whether inserting value stores something that "column = value" then finds, under
// every SQL mode. It is false when unsure.
func Fits(column *catalog.Column, value driver.Value) bool {
	if column.Generated {
		return false
	}
	switch column.Class {
	case catalog.Integer:
		n, ok := integerArgument(value)
		return ok && n.fits(column) && (n.magnitude != 0 || !column.AutoIncrement)
	case catalog.Binary:
		bytes, ok := stringArgument(column, value)
		return ok && binaryFits(column, bytes)
	case catalog.Text:
		text, ok := stringArgument(column, value)
		length := utf8.RuneCountInString(text)
		if column.Large {
			length *= utf8.UTFMax
		}
		if column.Fixed && length < column.Length && !padsSpace(column) {
			return false // PAD_CHAR_TO_FULL_LENGTH adds spaces that count
		}
		return ok && length <= column.Length && column.Holds(text) && !paddingMatters(column, text)
	}
	return false
}
