package statement

// insertion is what the values of an ON DUPLICATE KEY UPDATE can refer to.
type insertion struct {
	target
	// row is the alias of the new row, if it has one.
	row target
	// shadowed is set when a query's tables or a row's column aliases can take over a name.
	shadowed bool
}

func insert(c cursor) *Statement {
	s := &Statement{Kind: Insert, Replace: c.is("REPLACE")}
	s.Ignore = c.modifiers()
	c.accept("INTO")
	table, ok := c.name()
	if !ok {
		return &Statement{Kind: Unknown}
	}
	s.Tables = []Name{table}
	in := insertion{target: target{table: table}}
	s.Columns, ok = in.columnList(&c)
	effects := c
	effects.accept("VALUE") // It is not reserved, and would pass for a call.
	s.withEffectsOf(effects)
	if !ok || !in.values(s, &c) || !in.upsert(s, c) {
		s.forgetRows()
	}
	return s
}

func (in *insertion) columnList(c *cursor) (columns []string, ok bool) {
	if !c.is("(") || startsQuery(*c) {
		return nil, true
	}
	list, _ := c.group()
	if list.done() {
		return []string{}, true
	}
	for item := range list.split(",") {
		column, ok := in.assignedColumn(&item)
		if !ok || !item.done() {
			return nil, false
		}
		columns = append(columns, column)
	}
	return columns, true
}

func startsQuery(c cursor) bool {
	for c.accept("(") {
	}
	return c.is("SELECT", "WITH", "TABLE", "VALUES")
}

// values consumes all up to ON DUPLICATE KEY UPDATE.
func (in *insertion) values(s *Statement, c *cursor) (ok bool) {
	switch {
	case c.key(1) == "(" && c.acceptAny("VALUES", "VALUE"):
		s.Rows, ok = rows(c)
	case s.Columns == nil && c.accept("SET"):
		var list []Assignment
		list, ok = in.assignments(c.clause("AS", "ON"), func(_ string, value cursor) Operand { return operand(value) })
		s.Rows = make([][]Operand, 1)
		for _, a := range list {
			s.Columns, s.Rows[0] = append(s.Columns, a.Column), append(s.Rows[0], a.Value)
		}
	case startsQuery(*c):
		for !c.done() && (!c.is("ON") || c.key(1) != "DUPLICATE" || c.key(2) != "KEY") {
			c.skip()
		}
		in.shadowed = true
		return true
	}
	if ok && c.accept("AS") {
		in.row.alias, ok = c.identifier()
		_, renamed := c.group()
		in.shadowed = renamed || in.row.alias == in.table.Name
	}
	for _, row := range s.Rows {
		ok = ok && len(row) == len(s.Rows[0]) && (len(s.Columns) == 0 || len(row) == len(s.Columns))
	}
	return ok
}

// rows consumes "(...), ...". All the rows share one array, since a batch has thousands.
func rows(c *cursor) ([][]Operand, bool) {
	var count, most int
	for ahead, more := *c, true; more; more = ahead.accept(",") {
		row, ok := ahead.group()
		if !ok {
			return nil, false
		}
		count, most = count+1, most+(row.end-row.at+1)/2
	}
	list, values := make([][]Operand, count), make([]Operand, 0, most)
	for i := range list {
		c.accept(",")
		start := len(values)
		if row, _ := c.group(); !row.done() {
			for item := range row.split(",") {
				values = append(values, operand(item))
			}
		}
		list[i] = values[start:len(values):len(values)]
	}
	return list, true
}

// upsert reads the rest of the statement.
func (in *insertion) upsert(s *Statement, c cursor) (ok bool) {
	if c.accept("ON", "DUPLICATE", "KEY", "UPDATE") {
		if s.Set, ok = in.assignments(c.clause(), in.updatedValue); !ok {
			return false
		}
	}
	if !c.atReturning() {
		return c.done()
	}
	c.at++
	_, s.Returns = in.selectList(c)
	return true
}

func (in *insertion) updatedValue(column string, value cursor) Operand {
	if call := value; call.accept("VALUES") {
		if argument, ok := call.group(); ok && call.done() && in.isColumn(argument, column) {
			return Operand{Kind: Inserted}
		}
	}
	switch {
	case in.shadowed:
		return operand(value)
	case in.row.alias != "" && value.key(1) == "." && in.row.isColumn(value, column):
		return Operand{Kind: Inserted}
	}
	return in.assignedValue(column, value)
}
