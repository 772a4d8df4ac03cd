package rowkey

import (
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/rowid"
)

// ID is a row's identity within its table: its key's parts, joined by ":". An integer is in
// decimal, a binary string in hex, and text in its collation's canonical form with "%XX" for
// spaces, control bytes and any of "%:|{}". An empty string is a lone "%", so no ID is empty.
// The form cannot change, since IDs are part of Redis keys and of queued writes.
type ID = rowid.ID

// NoRow is an ID that no row has. It does not decode, so it selects nothing.
const NoRow = rowid.NoRow

const (
	separator = ":"
	emptyPart = "%"
	hexDigits = "0123456789abcdef"
)

func needsEscape(b byte) bool {
	return b <= ' ' || b == 0x7F || b == '%' || b == ':' || b == '|' || b == '{' || b == '}'
}

// encode allocates once.
func encode(columns []*catalog.Column, parts []part) ID {
	size := 0
	for i, column := range columns {
		size += maxLength(column, parts[i].bytes) + len(separator)
	}
	var id strings.Builder
	id.Grow(size)
	for i, column := range columns {
		if i > 0 {
			id.WriteString(separator)
		}
		switch bytes := parts[i].bytes; {
		case column.Class == catalog.Integer:
			parts[i].number.writeTo(&id)
		case bytes == "":
			id.WriteString(emptyPart)
		case column.Class == catalog.Binary:
			writeHex(&id, bytes)
		default:
			for j := range len(bytes) {
				if needsEscape(bytes[j]) {
					id.WriteByte('%')
					writeHex(&id, bytes[j:j+1])
				} else {
					id.WriteByte(column.Collation.Fold(bytes[j]))
				}
			}
		}
	}
	return ID(id.String())
}

func maxLength(column *catalog.Column, bytes string) int {
	switch column.Class {
	case catalog.Integer:
		return maxIntegerLength
	case catalog.Binary:
		return max(2*len(bytes), len(emptyPart))
	}
	length := max(len(bytes), len(emptyPart))
	for i := range len(bytes) {
		if needsEscape(bytes[i]) {
			length += 2
		}
	}
	return length
}

func writeHex(b *strings.Builder, bytes string) {
	for i := range len(bytes) {
		b.WriteByte(hexDigits[bytes[i]>>4])
		b.WriteByte(hexDigits[bytes[i]&0xF])
	}
}

// nextPart decodes the first part of id, which belongs to column.
func nextPart(id ID, column *catalog.Column) (p part, rest ID, ok bool) {
	text, after, _ := strings.Cut(string(id), separator)
	switch {
	case column.Class == catalog.Integer:
		p.number, ok = parseInteger(text)
	case text == emptyPart:
		ok = true
	case column.Class == catalog.Binary:
		bytes, err := hex.DecodeString(text)
		p.bytes, ok = string(bytes), err == nil
	default:
		var err error
		p.bytes, err = url.PathUnescape(text)
		ok = err == nil
	}
	return p, ID(after), ok && text != ""
}
