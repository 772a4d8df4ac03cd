package statement

import (
	"slices"
	"testing"
)

var writeExamples = []example{
	{"REPLACE t VALUE (1, -2, 'a', NULL, 1 + ?, (?), ?)", `Insert t replace rows[1,-2,"a",<nil>,expr,expr,?2]`},
	{`INSERT LOW_PRIORITY IGNORE "db"."t" SET a = ?, t.b = f(1, 2)`, "Insert db/t calls[f] ignore (a,b) rows[?0,expr]"},
	{"INSERT INTO value (a) VALUES (1) AS n ON DUPLICATE KEY UPDATE a = n.a, b = n.a, c = value.C, d = VALUES(a)",
		"Insert value (a) rows[1] set[a=new b=expr c=same d=expr]"},
	{"INSERT INTO t VALUES (1, 2) AS n (b, a) ON DUPLICATE KEY UPDATE a = n.a, b = b", "Insert t rows[1,2] set[a=expr b=expr]"},
	{"INSERT INTO t (a) SELECT a FROM u JOIN v ON f(x) ON DUPLICATE KEY UPDATE a = VALUES(a), b = b", "Insert t calls[f] (a) set[a=new b=expr]"},
	{"INSERT INTO t VALUES (1) RETURNING *", "Insert t returns rows[1]"},
	{"REPLACE INTO t SET a = 1 RETURNING t.id, `a`", "Insert t returns replace (a) rows[1]"},
	{"INSERT INTO t VALUES (1) RETURNING id + 1", "Insert t rows[1]"},
	{"INSERT INTO t VALUES (1) RETURNING a AS id", "Insert t rows[1]"},
	{"INSERT INTO t VALUES (1) RETURNING a id", "Insert t rows[1]"},
	{"INSERT INTO t VALUES (1) RETURNING id, f(a)", "Insert t calls[f] rows[1]"},
	{"INSERT INTO t VALUES (1) RETURNING *, 1", "Insert t rows[1]"},
	{"INSERT INTO t (SELECT 1)", "Insert t"},
	{"INSERT INTO t VALUES ROW(1)", "Insert t"},
	{"INSERT INTO t VALUES (1) UNION SELECT 2", "Write t"},
	{"INSERT INTO t (a, b) VALUES (1)", "Write t"},
	{"INSERT INTO t PARTITION (p) VALUES (1)", "Write t"},
	{"INSERT /*+ SET_VAR(sql_mode='') */ INTO t VALUES (1)", "Write t"},
	{"INSERT /*! IGNORE */ INTO t VALUES (1)", "Unknown"},

	{"UPDATE IGNORE db.t u SET u.a := ?, b = b, rank = DEFAULT WHERE u.id = ? -- c",
		"Update db/t ignore set[a=?0 b=same rank=default] where[id=?1] from{db.t u WHERE (u.id = ?)}[1]"},
	{"UPDATE t SET a = ?", "Update t set[a=?0] from{t}[]"},
	{"UPDATE /*+ BKA(t) */ t SET a = 1 LIMIT 2", "Update t set[a=1] limit 2 from{t}[]"},
	{"UPDATE /*+ set_var(sql_mode='') */ t SET a = 1 WHERE id = 1", "Write t"},
	{"UPDATE a, db.b SET x = 1", "Write a,db/b"},
	{"UPDATE a JOIN (b, c) ON a .set = VALUES(y), d STRAIGHT_JOIN e SET x = 1, y = 2", "Write a,b,c,d,e"},
	{"UPDATE t FOR PORTION OF p FROM ? TO ? SET a = 1", "Write t"},
	{"UPDATE t SET T.a = 1", "Write t"},
	{"UPDATE shard_? SET a = 1", "Unknown"},
	{"UPDATE t SET a = 1 WHERE id = 1 /*! OR 1 */", "Unknown"},

	{"DELETE QUICK FROM t WHERE id = ? LIMIT ? RETURNING a AND b = 1", "Delete t where[id=?0] limit ?1 from{t WHERE (id = ?)}[0]"},
	{"DELETE FROM t WHERE a = ? AND b < NOW() - ? AND c = ?", "Delete t where[a=?0 c=?2] from{t WHERE (a = ?) AND (c = ?)}[0 2]"},
	{"DELETE FROM t RETURNING *", "Delete t from{t}[]"},
	{"DELETE x FROM a x JOIN b USING (id) WHERE x.id = 1", "Write a,b"},
	{"DELETE FROM x, y.* USING (a x, b y)", "Write a,b"},
	{"DELETE FROM t PARTITION (p) WHERE id = 1", "Write t"},
	{"DELETE HISTORY FROM t", "Write t"},

	{"WITH c (n) AS (SELECT f() FROM u) UPDATE t, c SET a = 1", "Write t,c,u calls[f]"},
	{"WITH c AS (SELECT 1) DELETE FROM t WHERE id = 1", "Write t"},
	{"EXPLAIN ANALYZE FORMAT=TREE DELETE FROM t", "Write t"},
	{"ANALYZE FORMAT=JSON UPDATE t SET a = 1", "Write t"},
	{"SET STATEMENT a=1, b=2 FOR INSERT INTO t VALUES (1)", "Write t"},
	{"EXPLAIN DELETE FROM t", "Harmless"},
	{"LOAD DATA LOCAL INFILE 'f' REPLACE INTO TABLE db.t (a, @b) SET c = f(@b)", "Write db/t calls[f]"},
}

