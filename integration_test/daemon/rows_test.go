package daemon_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

type statements = []string

func TestKeyTypes(t *testing.T) {
	// Each has a row, one that is inserted, and one that is left alone.
	types := []struct {
		column             string
		old, new, neighbor any
	}{
		{"TINYINT", -128, 127, 0},
		{"TINYINT UNSIGNED", 255, 128, 0},
		{"SMALLINT UNSIGNED", 65535, 32768, 1},
		{"MEDIUMINT", -8388608, -1, 1},
		{"MEDIUMINT UNSIGNED", 16777215, 8388608, 1},
		{"INT UNSIGNED", uint32(math.MaxUint32), 1 << 31, 1},
		{"BIGINT", math.MinInt64, math.MaxInt64, -1},
		{"BIGINT UNSIGNED", uint64(math.MaxUint64), uint64(1 << 63), 1},
		{"VARCHAR(20)", "Go: {a|b}", "漢字", "z"},
		{"VARCHAR(300) COLLATE utf8mb4_bin", "é", strings.Repeat("x", 300), "É"},
		{"CHAR(100)", "Ab", "c d", "e"},
		{"VARCHAR(9) CHARACTER SET latin1", "Ab", "c", "d"},
		{"BINARY(4)", []byte{1, 0, 0, 0}, []byte{0, 0, 0, 0}, []byte{1, 0, 0, ' '}},
		{"VARBINARY(4)", []byte{0xff, 0}, []byte{' '}, []byte{0xff}},
	}
	env := harness.New(t)
	for i, key := range types {
		// The key is not first, and an invisible and a generated column take positions before it.
		env.Exec(fmt.Sprintf("CREATE TABLE t%d (v INT, h INT INVISIBLE, g INT AS (v + 1), id %s PRIMARY KEY)", i, key.column))
		must(t, env.Plain.Exec(fmt.Sprintf("INSERT INTO t%d (id, v) VALUES (?, 1), (?, 1)", i), []any{key.old}, []any{key.neighbor}).Error)
	}
	w := newWorld(env)
	s := w.follow(nil)
	for i, key := range types {
		table := fmt.Sprint("t", i)
		old, added, neighbor := byID(table, key.old), byID(table, key.new), byID(table, key.neighbor)
		for _, write := range []struct {
			text string
			row  row
		}{{"UPDATE %s SET v = 2 WHERE id = ?", old}, {"INSERT INTO %s SET v = 3, id = ?", added}, {"DELETE FROM %s WHERE id = ?", old}} {
			w.warm(write.row, neighbor)
			must(t, w.Plain.Exec(fmt.Sprintf(write.text, table), write.row.key...).Error)
			s.catchUp()
			w.wantFresh(write.row)
			w.wantKept(neighbor)
		}
	}
}

