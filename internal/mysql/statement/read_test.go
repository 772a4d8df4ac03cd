package statement

import "testing"

var readExamples = []example{
	{"select a, `b``c` from db.t where db.t.id = -1 and t.x <> 'it''s';", "Lookup db/t (a,b`c) where[id=-1 x!=\"it's\"]"},
	{"SELECT u.* FROM t AS u WHERE ((u.id = 007) && (a >= TRUE AND b NOT IN (1, 2)))", "Lookup t where[id=7 a>=1 b!=1,2]"},
	{"-- name: Get :one\nSELECT * FROM t # c\nWHERE id = ? LIMIT 1 /*app='x'*/", "Lookup t where[id=?0] limit 1"},
	{"SELECT t.order, 1abc FROM t WHERE (a, b) = (?, 2) AND c IS NOT NULL", "Lookup t (order,1abc) where[a,b=?0,2 c:notnull]"},
	{"SELECT * FROM t WHERE id IN (-9223372036854775808, 18446744073709551615)", "Lookup t where[id=-9223372036854775808,0xffffffffffffffff]"},
	{"SELECT * FROM t WHERE id = 1 OR (id IN (2, 3))", "Lookup t where[id=1,2,3]"},

	{"SELECT (SELECT 1 FROM a), EXTRACT(DAY FROM x) FROM b, db.c JOIN (d, e) USING (k, l) ORDER BY p, q", "Harmless b,a,db/c,d,e"},
	{"SELECT * FROM a USE INDEX FOR ORDER BY (i), b FOR SHARE NOWAIT", "Harmless a,b locking"},
	{"SELECT SUBSTRING(x FROM 1 FOR (2)) FROM (SELECT 1 FROM a) x, b LOCK IN SHARE MODE", "Harmless b,a locking"},
	{"SELECT * FROM {OJ a LEFT JOIN b ON a.x = b.x} FOR UPDATE WAIT 0", "Harmless a,b locking"},
	{"SELECT * FROM .t FOR UPDATE NOWAIT", "Harmless locking"},
	{"WITH c (n) AS (SELECT 1 FROM t) SELECT * FROM c FOR UPDATE", "Harmless c,t locking"},
	{"(SELECT 1 FROM a) UNION TABLE b", "Harmless a,b"},
	{"VALUES ROW(1)", "Harmless"},
	{"SELECT a INTO @v FROM t WHERE id = 1", "Harmless t"},

	{"SELECT f(1), db.now(), `max`(1), \"g\"(), count (*), f(2), now(), CAST(1 AS DATETIME(3))", "Harmless calls[f,db/now,max,g,count]"},
	{"SELECT * FROM t WHERE MATCH (a) AGAINST ('x') AND b = ANY (SELECT 1)", "Harmless t"},
	{"SELECT UUID_TO_BIN(?)", "Harmless calls[UUID_TO_BIN]"},
	{"DO f()", "Harmless calls[f]"},
	{"SHOW TABLES WHERE f()", "Harmless calls[f]"},
	{"SELECT /*!40001 SQL_NO_CACHE */ f(1) FROM t", "Harmless t calls[f]"},
	{"SELECT f /*!99999 + */ (1)", "Unknown"},
}

func TestReads(t *testing.T) { check(t, readExamples) }

func TestNearLookupsAreHarmless(t *testing.T) {
	for _, rest := range []string{
		"id = 1--1", "id = 1e3", "id = 1.0", "id = 1abc", "id = 0x1F", "id = X'1F'", "id = -?", "id = DEFAULT",
		"id = 18446744073709551616", "id = -9223372036854775809", "id = ''", `id = "a"`, `id = 'a\n'`, `id = 'it\'s'`,
		"id = 'a' 'b'", "id = _utf8'a'", "id = 'a' COLLATE x", "id = 1 = 1", "id = @v", "id <=> 1", "id IN ()",
		"id = 1 OR a = 1", "id = 1 OR id > 2", "id = 1 OR id = 2 AND a = 1", "id = 1 || id = 2", "id = 1 XOR id = 2", "NOT id = 1",
		"id = 1 AND", "id IS NULL IS NULL", "(a, b) IN ((1, 2), (3))", "(a, b) = (1, 2), (3, 4)", "(a, b) NOT IN ((1, 2))",
		"CURRENT_DATE = 1", "TRUE = 1", "rank = 1", "0x1F = 1", `"id" = 1`, "T.id = 1", "db.t.id = 1", "`` = 1",
		"id = 1 /*! OR 1=1 */", "id = 1 /*M!100100 OR 1=1 */", "id = 1 /*+ BKA(t) */", "id = 1 /*! */",
		"id = 1 GROUP BY a", "id = 1 ORDER BY 1", "id = 1 ORDER BY a + 1", "id = 1 LIMIT 1, 1", "id = 1 LIMIT -1",
		"id = 1 INTO @v", "id = 1 UNION SELECT 1",
	} {
		check(t, []example{{"SELECT * FROM t WHERE " + rest, "Harmless t"}})
	}
	for _, start := range []string{
		"SELECT DISTINCT a FROM t", "SELECT a b FROM t", "SELECT a AS b FROM t", "SELECT *, a FROM t", "SELECT NULL FROM t",
		"SELECT CURRENT_USER FROM t", "SELECT t.* FROM t u", `SELECT * FROM "t"`, "SELECT * FROM t PARTITION (p)",
		"SELECT * FROM t FORCE INDEX (i)", "SELECT /*+ SET_VAR(sql_mode='') */ * FROM t", "SET STATEMENT a=1 FOR SELECT * FROM t",
		"EXPLAIN ANALYZE SELECT * FROM t", "ANALYZE SELECT * FROM t",
	} {
		check(t, []example{{start + " WHERE id = 1", "Harmless t"}})
	}
}