func TestWrites(t *testing.T) { check(t, writeExamples) }

func TestConjunctsOfAWrite(t *testing.T) {
	for where, want := range map[string]string{
		"a LIKE ? AND id = 1":                                       "id=1",
		"NOT a = 1 AND id = 1":                                      "id=1",
		"(a = 1 OR b = 1) AND id = 1":                               "id=1",
		"a BETWEEN 1 AND b = 2 AND id = 1":                          "id=1",
		"CASE WHEN a AND b = 2 AND c THEN 1 END AND id = 1":         "id=1",
		"a < NOW() - INTERVAL 1 DAY AND id = 1":                     "id=1",
		"id = 1 AND returning = 2 AND a = 3":                        "",
		"id = 1 AND returning OR 1":                                 "",
		"CASE WHEN end AND id = 1 AND c THEN 1 END":                 "",
		"CASE WHEN a LIKE b ESCAPE end AND id = 1 AND c THEN 1 END": "",
		"a + INTERVAL b AND id = 1 AND c DAY":                       "",
		"(SELECT 1 FROM u WHERE a AND id = 1)":                      "",
		"{x a AND id = 1 AND b}":                                    "",
		"id = 1 AND a OR b":                                         "",
		"id = 1 AND a || b":                                         "",
		"id = 1 AND a XOR b":                                        "",
		"id = 1 AND a = 1e0OR b":                                    "",
		"id = 1 AND a = 1.OR b":                                     "",
		"id = 1 AND a = 1--1 OR b":                                  "",
		"@v := a AND id = 1":                                        "",
	} {
		s := Parse("DELETE FROM t WHERE " + where)[0]
		if got := join(s.Where, " ", describeCondition); s.Kind != Delete || got != want {
			t.Errorf("%s: got %s, want the conditions %q", where, describe([]*Statement{s}), want)
		}
	}
}

func TestSourceHasOnlyRepeatableConditions(t *testing.T) {
	for _, condition := range []string{
		"a = @v", "a = @'v'", "a = @@identity", "f(a)", "a IN (SELECT 1)", "a IN (TABLE u)", "SLEEP(1)", "a = LAST_INSERT_ID(1)",
		"a = NEXTVAL(s)", "a = NEXT VALUE FOR s", "a = s.nextval", "a --/**/", `a = 'it\'s'`, "a < NOW()", "a < CURRENT_TIMESTAMP",
		"a > UNIX_TIMESTAMP() - ?", "a = USER()", "MATCH (a) AGAINST (?)", "(a < RAND() OR b = 1)",
	} {
		s := Parse("DELETE FROM t WHERE LOWER(b) = ? AND " + condition + " ORDER BY RAND()")[0]
		if s.Kind != Delete || s.Source.Text != "t WHERE (LOWER(b) = ?)" || !slices.Equal(s.Source.Params, []int{0}) {
			t.Errorf("%s: got %s", condition, describe([]*Statement{s}))
		}
	}
}
