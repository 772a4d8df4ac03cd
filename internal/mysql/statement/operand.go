package statement

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// target is the one table of a statement.
type target struct {
	table Name
	alias string
}

// target consumes [database.]table [[AS] alias].
func (c *cursor) target() (t target, ok bool) {
	if t.table, ok = c.name(); !ok {
		return t, false
	}
	as := c.accept("AS")
	if !c.isStrictName(0) {
		return t, !as
	}
	t.alias, ok = c.identifier()
	return t, ok
}

// acceptQualifier consumes what precedes a column's name, and reports whether that is nothing or
// exactly the target. Whether case matters is the server's setting, so here it does.
func (t target) acceptQualifier(c *cursor) bool {
	var qualifier Name
	for parts := 0; c.key(1) == "."; parts++ {
		if parts == 2 || !c.isStrictName(0) {
			return false
		}
		part, ok := c.identifier()
		if !ok {
			return false
		}
		qualifier = Name{Database: qualifier.Name, Name: part}
		c.at++
	}
	switch {
	case qualifier == Name{}:
		return true
	case t.alias != "":
		return qualifier == Name{Name: t.alias}
	}
	return qualifier == t.table || qualifier == Name{Name: t.table.Name}
}

// column consumes a reference to one of the target's columns within an expression.
func (t target) column(c *cursor) (string, bool) {
	if !t.acceptQualifier(c) || !c.isStrictName(0) {
		return "", false
	}
	return c.identifier()
}

// assignedColumn consumes a column where no expression can stand.
func (t target) assignedColumn(c *cursor) (string, bool) {
	if !t.acceptQualifier(c) {
		return "", false
	}
	return c.identifier()
}

// operand describes a range that is one whole expression.
func operand(c cursor) Operand {
	negative := c.accept("-")
	t := c.token(0)
	if c.end-c.at != 1 || negative && t.kind != integer {
		return Operand{}
	}
	switch t.kind {
	case placeholder:
		return Operand{Kind: Param, Index: int(t.link)}
	case integer:
		return integerOperand(c.spelling(), negative)
	case singleQuoted:
		// NO_BACKSLASH_ESCAPES and EMPTY_STRING_IS_NULL change the others.
		if s := c.unquote(t); s != "" && !strings.Contains(s, `\`) && utf8.ValidString(s) {
			return Operand{Kind: Literal, Value: s}
		}
	}
	switch c.key(0) {
	case "NULL":
		return Operand{Kind: Literal}
	case "TRUE":
		return Operand{Kind: Literal, Value: int64(1)}
	case "FALSE":
		return Operand{Kind: Literal, Value: int64(0)}
	case "DEFAULT":
		return Operand{Kind: Default}
	}
	return Operand{}
}

func integerOperand(digits string, negative bool) Operand {
	n, err := strconv.ParseUint(digits, 10, 64)
	switch {
	case err != nil, negative && n > -math.MinInt64:
		return Operand{} // The server makes it a DECIMAL.
	case negative:
		return Operand{Kind: Literal, Value: int64(-n)}
	case n > math.MaxInt64:
		return Operand{Kind: Literal, Value: n}
	}
	return Operand{Kind: Literal, Value: int64(n)}
}

// limit consumes a LIMIT with its row count, if there is one.
func (c *cursor) limit() (count *Operand, ok bool) {
	if !c.accept("LIMIT") {
		return nil, true
	}
	if kind := c.token(0).kind; kind != integer && kind != placeholder {
		return nil, false
	}
	c.at++
	o := operand(cursor{c.script, c.at - 1, c.at})
	return &o, o.Kind != Expression
}
