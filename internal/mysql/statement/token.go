package statement

import (
	"math"
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	none         tokenKind = iota // outside a cursor's range
	word                          // a keyword or a bare identifier
	dotted                        // a bare word joined to another by a dot, and so never a keyword
	backticked                    // an identifier
	doubleQuoted                  // a string, or an identifier under ANSI_QUOTES
	singleQuoted                  // a string
	integer                       // decimal digits alone
	number                        // any other numeric constant
	placeholder
	userVariable // @name, or the @ before a quoted name
	symbol
)

// marks record the comments that the server does not ignore.
type marks uint8

const (
	inExecutable    marks = 1 << iota // within /*! */
	afterExecutable                   // the first token after one
	afterHint                         // the first token after /*+ */
	afterSetVar                       // the same, where the hint changes a variable
)

type token struct {
	start, end int32
	// link is the position of an opening bracket's partner. For a placeholder or a semicolon it
	// counts the placeholders before it.
	link  int32
	kind  tokenKind
	marks marks
}

// outcome says how far a text could be tokenized.
type outcome uint8

const (
	complete  outcome = iota
	malformed         // the server rejects the statement after the last semicolon
	uncertain         // servers differ, or we do not know what they do
)

// escaping lists the quotes within which a backslash escapes, which depends on the SQL mode.
type escaping string

// escapings are those of the default mode, ANSI_QUOTES and NO_BACKSLASH_ESCAPES.
var escapings = [...]escaping{`'"`, `'`, ``}

// script is a text as one SQL mode reads it. When complete, its last token is an added semicolon.
type script struct {
	text    string
	upper   string // text with ASCII letters in upper case, to compare keywords without allocating
	tokens  []token
	outcome outcome
	// modeDependent is set when a backslash moved the end of a quoted token.
	modeDependent bool
}

// readings tokenizes text under every SQL mode that could make a difference.
func readings(text string) []*script {
	upper := upperASCII(text)
	scripts := []*script{tokenize(text, upper, escapings[0])}
	if scripts[0].modeDependent {
		for _, e := range escapings[1:] {
			scripts = append(scripts, tokenize(text, upper, e))
		}
	}
	return scripts
}

type tokenizer struct {
	*script
	escaping escaping
	at       int
	// limit is the end of the executable comment being read, or else of the text.
	limit         int
	pending       marks
	sawExecutable bool
	params        int32
	open          []int32
}

func tokenize(text, upper string, e escaping) *script {
	s := &script{text: text, upper: upper, outcome: uncertain}
	if len(text) > math.MaxInt32 || hidesDelimiter(text) {
		return s
	}
	s.tokens = make([]token, 0, 32+2*strings.Count(text, "?")+2*strings.Count(text, "("))
	t := tokenizer{script: s, escaping: e, limit: len(text)}
	for s.outcome = complete; s.outcome == complete && t.at < len(text); {
		s.outcome = t.step()
	}
	if s.outcome == complete {
		s.outcome = t.endStatement(t.at)
	}
	if s.outcome == malformed && t.sawExecutable {
		s.outcome = uncertain // It may be well formed for a server that skips the comment.
	}
	return s
}

// hidesDelimiter reports whether text may be in a character set such as GBK, with a character
// whose second byte looks like a backslash or a backtick.
func hidesDelimiter(text string) bool {
	if utf8.ValidString(text) {
		return false
	}
	for i := 1; i < len(text); i++ {
		if text[i-1] >= utf8.RuneSelf && (text[i] == '\\' || text[i] == '`') {
			return true
		}
	}
	return false
}

