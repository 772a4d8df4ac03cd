package statement

import (
	"strings"
	"unicode/utf8"
)

// Words returns the bare words and quoted identifiers of text, such as a trigger's body, unquoted
// and in order. It misses none: where the text is ambiguous, it adds those of the other readings.
func Words(text string) []string {
	var words []string
	var understood, doubtful bool
	for _, s := range readings(text) {
		for _, t := range s.tokens {
			if t.kind.isName() {
				words = append(words, s.unquote(t))
			}
		}
		understood = understood || s.outcome == complete
		doubtful = doubtful || s.outcome == uncertain
	}
	if understood && !doubtful {
		return words
	}
	return append(words, possibleWords(text)...)
}

// possibleWords returns whatever could be a name, not knowing where strings and comments are.
func possibleWords(text string) []string {
	var words []string
	for _, w := range strings.FieldsFunc(text, func(r rune) bool { return r < utf8.RuneSelf && !isWordByte(byte(r)) }) {
		words = append(words, w)
		// A version or a number may run into a name.
		if bare := strings.TrimLeft(w, "0123456789"); bare != w && bare != "" {
			words = append(words, bare)
		}
	}
	for _, quote := range []string{"`", `"`} {
		// No name holds a NUL, so one can stand in for a doubled quote.
		parts := strings.Split(strings.ReplaceAll(text, quote+quote, "\x00"), quote)
		for i := 1; i < len(parts)-1; i++ {
			words = append(words, strings.ReplaceAll(parts[i], "\x00", quote))
		}
	}
	return words
}
