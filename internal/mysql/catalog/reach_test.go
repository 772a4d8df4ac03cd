package catalog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/mysql/statement"
	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

var inserts, updates, deletes = Change{Insert: true}, Change{Update: true}, Change{Delete: true}

func TestCascaded(t *testing.T) {
	db, _ := server.Database(t,
		"CREATE TABLE p (id INT PRIMARY KEY, code INT UNIQUE, name INT)",
		"CREATE TABLE gone (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE)",
		"CREATE TABLE gone2 (id INT, FOREIGN KEY (id) REFERENCES gone (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE nulled (id INT PRIMARY KEY, code INT UNIQUE, FOREIGN KEY (code) REFERENCES p (code) ON DELETE SET NULL ON UPDATE CASCADE)",
		"CREATE TABLE nulled2 (code INT, FOREIGN KEY (code) REFERENCES nulled (code) ON UPDATE CASCADE)",
		"CREATE TABLE spared (id INT, FOREIGN KEY (id) REFERENCES nulled (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE restricted (id INT, FOREIGN KEY (id) REFERENCES p (id))",
		"CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE)",
		"CREATE TABLE q (a INT, b INT, name INT, PRIMARY KEY (b, a))",
		"CREATE TABLE qc (x INT, y INT, FOREIGN KEY (y, x) REFERENCES q (b, a) ON UPDATE SET NULL)",
		"CREATE TRIGGER bump BEFORE UPDATE ON q FOR EACH ROW SET NEW.a = NEW.name",
		"CREATE TRIGGER unfired AFTER DELETE ON gone FOR EACH ROW DELETE FROM tree")
	c := load(t, db)
	assigning := func(table, column string) Change {
		return Change{Update: true, Assigned: []*Column{c.Table(table).Column(column)}}
	}
	for i, test := range []struct {
		table  string
		change Change
		want   string
	}{
		{"p", inserts, ""},
		{"p", deletes, "gone gone2 nulled nulled2"},
		{"p", updates, "nulled nulled2"},
		{"p", assigning("p", "code"), "nulled nulled2"},
		{"p", assigning("p", "name"), ""},
		{"p", assigning("p", "id"), ""},
		{"tree", deletes, "tree"},
		{"q", assigning("q", "name"), "qc"},
		{"q", deletes, ""},
	} {
		if got := spell(c.Table(test.table).Cascaded(test.change)); got != test.want {
			t.Errorf("%d: %s reaches %q, want %q", i, test.table, got, test.want)
		}
	}
	key := c.Table("q").Children[0]
	if key.Child != c.Table("qc") || key.OnDelete != NoAction || key.OnUpdate != Clear ||
		!slices.Equal(key.Referenced, c.Table("q").Key) || !slices.Equal(columnNames(key.Columns), []string{"y", "x"}) {
		t.Errorf("key = %+v", key)
	}
	p, everyday := c.Table("p"), assigning("p", "name")
	if n := testing.AllocsPerRun(10, func() {
		p.Cascaded(everyday)
		p.Triggered(everyday)
		p.TriggerMaySet(everyday, p.Column("id"))
	}); n != 0 {
		t.Errorf("an everyday update allocates %v times", n)
	}
}

func TestTriggered(t *testing.T) {
	db, _ := server.Database(t,
		"CREATE TABLE log (s TEXT)", "CREATE TABLE relay (id INT PRIMARY KEY)", "CREATE TABLE `odd name` (s TEXT)",
		"CREATE TABLE leaf (id INT, FOREIGN KEY (id) REFERENCES relay (id) ON DELETE CASCADE)",
		"CREATE TRIGGER onward AFTER DELETE ON relay FOR EACH ROW INSERT INTO log VALUES ('')",
		"CREATE TRIGGER back AFTER DELETE ON leaf FOR EACH ROW DELETE FROM relay",
		"CREATE VIEW v AS SELECT * FROM log", "CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1")
	examples := []struct{ body, want string }{
		{"SET NEW.id = 1", ""},
		{"INSERT INTO log VALUES ('call'), ('relay')", "log"},
		{"DELETE FROM `relay`", "leaf log relay"},
		{"DELETE FROM `odd name`", "odd name"},
		{"BEGIN SET @a = 'it''s'; DELETE FROM log; SET @a = 'it''s'; END", "log"},
		{`BEGIN SET @a = '\\'; DELETE FROM log; SET @a = '\\'; END`, "log"},
		{"BEGIN /*!50000 DELETE FROM log; */ END", "log"},
		{"CALL anything()", "*"},
		{"SET NEW.id = F()", "*"},
		{"DELETE FROM v", "*"},
	}
	for i, e := range examples {
		testserver.Exec(t, db, fmt.Sprintf("CREATE TABLE t%d (id INT)", i),
			fmt.Sprintf("CREATE TRIGGER t%d BEFORE INSERT ON t%[1]d FOR EACH ROW %s", i, e.body))
	}
	c := load(t, db)
	for i, e := range examples {
		table := c.Table(fmt.Sprint("t", i))
		if got := spell(table.Triggered(anyChange)); got != e.want || spell(table.Triggered(Change{Update: true, Delete: true})) != "" {
			t.Errorf("%s reaches %q, want %q on inserts only", e.body, got, e.want)
		}
	}
	if got := spell(c.Table("leaf").Triggered(deletes)); got != "leaf log relay" {
		t.Errorf("a cascade back to the trigger's table gives %q", got)
	}
}

