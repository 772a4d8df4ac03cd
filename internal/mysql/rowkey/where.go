package rowkey

import (
	"slices"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
)

// maxList keeps IN lists below the length at which MariaDB makes them a join, which may scan.
const maxList = 999

// Where returns a predicate, without placeholders, that selects exactly the rows whose columns
// equal one of ids. It can stand beside AND as it is. The columns may be any of the same types as
// those that made the IDs. An ID that does not decode selects nothing.
func Where(columns []*catalog.Column, ids []ID) string {
	if len(ids) == 0 || len(columns) == 0 {
		return "FALSE"
	}
	var terms []string
	if len(columns) == 1 {
		for list := range slices.Chunk(ids, maxList) {
			terms = append(terms, inList(columns[0], list))
		}
	} else {
		// Servers do not always use the index for (a, b) IN (...). For equalities they do.
		for _, id := range ids {
			terms = append(terms, equalities(columns, id))
		}
	}
	if len(terms) == 1 {
		return terms[0]
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func inList(column *catalog.Column, ids []ID) string {
	var sql strings.Builder
	sql.WriteString(column.Quoted + " IN (")
	for i, id := range ids {
		if i > 0 {
			sql.WriteByte(',')
		}
		writeLiteral(&sql, column, id)
	}
	sql.WriteByte(')')
	return sql.String()
}

func equalities(columns []*catalog.Column, id ID) string {
	var sql strings.Builder
	sql.WriteByte('(')
	for i, column := range columns {
		if i > 0 {
			sql.WriteString(" AND ")
		}
		sql.WriteString(column.Quoted + " = ")
		id = writeLiteral(&sql, column, id)
	}
	sql.WriteByte(')')
	return sql.String()
}

// writeLiteral writes the first part of id and returns the rest. Hex with an introducer reads the
// same under every SQL mode and connection character set, and yields to the column's collation.
func writeLiteral(sql *strings.Builder, column *catalog.Column, id ID) ID {
	p, rest, ok := nextPart(id, column)
	switch {
	case !ok:
		sql.WriteString("NULL")
	case column.Class == catalog.Integer:
		p.number.writeTo(sql)
	default:
		if column.Class == catalog.Binary {
			sql.WriteString("_binary X'")
		} else {
			sql.WriteString("_utf8mb4 X'")
		}
		writeHex(sql, p.bytes)
		sql.WriteByte('\'')
	}
	return rest
}
