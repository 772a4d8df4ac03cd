package statement

import (
	"iter"
	"slices"
	"strings"
)

// cursor is a range of tokens, consumed from the front. To look ahead, copy it.
type cursor struct {
	*script
	at, end int
}

func (c cursor) done() bool { return c.at >= c.end }

// token returns the token n places ahead. Looking behind may leave the range.
func (c cursor) token(n int) token {
	if i := c.at + n; 0 <= i && i < c.end {
		return c.tokens[i]
	}
	return token{}
}

// key returns the keyword, in upper case, or the symbol n places ahead; "" for any other token.
func (c cursor) key(n int) string {
	switch t := c.token(n); {
	case t.kind == symbol && t.start == t.end:
		return ";"
	case t.kind == symbol, t.kind == word:
		return c.upper[t.start:t.end]
	}
	return ""
}

func (c cursor) is(keys ...string) bool { return slices.Contains(keys, c.key(0)) }

// accept consumes the keys if they all come next, in order.
func (c *cursor) accept(keys ...string) bool {
	for i, key := range keys {
		if c.key(i) != key {
			return false
		}
	}
	c.at += len(keys)
	return true
}

// acceptAny consumes one of the keys.
func (c *cursor) acceptAny(keys ...string) bool {
	ok := c.is(keys...)
	if ok {
		c.at++
	}
	return ok
}

// skip consumes a token, or a whole bracketed group in one step, which keeps nested scans linear.
func (c *cursor) skip() {
	if key := c.key(0); key == "(" || key == "{" {
		c.at = int(c.tokens[c.at].link)
	}
	c.at = min(c.at+1, c.end)
}

// until consumes and returns all before the first of the keys outside brackets.
func (c *cursor) until(keys ...string) cursor {
	start := c.at
	for !c.done() && !c.is(keys...) {
		c.skip()
	}
	return cursor{c.script, start, c.at}
}

// has reports whether one of the keys occurs outside brackets.
func (c cursor) has(keys ...string) bool {
	c.until(keys...)
	return !c.done()
}

// group consumes a parenthesised group and returns its inside.
func (c *cursor) group() (cursor, bool) {
	if c.key(0) != "(" {
		return cursor{script: c.script}, false
	}
	start := c.at + 1
	c.skip()
	return cursor{c.script, start, c.at - 1}, true
}

// unwrapped returns the range without the parentheses that enclose all of it.
func (c cursor) unwrapped() cursor {
	for c.key(0) == "(" && int(c.token(0).link) == c.end-1 {
		c.at, c.end = c.at+1, c.end-1
	}
	return c
}

// split yields the parts between separators outside brackets: at least one, perhaps empty.
func (c cursor) split(separator string) iter.Seq[cursor] {
	return func(yield func(cursor) bool) {
		for yield(c.until(separator)) && c.accept(separator) {
		}
	}
}

// marked returns the marks of all the tokens, and of the one that follows them.
func (c cursor) marked() (all marks) {
	for _, t := range c.tokens[c.at : c.end+1] {
		all |= t.marks
	}
	return all
}

// spelling returns the text from the first token to the last, so never a trailing comment.
func (c cursor) spelling() string {
	if c.done() {
		return ""
	}
	return c.text[c.tokens[c.at].start:c.tokens[c.end-1].end]
}

// unquote returns the name or string that a token spells.
func (s *script) unquote(t token) string {
	text := s.text[t.start:t.end]
	if t.kind == word || t.kind == dotted {
		return text
	}
	quote, inside := text[:1], text[1:len(text)-1]
	if !strings.Contains(inside, quote) {
		return inside
	}
	return strings.ReplaceAll(inside, quote+quote, quote)
}

// identifier consumes a name where the grammar allows nothing else, so that it is one in any SQL
// mode and on any server that accepts the statement.
func (c *cursor) identifier() (string, bool) {
	t := c.token(0)
	if !t.kind.isName() || reserved[c.key(0)] {
		return "", false
	}
	c.at++
	name := c.unquote(t)
	return name, name != ""
}

// isStrictName reports whether the token n places ahead is a name to every server in every mode.
func (c cursor) isStrictName(n int) bool {
	kind, key := c.token(n).kind, c.key(n)
	return kind.isName() && kind != doubleQuoted && !reserved[key] && !sometimesReserved[key]
}

// name consumes [database.]name.
func (c *cursor) name() (Name, bool) {
	first, ok := c.identifier()
	if !ok || !c.accept(".") {
		return Name{Name: first}, ok
	}
	second, ok := c.identifier()
	return Name{first, second}, ok && c.key(0) != "."
}

// followsOperand reports whether the previous token ends an operand. A word there is no column,
// which tells the keywords END and RETURNING from columns of those names.
func (c cursor) followsOperand() bool {
	switch c.key(-1) {
	case ")", "NULL", "TRUE", "FALSE", "ASC", "DESC":
		return true
	case "ESCAPE":
		return false
	}
	kind := c.token(-1).kind
	return c.isStrictName(-1) || kind != none && kind != word && kind != symbol
}