// step consumes one token, comment or space.
func (t *tokenizer) step() outcome {
	if t.at == t.limit {
		t.at, t.limit = t.at+len("*/"), len(t.text)
		t.pending |= afterExecutable
		return complete
	}
	rest := t.text[t.at:t.limit]
	switch c := rest[0]; {
	case c == ' ' || '\t' <= c && c <= '\r':
		t.at++
		return complete
	case c == '?':
		return t.placeholder()
	case c == '\'':
		return t.quoted(singleQuoted)
	case c == '"':
		return t.quoted(doubleQuoted)
	case c == '`':
		return t.quoted(backticked)
	case c == '#' || strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
		return t.lineComment(rest)
	case strings.HasPrefix(rest, "/*"):
		return t.blockComment(rest)
	case c == '@' && t.byteAt(t.at+1) != '@':
		t.emit(userVariable, t.skip(t.at+1, func(c byte) bool { return isWordByte(c) || c == '.' }))
		return complete
	case c == '.' && isWordByte(t.byteAt(t.at+1)) && (!isDigit(t.byteAt(t.at+1)) || t.adjoinsWord()):
		if t.adjoinsWord() {
			t.tokens[len(t.tokens)-1].kind = dotted
		}
		t.emit(symbol, t.at+1)
		t.emit(dotted, t.skip(t.at, isWordByte))
		return complete
	case isDigit(c) || c == '.' && isDigit(t.byteAt(t.at+1)):
		return t.numeric()
	case isWordByte(c):
		return t.bareWord()
	}
	return t.punctuation(rest)
}

func (t *tokenizer) emit(kind tokenKind, end int) *token {
	if t.withinExecutable() {
		t.pending |= inExecutable
	}
	t.tokens = append(t.tokens, token{start: int32(t.at), end: int32(end), kind: kind, marks: t.pending})
	t.at, t.pending = end, 0
	return &t.tokens[len(t.tokens)-1]
}

func (t *tokenizer) withinExecutable() bool { return t.limit < len(t.text) }

// byteAt returns a byte of the upper-case text, or zero beyond the limit.
func (t *tokenizer) byteAt(i int) byte {
	if i >= t.limit {
		return 0
	}
	return t.upper[i]
}

func (t *tokenizer) skip(i int, in func(byte) bool) int {
	for in(t.byteAt(i)) {
		i++
	}
	return i
}

// adjoinsWord reports whether a bare word ends exactly here.
func (t *tokenizer) adjoinsWord() bool {
	if len(t.tokens) == 0 {
		return false
	}
	last := t.tokens[len(t.tokens)-1]
	return int(last.end) == t.at && (last.kind == word || last.kind == dotted)
}

func (t *tokenizer) placeholder() outcome {
	if t.withinExecutable() {
		return uncertain // The indexes of all later placeholders depend on the server's version.
	}
	// A driver that interpolates arguments would make one token of shard_? or ?e0.
	next := t.byteAt(t.at + 1)
	if isWordByte(next) || next == '.' ||
		t.adjoinsWord() && !reserved[t.upper[t.tokens[len(t.tokens)-1].start:t.at]] {
		return uncertain
	}
	t.emit(placeholder, t.at+1).link = t.params
	t.params++
	return complete
}

func (t *tokenizer) quoted(kind tokenKind) outcome {
	quote := t.text[t.at]
	escapes := strings.IndexByte(string(t.escaping), quote) >= 0
	for i := t.at + 1; i < t.limit; i++ {
		switch c := t.text[i]; {
		case c == '\\' && escapes:
			i++
			t.modeDependent = t.modeDependent || t.byteAt(i) == quote
		case c == quote && t.byteAt(i+1) == quote:
			i++
		case c == quote:
			t.emit(kind, i+1)
			return complete
		}
	}
	return malformed
}

func (t *tokenizer) lineComment(rest string) outcome {
	n := strings.IndexAny(rest, "\n\x00")
	if n < 0 {
		if t.withinExecutable() {
			return uncertain
		}
		n = len(rest)
	}
	t.at += n
	return complete
}