func TestTriggerMaySet(t *testing.T) {
	db, _ := server.Database(t, "CREATE TABLE log (id INT)")
	examples := map[string]bool{
		"BEFORE UPDATE: SET NEW.updated = NOW()":                               false,
		"BEFORE UPDATE: SET NEW.s = CONCAT('new', NEW.id, OLD.id)":             false,
		"BEFORE UPDATE: BEGIN /* the new time */ SET NEW.updated = NOW(); END": false,
		"BEFORE UPDATE: INSERT INTO log (id) VALUES (NEW.id)":                  false,
		"AFTER UPDATE: SET @a = NEW.id = 1":                                    false,
		"BEFORE INSERT: SET NEW.id = 1":                                        false,
		"BEFORE UPDATE: SET NEW.s = 'it''s', new.ID := 1":                      true,
		"BEFORE UPDATE: SET `NEW` . `id` = 1":                                  true,
		"BEFORE UPDATE: SET NEW/* c */.id = 1":                                 true,
		"BEFORE UPDATE: SET NEW./* s */id = 1":                                 true,
		"BEFORE UPDATE: SET NEW.id /* , */ = 1":                                true,
		"BEFORE UPDATE: CALL anything(NEW.id)":                                 true,
	}
	tables := map[string]string{}
	for e := range examples {
		name := fmt.Sprint("t", len(tables))
		when, body, _ := strings.Cut(e, ":")
		tables[e] = name
		testserver.Exec(t, db, "CREATE TABLE "+name+" (id INT, s TEXT, updated DATETIME)",
			"CREATE TRIGGER "+name+" "+when+" ON "+name+" FOR EACH ROW"+body)
	}
	c := load(t, db)
	for e, want := range examples {
		if table := c.Table(tables[e]); table.TriggerMaySet(updates, table.Column("id")) != want {
			t.Errorf("%s: may set id = %t", e, !want)
		}
	}
}

func TestOtherDatabases(t *testing.T) {
	db, _ := server.Database(t, "CREATE TABLE top (id INT PRIMARY KEY)", "CREATE TABLE t (id INT)")
	ours := load(t, db).Database
	_, other := server.Database(t,
		"CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES "+ours+".top (id) ON DELETE CASCADE)",
		"CREATE TABLE log (id INT)", "CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1")
	testserver.Exec(t, db,
		"CREATE TABLE bottom (id INT, FOREIGN KEY (id) REFERENCES "+other+".middle (id) ON DELETE CASCADE)",
		"CREATE TRIGGER a AFTER INSERT ON t FOR EACH ROW INSERT INTO "+other+".log VALUES (1)",
		"CREATE TRIGGER b AFTER UPDATE ON t FOR EACH ROW DO "+other+".f()",
		"CREATE TRIGGER c AFTER DELETE ON t FOR EACH ROW DELETE FROM "+other+".middle")
	t.Cleanup(func() { _, _ = db.Exec("DROP TABLE bottom, " + other + ".middle") }) // or neither database can be dropped
	c := load(t, db)
	for i, test := range []struct {
		reach Reach
		want  string
	}{
		{c.ForeignReach(statement.Name{Database: other, Name: "middle"}), "bottom"},
		{c.ForeignReach(statement.Name{Database: other, Name: "log"}), ""},
		{c.Table("top").Cascaded(deletes), "bottom"},
		{c.Table("t").Triggered(inserts), ""},
		{c.Table("t").Triggered(updates), "*"},
		{c.Table("t").Triggered(deletes), "bottom"},
	} {
		if got := spell(test.reach); got != test.want {
			t.Errorf("%d: reaches %q, want %q", i, got, test.want)
		}
	}
	if children := c.Table("top").Children; children != nil {
		t.Errorf("Children has another database's table: %+v", children)
	}
}
