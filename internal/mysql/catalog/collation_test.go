package catalog

import (
	"cmp"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

// TestCollations has the server rank plain strings under every listed collation that it has.
// Neighbours in its order must compare as we say, which settles all pairs by transitivity.
func TestCollations(t *testing.T) {
	t.Parallel()
	db, _ := server.Database(t, "CREATE TABLE samples (s VARCHAR(9) COLLATE utf8mb4_bin, top INT)")
	insertSamples(t, db)
	list := "SELECT COLLATION_NAME FROM information_schema.COLLATIONS"
	if server.IsMariaDB() { // from 10.10, the names above may lack their character set
		list = "SELECT FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY"
	}
	var names string
	testserver.Exec(t, db, "SET group_concat_max_len = 1000000")
	if err := db.QueryRowContext(t.Context(), "WITH c (name) AS ("+list+") SELECT GROUP_CONCAT(name) FROM c").Scan(&names); err != nil {
		t.Fatal(err)
	}
	tested := 0
	for name := range strings.SplitSeq(names, ",") {
		if c := LookupCollation(name); c != nil {
			tested++
			t.Run(name, func(t *testing.T) { checkCollation(t, db, c) })
		}
	}
	if tested < 16 {
		t.Errorf("only %d collations are listed", tested)
	}
}

// insertSamples stores every single character, every pair of ASCII ones (where a contraction
// would show) and random strings, each beside its highest code point.
func insertSamples(t *testing.T, db *sql.DB) {
	t.Helper()
	var tuples []string
	add := func(runes ...rune) {
		top := rune(0)
		for _, r := range runes {
			top = max(top, r)
		}
		tuples = append(tuples, fmt.Sprintf("(_utf8mb4 X'%x',%d)", string(runes), top))
	}
	add()
	for r := ' '; r <= 0xFFFF; r++ {
		if LookupCollation("utf8mb4_bin").Plain(string(r)) {
			add(r)
		}
		for second := ' '; r <= '~' && second <= '~'; second++ {
			add(r, second)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	alphabets := [][]rune{[]rune("aAb  _-"), []rune("cChHlL.'1 "), []rune("zZ ~中文一龥")}
	for range 3000 {
		alphabet, runes := alphabets[random.IntN(len(alphabets))], make([]rune, 3+random.IntN(4))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		add(runes...)
	}
	testserver.Exec(t, db, "INSERT INTO samples VALUES "+strings.Join(tuples, ","))
}

func checkCollation(t *testing.T, db *sql.DB, c *Collation) {
	t.Helper()
	charset, _ := splitCollation(c.Name)
	value := fmt.Sprintf("CONVERT(s USING %s) COLLATE %s", charset, c.Name)
	rows, err := db.QueryContext(t.Context(), fmt.Sprintf(
		"SELECT s FROM samples WHERE top <= 126 OR top BETWEEN %d AND %d ORDER BY %s", c.first, c.last, value))
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	var sorted []string
	for rows.Next() {
		var s string
		if err := rows.Scan(&s); err != nil {
			t.Fatal(err)
		}
		sorted = append(sorted, s)
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
	canonical := func(s string) string {
		b := []byte(c.Trim(s))
		for i := range b {
			b[i] = c.Fold(b[i])
		}
		return string(b)
	}
	classes := map[string]bool{canonical(sorted[0]): true}
	var ties []string // what we call equal, and the server must too
	for i, b := range sorted[1:] {
		a := sorted[i]
		order, known := c.Compare(a, b)
		if !c.Plain(b) || known && order > 0 || (order == 0) != (canonical(a) == canonical(b)) {
			t.Fatalf("the server puts %q before %q; Compare = %d, %t", a, b, order, known)
		}
		if classes[canonical(b)] = true; order == 0 && a != b {
			ties = append(ties, fmt.Sprintf("_%s X'%x' COLLATE %s = _%[1]s X'%[4]x'", charset, a, c.Name, b))
		}
	}
	// Our classes are within the server's, so if there are as many they are the same.
	var distinct, equal int
	if err := db.QueryRowContext(t.Context(), fmt.Sprintf(
		"SELECT COUNT(DISTINCT %s), %s FROM samples WHERE top <= 126 OR top BETWEEN %d AND %d",
		value, cmp.Or(strings.Join(ties, " AND "), "1"), c.first, c.last)).Scan(&distinct, &equal); err != nil {
		t.Fatal(err)
	}
	if distinct != len(classes) || equal != 1 {
		t.Errorf("the server has %d classes and we have %d; it agrees with our ties: %t", distinct, len(classes), equal == 1)
	}
}

func TestUnlistedCollations(t *testing.T) {
	for _, name := range []string{
		"", "binary", "utf8mb4_czech_ci", "utf8mb4_swedish_ci", "utf8mb4_tr_0900_ai_ci", "utf8mb4_uca1400_danish_ai_ci",
		"latin1_german2_ci", "latin2_general_ci", "gbk_bin", "utf16_bin",
	} {
		if LookupCollation(name) != nil {
			t.Errorf("%q is listed", name)
		}
	}
}
