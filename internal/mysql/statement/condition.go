package statement

import "slices"

// conditions returns the conjuncts of an expression that it understands, and whether that is all.
func (t target) conditions(c cursor) (conditions []Condition, all bool) {
	all = true
	pending := append(make([]cursor, 0, 8), c) // A stack, so that nesting costs no recursion.
	for len(pending) > 0 {
		rest := len(pending) - 1
		c := pending[rest].unwrapped()
		pending = appendConjuncts(pending[:rest], c)
		if len(pending) > rest+1 {
			slices.Reverse(pending[rest:])
			continue
		}
		pending = pending[:rest]
		if condition, ok := t.alternatives(c); ok {
			conditions = append(conditions, condition)
		} else {
			all = false
		}
	}
	return conditions, all
}

// appendConjuncts splits an expression at its outermost ANDs. Where it cannot be sure that an AND is
// one of those, it leaves the parts together, and they are then not understood.
func appendConjuncts(parts []cursor, c cursor) []cursor {
	// These bind more loosely than AND, or show that the range is a row or a query.
	if c.has("OR", "||", "XOR", ":=", ",", "SELECT", "WITH", "TABLE", "VALUES", "ORDER", "LIMIT", "RETURNING") {
		return append(parts, c)
	}
	part := c
	var cases, betweens int
	for ; !c.done(); c.skip() {
		switch key := c.key(0); {
		case key == "INTERVAL" && (!intervalUnits[c.key(2)] || c.token(1).kind == word || c.token(1).kind == symbol):
			return append(parts, part) // The quantity may be any expression, ANDs included.
		case key == "CASE":
			cases++
		case cases > 0:
			if key == "END" && c.followsOperand() {
				cases--
			}
		case key == "BETWEEN":
			betweens++
		case key == "AND" && betweens > 0:
			betweens--
		case (key == "AND" || key == "&&") && betweens == 0:
			parts = append(parts, cursor{c.script, part.at, c.at})
			part.at = c.at + 1
		}
	}
	return append(parts, part)
}

// alternatives understands a comparison, or equalities on the same columns joined by OR.
func (t target) alternatives(c cursor) (Condition, bool) {
	first, ok := t.comparison(c.until("OR").unwrapped())
	for ok && c.accept("OR") {
		var next Condition
		next, ok = t.comparison(c.until("OR").unwrapped())
		ok = ok && first.Operator == In && next.Operator == In && slices.Equal(first.Columns, next.Columns)
		first.Values = append(first.Values, next.Values...)
	}
	return first, ok
}

var operators = map[string]Operator{
	"=": In, "<>": NotIn, "!=": NotIn, "<": Less, "<=": LessOrEqual, ">": Greater, ">=": GreaterOrEqual,
}

func (t target) comparison(c cursor) (Condition, bool) {
	if columns, ok := c.group(); ok {
		return t.rowComparison(columns, c)
	}
	column, ok := t.column(&c)
	if !ok {
		return Condition{}, false
	}
	condition := Condition{Columns: []string{column}}
	switch {
	case c.accept("IS", "NULL"):
		condition.Operator = IsNull
		return condition, c.done()
	case c.accept("IS", "NOT", "NULL"):
		condition.Operator = IsNotNull
		return condition, c.done()
	case c.accept("NOT", "IN"):
		condition.Operator = NotIn
		fallthrough
	case c.accept("IN"):
		condition.Values, ok = appendConstants(nil, c)
		return condition, ok
	}
	if condition.Operator, ok = operators[c.key(0)]; !ok {
		return Condition{}, false
	}
	c.at++
	condition.Values = []Operand{operand(c)}
	return condition, condition.Values[0].isConstant()
}

// rowComparison understands (a, b) = (?, ?) and (a, b) IN ((?, ?), ...).
func (t target) rowComparison(columns, c cursor) (condition Condition, ok bool) {
	condition.Columns, _ = t.selectList(columns)
	if len(condition.Columns) < 2 {
		return Condition{}, false
	}
	rows := c
	if c.accept("IN") {
		rows, ok = c.group()
		ok = ok && c.done()
	} else {
		ok = rows.accept("=") && !rows.has(",")
	}
	if !ok {
		return Condition{}, false
	}
	for row := range rows.split(",") {
		want := len(condition.Values) + len(condition.Columns)
		if condition.Values, ok = appendConstants(condition.Values, row); !ok || len(condition.Values) != want {
			return Condition{}, false
		}
	}
	return condition, true
}

// appendConstants understands a range that is one parenthesised list of Params and Literals.
func appendConstants(values []Operand, c cursor) ([]Operand, bool) {
	list, ok := c.group()
	if !ok || !c.done() {
		return nil, false
	}
	values = slices.Grow(values, (list.end-list.at+1)/2)
	for item := range list.split(",") {
		value := operand(item)
		if !value.isConstant() {
			return nil, false
		}
		values = append(values, value)
	}
	return values, true
}

func (o Operand) isConstant() bool { return o.Kind == Param || o.Kind == Literal }