func (t *tokenizer) blockComment(rest string) outcome {
	body, _, closed := strings.Cut(rest[2:], "*/")
	if !closed {
		return uncertain // Some servers run the statement all the same.
	}
	end := t.at + 2 + len(body)
	switch {
	case strings.HasPrefix(body, "!"), strings.HasPrefix(body, "M!"):
		version := t.at + strings.IndexByte(rest, '!') + 1
		code := t.skip(version, isDigit)
		digits := code - version
		plainVersion := digits == 0 || digits == 5 || digits == 6 && !isWordByte(t.byteAt(code))
		if !plainVersion || strings.Contains(t.text[code:end+1], "/*") {
			return uncertain
		}
		t.at, t.limit, t.sawExecutable = code, end, true
		return complete
	case strings.HasPrefix(body, "+"):
		t.pending |= afterHint
		if strings.Contains(t.upper[t.at:end], "SET_VAR") {
			t.pending |= afterSetVar
		}
	}
	t.at = end + len("*/")
	return complete
}

// numeric ends a number where the server does: 1e0OR is two tokens, and 1abc an identifier.
func (t *tokenizer) numeric() outcome {
	kind, end := integer, t.skip(t.at, isDigit)
	if t.byteAt(end) == '.' {
		kind, end = number, t.skip(end+1, isDigit)
	}
	if t.byteAt(end) == 'E' {
		exponent := end + 1
		if c := t.byteAt(exponent); c == '+' || c == '-' {
			exponent++
		}
		if isDigit(t.byteAt(exponent)) {
			kind, end = number, t.skip(exponent, isDigit)
		} else if kind == number {
			return uncertain // Some servers drop "1.e" silently.
		}
	}
	if kind == integer && isWordByte(t.byteAt(end)) {
		end = t.skip(end, isWordByte)
		if !isHexOrBits(t.text[t.at:end]) {
			return t.bareWord()
		}
		kind = number
	}
	t.emit(kind, end)
	return complete
}

func isHexOrBits(s string) bool {
	return len(s) > 2 && (s[:2] == "0x" && strings.Trim(s[2:], "0123456789abcdefABCDEF") == "" ||
		s[:2] == "0b" && strings.Trim(s[2:], "01") == "")
}

func (t *tokenizer) bareWord() outcome {
	end := t.skip(t.at, isWordByte)
	w := t.text[t.at:end]
	// Recent servers open a string with $tag$, and Latin-1 has a space above ASCII.
	if w[0] == '$' && strings.Contains(w[1:], "$") || !utf8.ValidString(w) {
		return uncertain
	}
	t.emit(word, end)
	return complete
}

func (t *tokenizer) punctuation(rest string) outcome {
	n := 1
	switch c := rest[0]; c {
	case ';':
		return t.endStatement(t.at + 1)
	case '(', '{':
		t.open = append(t.open, int32(len(t.tokens)))
	case ')', '}':
		if len(t.open) == 0 {
			return malformed
		}
		opener := &t.tokens[t.open[len(t.open)-1]]
		if (t.text[opener.start] == '(') != (c == ')') {
			return malformed
		}
		opener.link, t.open = int32(len(t.tokens)), t.open[:len(t.open)-1]
	case '\\':
		if strings.HasPrefix(rest, `\N`) {
			return uncertain // NULL, to some servers.
		}
		return malformed
	case ',', '.', '=', '+', '-', '*', '/', '%', '^', '~':
	case '<', '>', '!', ':', '|', '&', '@':
		for _, operator := range [...]string{"<=>", "<=", ">=", "<>", "!=", "<<", ">>", ":=", "||", "&&", "@@"} {
			if strings.HasPrefix(rest, operator) {
				n = len(operator)
				break
			}
		}
	default:
		return uncertain
	}
	t.emit(symbol, t.at+n)
	return complete
}

func (t *tokenizer) endStatement(end int) outcome {
	if len(t.open) > 0 {
		return malformed
	}
	t.emit(symbol, end).link = t.params
	return complete
}

func (k tokenKind) isName() bool { return word <= k && k <= doubleQuoted }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= utf8.RuneSelf
}

// upperASCII keeps every offset, and unlike strings.ToUpper does not make a keyword of "ſet".
func upperASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'a' <= c && c <= 'z' {
			b[i] = c - 'a' + 'A'
		}
	}
	return string(b)
}