func TestChanges(t *testing.T) {
	pair := func(a int, b string) row { return row{"pairs", "a = ? AND b = ?", []any{a, b}} }
	pairs := statements{"CREATE TABLE pairs (b VARCHAR(9), v INT, a INT DEFAULT 7, PRIMARY KEY (a, b))",
		"INSERT INTO pairs VALUES ('x', 1, 1), ('y', 1, 1)"}
	words := statements{"CREATE TABLE words (id VARCHAR(9) PRIMARY KEY, v INT)", "INSERT INTO words VALUES ('go', 1), ('kept', 1), ('ñu', 1)"}
	family := statements{
		"CREATE TABLE children (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE toys (id INT PRIMARY KEY, child INT, FOREIGN KEY (child) REFERENCES children (id) ON DELETE SET NULL)",
		"INSERT INTO children VALUES (1, 1)", "INSERT INTO toys VALUES (1, 1)"}
	child, toy := byID("children", 1), byID("toys", 1)
	documents := statements{"CREATE TABLE documents (body JSON, data LONGBLOB, id INT PRIMARY KEY)",
		`INSERT INTO documents VALUES (JSON_OBJECT('a', 1, 'b', REPEAT('x', 500)), '', 1), ('{}', '', 2)`}
	document1, document2 := byID("documents", 1), byID("documents", 2)
	trigger := statements{"CREATE TRIGGER copy AFTER UPDATE ON items FOR EACH ROW UPDATE others SET v = NEW.v WHERE id = NEW.id"}
	const minimal, asStatements, compressed = "SET binlog_row_image = MINIMAL", "SET binlog_format = STATEMENT", "SET binlog_transaction_compression = ON"
	const update, mysql, mariaDB = "UPDATE items SET v = 11 WHERE id = 1", "MySQL", "MariaDB"

	cases := []struct {
		name, only  string
		setup       statements
		stale, kept []row
		statements  statements
	}{
		{name: "changed key", stale: []row{item1, byID("items", 9)}, kept: []row{item2}, statements: statements{"UPDATE items SET id = 9 WHERE id = 1"}},
		{name: "replace and upsert", stale: []row{item1, item2}, kept: []row{byID("items", 3)},
			statements: statements{"REPLACE items VALUES (1, 0)", "INSERT items VALUES (2, 0) ON DUPLICATE KEY UPDATE v = 0"}},
		{name: "savepoint", stale: []row{item1}, kept: []row{item2},
			statements: statements{"BEGIN", update, "SAVEPOINT s", "DELETE FROM items", "ROLLBACK TO s", "COMMIT"}},
		{name: "minimal image", setup: pairs, stale: []row{pair(1, "x"), pair(2, "x")}, kept: []row{pair(1, "y"), pair(3, "x")},
			statements: statements{minimal, "UPDATE pairs SET a = 2 WHERE b = 'x'"}},
		{name: "minimal image of a default key", setup: pairs, stale: []row{pair(7, "z")}, kept: []row{pair(1, "y")},
			statements: statements{minimal, "INSERT INTO pairs (b) VALUES ('z')"}},
		{name: "other spellings", setup: words, stale: []row{byID("words", "GO"), byID("words", "nino"), byID("words", "nandu")}, kept: []row{byID("words", "kept")},
			statements: statements{"UPDATE words SET v = 2 WHERE id = 'gó'", "INSERT INTO words VALUES ('niño', 1)", "UPDATE words SET id = 'ñandú' WHERE id = 'ñu'"}},
		{name: "unique key", setup: statements{"ALTER TABLE items ADD UNIQUE (v)"}, stale: []row{{"items", "v = ?", []any{10}}}, kept: []row{byID("items", 3)},
			statements: statements{update, "UPDATE items SET v = 10 WHERE id = 2"}},
		{name: "functional index", only: mysql, setup: statements{"ALTER TABLE items ADD INDEX ((v + 1))"}, stale: []row{item1}, kept: []row{item2}, statements: statements{update}},
		{name: "long unique index", only: mariaDB, setup: statements{"ALTER TABLE items ADD body TEXT UNIQUE"}, stale: []row{item1}, kept: []row{item2}, statements: statements{update}},
		{name: "compressed column", only: mariaDB, setup: statements{"ALTER TABLE items ADD body VARCHAR(300) COMPRESSED DEFAULT 'x' FIRST"},
			stale: []row{item1}, kept: []row{other1}, statements: statements{update}},
		{name: "partitions", setup: statements{"ALTER TABLE items PARTITION BY HASH (id) PARTITIONS 2"}, stale: []row{item1, byID("items", 4)}, kept: []row{item2},
			statements: statements{"UPDATE items SET id = 4 WHERE id = 1"}},
		{name: "compressed transaction", only: mysql, setup: documents, stale: []row{item1, document1}, kept: []row{item2, document2},
			statements: statements{compressed, "BEGIN", update, "UPDATE documents SET data = REPEAT('y', 200000) WHERE id = 1", "COMMIT"}},
		{name: "partial JSON", only: mysql, setup: documents, stale: []row{document1}, kept: []row{document2},
			statements: statements{"SET binlog_row_value_options = PARTIAL_JSON", minimal, "UPDATE documents SET body = JSON_SET(body, '$.a', 2) WHERE id = 1"}},
		{name: "row larger than a packet", setup: documents, stale: []row{document1, item1}, kept: []row{item2}, statements: statements{
			"BEGIN", "UPDATE documents SET data = REPEAT('y', 9000000) WHERE id = 1", "UPDATE documents SET body = '1' WHERE id = 1",
			"UPDATE documents SET data = '' WHERE id = 1", update, "COMMIT"}},
		{name: "XA", stale: []row{item1, item2}, kept: []row{byID("items", 3)}, statements: statements{
			"XA START 'a'", update, "XA END 'a'", "XA PREPARE 'a'", "XA COMMIT 'a'", "XA START 'b'", "DELETE FROM items WHERE id = 2", "XA END 'b'", "XA COMMIT 'b' ONE PHASE"}},
		{name: "MyISAM", setup: statements{"CREATE TABLE old (id INT) ENGINE=MyISAM"}, stale: []row{item1}, kept: []row{item2},
			statements: statements{update, "INSERT INTO old VALUES (1)"}},
		{name: "trigger", setup: trigger, stale: []row{item1, other1}, kept: []row{byID("others", 2)}, statements: statements{update}},
		{name: "cascading delete", setup: family, stale: []row{item1, child, toy}, kept: []row{item2, other1}, statements: statements{"DELETE FROM items WHERE id = 1"}},
		{name: "cascading update", setup: family, stale: []row{child}, kept: []row{item2, toy}, statements: statements{minimal, "UPDATE items SET id = 9 WHERE id = 1"}},
		{name: "update that does not cascade", setup: family, stale: []row{item1}, kept: []row{child, toy}, statements: statements{update}},
		{name: "statement format", stale: []row{item1}, kept: []row{other1}, statements: statements{asStatements, update}},
		{name: "statement format with a trigger", setup: trigger, stale: []row{item1, other1}, statements: statements{asStatements, update}},
		{name: "statement format with a cascade", setup: family, stale: []row{toy}, kept: []row{other1}, statements: statements{asStatements, "DELETE FROM items WHERE id = 1"}},
		{name: "statement format with a function", stale: []row{item1}, statements: statements{asStatements, "SELECT touch()"},
			setup: statements{"CREATE FUNCTION touch() RETURNS INT DETERMINISTIC BEGIN " + update + "; RETURN 1; END"}},
		{name: "truncate", stale: []row{item1}, kept: []row{other1}, statements: statements{"TRUNCATE items"}},
		{name: "new first column", stale: []row{item1, item2}, kept: []row{other1}, statements: statements{"ALTER TABLE items ADD n INT DEFAULT 2 FIRST", update}},
		{name: "drop and create", stale: []row{item1}, kept: []row{other1}, statements: statements{"DROP TABLE items", "CREATE TABLE items (id INT PRIMARY KEY)"}},
		{name: "gh-ost swap", stale: []row{item1}, kept: []row{other1}, statements: statements{
			"CREATE TABLE _items_gho LIKE items", "INSERT INTO _items_gho SELECT id, v + 1 FROM items",
			"rename /* gh-ost */ table `items` to `_items_del`, `_items_gho` to `items`"}},
	}
	for _, c := range cases {
		if c.only != "" && (c.only == mariaDB) != onMariaDB(t) {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			s := newWorld(harness.New(t), c.setup...).follow(nil)
			s.check(change{c.stale, c.kept, c.statements})
			s.wantResets(1)
		})
	}
}

func onMariaDB(t *testing.T) bool { return harness.New(t).MySQL.IsMariaDB() }
