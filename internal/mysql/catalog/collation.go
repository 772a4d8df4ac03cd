package catalog

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// Collation holds what is known of one collation: how it compares plain strings, those made only
// of characters that it neither ignores, expands nor contracts. Two plain strings are equal if and
// only if they have the same canonical form, which is Fold applied to each byte of Trim. A plain
// string may also equal strings that are not plain, as "ss" does "ß".
type Collation struct {
	// Name is the server's name for it, with "utf8" spelled "utf8mb3".
	Name string
	// PadSpace is set when trailing spaces do not count.
	PadSpace bool
	// IgnoresCase is set when a letter equals its capital.
	IgnoresCase bool
	// OneToOne is set when equal strings, plain or not, have equally many characters after Trim.
	OneToOne bool

	first, last rune     // the plain characters beyond ASCII
	weights     *weights // nil when the order is that of the bytes
}

// weights ranks the bytes of plain text. Those beyond ASCII keep their own value, because the
// plain ideographs sort after ASCII and by code point.
type weights [256]byte

// The order of printable ASCII, without the capitals. Space is the least in each, so padding with
// spaces never changes the order of trimmed strings.
var (
	generalOrder = rank(" !\"#$%&'()*+,-./" + digits + ":;<=>?@" + letters + "[\\]^_`{|}~")
	uca400Order  = rank(" `^_-,;:!?.'\"()[]{}@*/\\&#%+<=>|~$" + digits + letters) // and 5.2.0
	uca900Order  = rank(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$" + digits + letters)
)

const (
	digits  = "0123456789"
	letters = "abcdefghijklmnopqrstuvwxyz"
)

func rank(order string) *weights {
	var w weights
	for b := range w {
		w[b] = byte(b)
		if i := strings.IndexByte(order, lower(byte(b))); i >= 0 {
			w[b] = byte(i)
		}
	}
	return &w
}

// families is the allow-list, by what follows the character set in a collation's name.
var families = map[string]Collation{
	"bin":       {OneToOne: true, PadSpace: true},
	"nopad_bin": {OneToOne: true},
	"0900_bin":  {OneToOne: true},

	"general_ci":       {weights: generalOrder, IgnoresCase: true, OneToOne: true, PadSpace: true},
	"general_nopad_ci": {weights: generalOrder, IgnoresCase: true, OneToOne: true},
	"swedish_ci":       {weights: generalOrder, IgnoresCase: true, OneToOne: true, PadSpace: true},

	"unicode_ci":           {weights: uca400Order, IgnoresCase: true, PadSpace: true},
	"unicode_nopad_ci":     {weights: uca400Order, IgnoresCase: true},
	"unicode_520_ci":       {weights: uca400Order, IgnoresCase: true, PadSpace: true},
	"unicode_520_nopad_ci": {weights: uca400Order, IgnoresCase: true},

	"0900_ai_ci": {weights: uca900Order, IgnoresCase: true},
	"0900_as_ci": {weights: uca900Order, IgnoresCase: true},
	"0900_as_cs": {weights: uca900Order},

	"uca1400_ai_ci":       {weights: uca900Order, IgnoresCase: true, PadSpace: true},
	"uca1400_as_ci":       {weights: uca900Order, IgnoresCase: true, PadSpace: true},
	"uca1400_nopad_ai_ci": {weights: uca900Order, IgnoresCase: true},
	"uca1400_nopad_as_ci": {weights: uca900Order, IgnoresCase: true},
}

// LookupCollation returns the collation that the server calls name, or nil if its rules are not known.
func LookupCollation(name string) *Collation {
	charset, family := splitCollation(name)
	c, listed := families[family]
	// Swedish is latin1's default. In Unicode it is a tailoring of a different order.
	if !listed || family == "swedish_ci" && charset != "latin1" {
		return nil
	}
	switch charset {
	case "ascii", "latin1":
		if family == "general_nopad_ci" { // MariaDB sorts these as if they were padded
			return nil
		}
	case "utf8mb3", "utf8mb4":
		c.first, c.last = 0x4E00, 0x9FA5 // the ideographs of every Unicode version
		if c.weights == nil {
			c.first, c.last = 0x7F, 0xFFFF
		}
	default:
		return nil
	}
	c.Name = charset + "_" + family
	return &c
}

func splitCollation(name string) (charset, family string) {
	charset, family, _ = strings.Cut(name, "_")
	if charset == "utf8" {
		charset = "utf8mb3"
	}
	return charset, family
}

// Plain reports whether text is UTF-8 made only of plain characters.
func (c *Collation) Plain(text string) bool {
	for _, r := range text {
		if (r < ' ' || r > '~') && (r < c.first || r > c.last || r == 0 || r == utf8.RuneError) {
			return false
		}
	}
	return true
}

// Trim removes the trailing spaces that do not count.
func (c *Collation) Trim(text string) string {
	if c.PadSpace {
		return strings.TrimRight(text, " ")
	}
	return text
}

// Fold returns the canonical form of one byte of plain text.
func (c *Collation) Fold(b byte) byte {
	if c.IgnoresCase {
		return lower(b)
	}
	return b
}

// Compare orders two plain strings. known is false when only their case tells them apart under a
// multi-level collation; order is zero exactly when they are equal, even then.
func (c *Collation) Compare(a, b string) (order int, known bool) {
	a, b = c.Trim(a), c.Trim(b)
	if c.weights == nil {
		return strings.Compare(a, b), true
	}
	for i := range min(len(a), len(b)) {
		if order := cmp.Compare(c.weights[a[i]], c.weights[b[i]]); order != 0 {
			return order, true
		}
	}
	if len(a) == len(b) && !c.IgnoresCase && a != b {
		return strings.Compare(a, b), false
	}
	return cmp.Compare(len(a), len(b)), true
}

// Holds reports whether the column's character set surely stores text, and returns it unchanged.
func (c *Column) Holds(text string) bool {
	if !utf8.ValidString(text) {
		return false
	}
	// Some legacy sets lack ASCII punctuation, or have two codes for one mark.
	lacks := func(r rune) bool {
		return r >= utf8.RuneSelf || !strings.ContainsRune(" _"+digits+letters, rune(lower(byte(r))))
	}
	switch c.Charset {
	case "utf8mb4", "utf16", "utf16le", "utf32":
		return true
	case "utf8mb3", "ucs2":
		lacks = func(r rune) bool { return r > 0xFFFF }
	case "latin1":
		lacks = func(r rune) bool { return r > 0xFF || 0x80 <= r && r < 0xA0 }
	case "ascii":
		lacks = func(r rune) bool { return r >= utf8.RuneSelf }
	}
	return !strings.ContainsFunc(text, lacks)
}
