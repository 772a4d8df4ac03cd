package predicate

import (
	"database/sql/driver"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// maxFilterValues bounds the list of an extra IN, which is compared with every row.
const maxFilterValues = 100

// Filter is the conditions of a lookup other than its key.
type Filter []test

type test struct {
	statement.Condition
	column   *catalog.Column
	position int
}

// NewFilter compiles conditions for rows that have a column at the position that locate returns. It
// returns false if the result of one could differ from the server's.
func NewFilter(where []statement.Condition, locate func(name string) (*catalog.Column, int)) (Filter, bool) {
	filter := make(Filter, len(where))
	for i, condition := range where {
		column, position := locate(condition.Columns[0])
		if column == nil || len(condition.Columns) != 1 || len(condition.Values) > maxFilterValues {
			return nil, false
		}
		var exact bool
		switch condition.Operator {
		case statement.IsNull, statement.IsNotNull:
			// On a NOT NULL column, IS NULL can match a zero date or the last generated key.
			exact = column.Nullable || column.Class != catalog.Other && !column.AutoIncrement
		case statement.In, statement.NotIn:
			exact = column.Class != catalog.Other
		default:
			exact = column.Class == catalog.Integer
		}
		if !exact {
			return nil, false
		}
		filter[i] = test{condition, column, position}
	}
	return filter, true
}

// Accepts reports whether the arguments are of kinds that can be compared here. Others may make the
// server fail the query, even when there is no row.
func (f Filter) Accepts(args Args) bool {
	for _, t := range f {
		for _, operand := range t.Values {
			value := args.Value(operand)
			if value == nil {
				return false
			}
			_, known := rowkey.Match(t.column, value, value)
			if _, isBool := value.(bool); !known && (!isBool || t.column.Class != catalog.Integer) {
				return false
			}
		}
	}
	return true
}

// Matches reports whether a row satisfies every condition, and whether that is certain.
func (f Filter) Matches(row rowcodec.Row, args Args) (matches, known bool) {
	for i := range f {
		matches, known = f[i].matches(row.Cell(f[i].position), args)
		if !matches || !known {
			return false, known
		}
	}
	return true, true
}

func (t *test) matches(cell rowcodec.Cell, args Args) (matches, known bool) {
	var stored driver.Value
	switch {
	case t.Operator == statement.IsNull || t.Operator == statement.IsNotNull:
		return (cell.Kind == rowcodec.Null) == (t.Operator == statement.IsNull), true
	case cell.Kind == rowcodec.Null:
		return false, true
	case cell.Kind != rowcodec.Bytes:
		stored = cell.Value(nil)
	case !args.FullUnicode && (strings.Contains(cell.Text, "?") || !ascii(cell.Text)):
		return false, false // The connection may have replaced or recoded a character.
	default:
		stored = cell.Text
	}
	for _, operand := range t.Values {
		order, known := rowkey.Match(t.column, stored, args.Value(operand))
		switch {
		case !known:
			return false, false
		case t.Operator == statement.Less:
			return order < 0, true
		case t.Operator == statement.LessOrEqual:
			return order <= 0, true
		case t.Operator == statement.Greater:
			return order > 0, true
		case t.Operator == statement.GreaterOrEqual:
			return order >= 0, true
		case order == 0:
			return t.Operator == statement.In, true
		}
	}
	return t.Operator == statement.NotIn, true
}
