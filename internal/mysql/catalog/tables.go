package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

const partlyHidden = "the account may not see all of its columns"

// refuse records why t is not cacheable. The first reason stands.
func (t *Table) refuse(reason string) { t.Uncacheable = cmp.Or(t.Uncacheable, reason) }

func (l *loader) loadTables(ctx context.Context) error {
	rows, err := l.read(ctx, fromTables, l.Database, "TABLE_NAME", "TABLE_TYPE", "ENGINE", "CREATE_OPTIONS")
	for _, row := range rows {
		name, kind, engine, options := row[0], row[1], row[2], row[3]
		if twin := l.tables[l.fold(name)]; twin != nil {
			twin.refuse("another table has the same name")
			continue
		}
		t := &Table{
			Name:       l.fold(name),
			Quoted:     Quote(l.Database) + "." + Quote(name),
			View:       isView(kind),
			KeyOrdered: !strings.Contains(options, "partitioned"),
		}
		switch {
		case t.View:
			t.refuse("it is a view")
		case kind == "SYSTEM VERSIONED":
			t.refuse("it is system-versioned")
		case kind != "BASE TABLE":
			t.refuse("it is not a base table")
		case !strings.EqualFold(engine, "InnoDB"):
			t.refuse(fmt.Sprintf("its engine is %s, not InnoDB", cmp.Or(engine, "unknown")))
		}
		l.tables[t.Name] = t
		l.sorted = append(l.sorted, t)
	}
	slices.SortFunc(l.sorted, byName)
	return err
}

func isView(tableType string) bool { return strings.HasSuffix(tableType, "VIEW") }

func byName(a, b *Table) int { return strings.Compare(a.Name, b.Name) }

func (l *loader) loadColumns(ctx context.Context) error {
	defaultIsNull := "ISNULL(COLUMN_DEFAULT)"
	if l.MariaDB { // which shows defaults as SQL, strings in quotes
		defaultIsNull = "(COLUMN_DEFAULT IS NULL OR COLUMN_DEFAULT = 'NULL')"
	}
	rows, err := l.read(ctx, fromColumns, l.Database, "TABLE_NAME", sortable("ORDINAL_POSITION"), "COLUMN_NAME",
		"COLUMN_TYPE", "DATA_TYPE", "CHARACTER_MAXIMUM_LENGTH", "COLLATION_NAME", "IS_NULLABLE", "EXTRA", defaultIsNull, "PRIVILEGES")
	for _, row := range rows {
		t := l.tables[l.fold(row[0])]
		if t == nil {
			continue
		}
		extra := strings.ToLower(row[8])
		c := &Column{
			Name:           row[2],
			Quoted:         Quote(row[2]),
			Position:       len(t.Columns),
			Type:           strings.TrimPrefix(row[3], "mariadb_schema."), // added in MariaDB's Oracle mode
			Nullable:       row[7] == "YES",
			AutoIncrement:  strings.Contains(extra, "auto_increment"),
			Generated:      strings.Contains(extra, " generated"), // not default_generated
			Invisible:      strings.Contains(extra, "invisible"),
			UpdatesItself:  strings.Contains(extra, "on update"),
			EmptyMayBeNull: l.MariaDB,
		}
		c.DefaultsToNull = c.Nullable && row[9] == "1" && !c.Generated && !c.AutoIncrement
		c.classify(strings.ToLower(row[4]), number(row[5]), row[6])
		if number(row[1]) != c.Position+1 {
			t.refuse(partlyHidden)
		}
		t.Columns, t.privileges = append(t.Columns, c), append(t.privileges, row[10])
	}
	return err
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

func (c *Column) classify(dataType string, length int, collation string) {
	switch dataType {
	case "char", "varchar":
		c.Class, c.Length, c.Fixed = Text, length, dataType == "char"
	case "tinytext", "text", "mediumtext", "longtext":
		c.Class, c.Length, c.Large = Text, length, true
	case "binary", "varbinary":
		c.Class, c.Length, c.Fixed = Binary, length, dataType == "binary"
	case "enum":
		c.Class = Enum
	case "blob":
		c.Type = strings.Replace(c.Type, "(65535)", "", 1) // added in MariaDB's Oracle mode
	case "float", "double":
		c.Rounded = dataType == "float" || strings.Contains(c.Type, "(")
	default:
		c.Bits = integerBits[dataType]
		if c.Bits != 0 {
			c.Class, c.Unsigned = Integer, strings.Contains(c.Type, "unsigned")
		}
	}
	if c.Class == Text || c.Class == Enum {
		charset, family := splitCollation(collation)
		c.Charset, c.collationName, c.Collation = charset, charset+"_"+family, LookupCollation(collation)
	}
}

func (l *loader) loadIndexes(ctx context.Context) error {
	rows, err := l.read(ctx, fromIndexes, l.Database, "TABLE_NAME", "INDEX_NAME", sortable("SEQ_IN_INDEX"),
		"COLUMN_NAME", "NON_UNIQUE", "SUB_PART", "COLLATION", "INDEX_TYPE")
	for parts := range runs(rows, 2) {
		t := l.tables[l.fold(parts[0][0])]
		if t == nil {
			continue
		}
		index := Index{Name: parts[0][1], Unique: parts[0][4] == "0", Plain: true}
		whole := true
		for _, part := range parts {
			for len(index.Columns) < number(part[2])-1 {
				index.Columns = append(index.Columns, nil) // a part hidden from the account
			}
			index.Columns = append(index.Columns, t.Column(part[3]))
			whole = whole && part[5] == ""
			index.Plain = index.Plain && part[6] == "A" && part[7] == "BTREE"
		}
		index.Plain = index.Plain && whole && !slices.Contains(index.Columns, nil)
		if index.Name == "PRIMARY" {
			t.setKey(index, whole)
		} else {
			t.Indexes = append(t.Indexes, index)
		}
	}
	for _, t := range l.sorted {
		if t.Key == nil {
			t.KeyOrdered = false
			t.refuse("it has no primary key that the account can see")
		}
	}
	return err
}

func (t *Table) setKey(primary Index, whole bool) {
	if slices.Contains(primary.Columns, nil) {
		t.refuse(partlyHidden)
		return
	}
	t.Key, t.KeyOrdered = primary.Columns, t.KeyOrdered && primary.Plain
	if !whole {
		t.refuse("its primary key has only a prefix of a column")
	}
	for _, c := range t.Key {
		subject := "its key column " + c.Quoted
		switch {
		case c.Invisible:
			t.refuse(subject + " is invisible")
		case c.Generated:
			t.refuse(subject + " is generated")
		case c.Class == Other || c.Class == Enum || c.Large:
			t.refuse(subject + " is " + c.Type + ", not an integer, CHAR, VARCHAR, BINARY or VARBINARY")
		case c.Class == Text && c.Collation == nil:
			t.refuse(subject + " has the unsupported collation " + c.collationName)
		}
	}
}
