package rowkey

import (
	"cmp"
	"database/sql/driver"
	"strconv"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
)

// An integer spans both int64 and uint64. Zero is never negative.
type integer struct {
	negative  bool
	magnitude uint64
}

// exactInDouble bounds the strings that name one integer: the server may compare them as doubles.
const exactInDouble = 1 << 53

func signed(v int64) integer {
	if v < 0 {
		return integer{true, -uint64(v)}
	}
	return integer{magnitude: uint64(v)}
}

func integerArgument(value driver.Value) (integer, bool) {
	switch v := value.(type) {
	case int:
		return signed(int64(v)), true
	case int64:
		return signed(v), true
	case uint:
		return integer{magnitude: uint64(v)}, true
	case uint64:
		return integer{magnitude: v}, true
	case bool:
		if v {
			return integer{magnitude: 1}, true
		}
		return integer{}, true
	case string:
		n, ok := parseInteger(v)
		canonical := v == "0" || !strings.HasPrefix(strings.TrimPrefix(v, "-"), "0")
		return n, ok && canonical && n.magnitude < exactInDouble
	}
	return integer{}, false
}

func storedInteger(value driver.Value) (integer, bool) {
	if text, ok := view(value); ok {
		return parseInteger(text) // with leading zeros from ZEROFILL
	}
	if nonZero, _ := value.(bool); nonZero {
		return integer{}, false
	}
	return integerArgument(value)
}

// parseInteger reads an optional minus and digits. Unlike strconv, it fails without allocating.
func parseInteger(text string) (n integer, ok bool) {
	digits, negative := strings.CutPrefix(text, "-")
	for i := range len(digits) {
		digit := uint64(digits[i] - '0')
		if digit > 9 || n.magnitude > (1<<64-1-digit)/10 {
			return integer{}, false
		}
		n.magnitude = n.magnitude*10 + digit
	}
	n.negative = negative && n.magnitude != 0
	return n, digits != ""
}

func (n integer) fits(column *catalog.Column) bool {
	switch {
	case column.Unsigned:
		return !n.negative && n.magnitude>>column.Bits == 0
	case n.negative:
		return (n.magnitude-1)>>(column.Bits-1) == 0
	}
	return n.magnitude>>(column.Bits-1) == 0
}

func (n integer) compare(m integer) int {
	switch {
	case n.negative && m.negative:
		return cmp.Compare(m.magnitude, n.magnitude)
	case n.negative:
		return -1
	case m.negative:
		return 1
	}
	return cmp.Compare(n.magnitude, m.magnitude)
}

// maxIntegerLength is the most bytes that writeTo writes.
const maxIntegerLength = 21

func (n integer) writeTo(b *strings.Builder) {
	if n.negative {
		b.WriteByte('-')
	}
	var digits [maxIntegerLength]byte
	b.Write(strconv.AppendUint(digits[:0], n.magnitude, 10))
}
