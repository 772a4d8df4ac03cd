// Package catalog describes a database's tables as information_schema shows them to one account.
package catalog

import "github.com/cacheplugin/cacheplugin/internal/mysql/statement"

// Catalog is an immutable picture of one database.
type Catalog struct {
	// Database is the name of the connection's default database.
	Database string
	// MariaDB is set when the server is MariaDB.
	MariaDB bool
	// Fingerprint differs between any two catalogs that differ.
	Fingerprint uint64

	foldsNames bool // lower_case_table_names is 1 or 2
	tables     map[string]*Table
	sorted     []*Table
	functions  []string
	// outside has stand-ins for the tables that foreign keys mention and that are not in tables:
	// they belong to another database, or are hidden from the account.
	outside map[statement.Name]*Table
}

// Table is a base table or a view.
type Table struct {
	// Name is the table's canonical name: see Catalog.Canonical.
	Name string
	// Quoted is the name for use in SQL, with its database.
	Quoted string
	// View is set for a view, a write to which may change any table.
	View bool
	// Uncacheable says why the table's rows have no slots, and is empty when they do.
	Uncacheable string
	// Columns are in ordinal order, invisible and generated ones included.
	Columns []*Column
	// Key is the primary key.
	Key []*Column
	// KeyOrdered is set when reading by the primary key yields rows in ascending key order, which
	// partitions and descending key parts prevent.
	KeyOrdered bool
	// Indexes are the secondary indexes.
	Indexes []Index
	// Children are the foreign keys through which a write to this table changes another's rows.
	Children []ForeignKey
	// Fingerprint covers the table's columns, key, indexes, children, triggers and privileges.
	Fingerprint uint64
	// Definition covers only what every account that may read the whole table sees alike: its
	// columns, key and indexes.
	Definition uint64

	standIn    bool         // see Catalog.outside
	cascades   []ForeignKey // Children, and the keys whose child is a stand-in
	privileges []string     // the account's, by column
	triggers   []*trigger
	triggered  [allEvents + 1]Reach // by set of events
}

// Class groups the column types whose values compare alike.
type Class uint8

// The classes of column.
const (
	// Other is every type whose comparisons are left to the server.
	Other Class = iota
	// Integer is TINYINT to BIGINT.
	Integer
	// Text is CHAR, VARCHAR and the TEXT types.
	Text
	// Binary is BINARY and VARBINARY.
	Binary
	// Enum is ENUM, which equals strings as Text does but sorts and is logged by index.
	Enum
)

// Column is one column of a Table.
type Column struct {
	Name string
	// Quoted is the name for use in SQL.
	Quoted string
	// Position is the column's index in Table.Columns, and in a binlog row.
	Position int
	// Type is the full type, such as "bigint unsigned".
	Type  string
	Class Class
	// Bits and Unsigned give an Integer's range.
	Bits     int
	Unsigned bool
	// Length is the most characters of a Text or bytes of a Binary.
	Length int
	// Fixed is set for CHAR and BINARY.
	Fixed bool
	// Collation is nil unless the column is Text or Enum with a collation whose rules are known.
	Collation *Collation
	// Rounded is set for FLOAT and DOUBLE(M,D), whose values differ between the text and binary protocols.
	Rounded bool

	Nullable, AutoIncrement, Generated, Invisible bool
	// DefaultsToNull is set when an insert that leaves the column out stores NULL.
	DefaultsToNull bool
	// UpdatesItself is set for ON UPDATE CURRENT_TIMESTAMP.
	UpdatesItself bool

	// Charset is the character set of a Text or Enum. The three-byte UTF-8 is always "utf8mb3".
	Charset string
	// Large is set for the TEXT types, whose Length only single-byte characters reach.
	Large bool
	// EmptyMayBeNull is set on MariaDB, where an SQL mode turns an empty argument into NULL.
	EmptyMayBeNull bool

	collationName string // set for unknown collations too
}

// Index is a secondary index.
type Index struct {
	Name   string
	Unique bool
	// Columns has nil for a part that is an expression.
	Columns []*Column
	// Plain is set when every part is a whole column, ascending, in a B-tree.
	Plain bool
}

// ForeignKey is a constraint with a CASCADE, SET NULL or SET DEFAULT action.
type ForeignKey struct {
	Child *Table
	// Columns of the child refer to Referenced of the parent.
	Columns, Referenced []*Column
	OnDelete, OnUpdate  Action
}

// Action is what a foreign key does to the child's rows.
type Action uint8

// The actions.
const (
	// NoAction leaves them alone.
	NoAction Action = iota
	// Cascade deletes them or copies the new value.
	Cascade
	// Clear sets their columns to NULL or the default.
	Clear
)

// Change is a kind of write to a table, as its triggers and foreign keys see it.
type Change struct {
	Insert, Update, Delete bool
	// Assigned are the columns an Update assigns; nil means any.
	Assigned []*Column
}

// Reach is what a Change can alter besides the rows it names.
type Reach struct {
	// Tables may have had any of their rows changed. The slice may be shared: do not modify it.
	Tables []*Table
	// Everything is set when the effects cannot be bounded.
	Everything bool
}
