package rowkey

import (
	"cmp"
	"database/sql/driver"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
)

type (
	columns = []*catalog.Column
	values  = []driver.Value
)

func text(collation string, length int) *catalog.Column {
	charset, _, _ := strings.Cut(collation, "_")
	return &catalog.Column{Quoted: "`t`", Class: catalog.Text, Length: length, Charset: charset, Collation: catalog.LookupCollation(collation)}
}

func with(c *catalog.Column, change func(*catalog.Column)) *catalog.Column {
	changed := *c
	change(&changed)
	return &changed
}

var (
	bigint    = &catalog.Column{Quoted: "`i`", Class: catalog.Integer, Bits: 64}
	unsigned  = &catalog.Column{Class: catalog.Integer, Bits: 64, Unsigned: true}
	tinyint   = &catalog.Column{Class: catalog.Integer, Bits: 8}
	varbinary = &catalog.Column{Quoted: "`b`", Class: catalog.Binary, Length: 1000}
	binary2   = &catalog.Column{Class: catalog.Binary, Length: 2, Fixed: true}
	general   = text("utf8mb4_general_ci", 9)
	modern    = text("utf8mb4_0900_ai_ci", 9)
	exact     = text("utf8mb4_0900_bin", 1000)
	char      = with(modern, func(c *catalog.Column) { c.Fixed = true })
)

func TestOf(t *testing.T) {
	for _, test := range []struct {
		columns columns
		values  values
		id      ID
		verdict Verdict
	}{
		{columns{bigint}, values{int64(42)}, "42", Exact},
		{columns{bigint}, values{"-42"}, "-42", Exact},
		{columns{bigint}, values{true}, "1", Exact},
		{columns{bigint}, values{int64(math.MinInt64)}, "-9223372036854775808", Exact},
		{columns{unsigned}, values{uint64(math.MaxUint64)}, "18446744073709551615", Exact},
		{columns{bigint}, values{"042"}, "", Unknown},
		{columns{bigint}, values{"9007199254740992"}, "", Unknown},
		{columns{bigint}, values{"18446744073709551617"}, "", Unknown},
		{columns{bigint}, values{42.0}, "", Unknown},
		{columns{bigint}, values{time.Time{}}, "", Unknown},
		{columns{bigint}, values{nil}, "", Impossible},
		{columns{unsigned}, values{int64(-1)}, "", Impossible},
		{columns{tinyint}, values{"128"}, "", Impossible},
		{columns{general}, values{"Go 中  "}, "go%20中", Exact},
		{columns{modern}, values{"Go "}, "go%20", Exact},
		{columns{exact}, values{"É{:|%}"}, "É%7b%3a%7c%25%7d", Exact},
		{columns{general}, values{""}, "%", Exact},
		{columns{with(general, func(c *catalog.Column) { c.EmptyMayBeNull = true })}, values{""}, "", Unknown},
		{columns{general}, values{"gó"}, "", Unknown},
		{columns{general}, values{[]byte("go")}, "", Unknown},
		{columns{exact}, values{"\xff"}, "", Unknown},
		{columns{char}, values{"go "}, "", Unknown},
		{columns{general}, values{"0123456789"}, "", Impossible},
		{columns{modern}, values{"ssssssssss"}, "", Unknown},
		{columns{binary2}, values{[]byte{0, 0xFF}}, "00ff", Exact},
		{columns{binary2}, values{"a"}, "", Impossible},
		{columns{varbinary}, values{[]byte(nil)}, "", Unknown},
		{columns{bigint, general, varbinary}, values{int64(1), "A", "A"}, "1:a:41", Exact},
		{columns{bigint, general}, values{nil, "gó"}, "", Unknown},
		{columns{bigint, general}, values{int64(1)}, "", Unknown},
	} {
		if id, verdict := Of(test.columns, test.values); id != test.id || verdict != test.verdict {
			t.Errorf("Of(%#v) = %q, %d; want %q, %d", test.values, id, verdict, test.id, test.verdict)
		}
	}
}

func TestStored(t *testing.T) {
	for _, test := range []struct {
		column *catalog.Column
		value  driver.Value
		id     ID
	}{
		{unsigned, []byte("18446744073709551615"), "18446744073709551615"},
		{unsigned, []byte("00042"), "42"},
		{unsigned, int64(-1), ""},
		{tinyint, false, "0"},
		{tinyint, true, ""},
		{tinyint, nil, ""},
		{general, []byte("GO "), "go"},
		{general, "gó", ""},
		{char, "go       ", "go"},
		{binary2, []byte("a"), ""},
		{varbinary, "\xff", "ff"},
	} {
		if id, ok := Stored(columns{test.column}, values{test.value}); id != test.id || ok != (id != "") {
			t.Errorf("Stored(%#v) = %q, %t; want %q", test.value, id, ok, test.id)
		}
	}
}

func TestFits(t *testing.T) {
	for _, test := range []struct {
		column *catalog.Column
		value  driver.Value
		want   bool
	}{
		{tinyint, int64(-128), true},
		{tinyint, int64(0), true},
		{with(tinyint, func(c *catalog.Column) { c.AutoIncrement = true }), int64(0), false},
		{with(tinyint, func(c *catalog.Column) { c.Generated = true }), int64(1), false},
		{tinyint, nil, false},
		{modern, "gó😀", true},
		{text("utf8mb4_czech_ci", 3), "čáp", true},
		{text("latin1_swedish_ci", 3), "é", true},
		{with(modern, func(c *catalog.Column) { c.Large = true }), "中中中中", false},
		{binary2, "ab", true},
	} {
		if Fits(test.column, test.value) != test.want {
			t.Errorf("Fits(%+v, %#v) = %t", test.column, test.value, !test.want)
		}
	}
}

func TestMatchKnows(t *testing.T) {
	for _, test := range []struct {
		column           *catalog.Column
		stored, argument driver.Value
		equal            bool
	}{
		{unsigned, []byte("18446744073709551615"), int64(-1), false},
		{general, []byte("GO"), "go ", true},
		{modern, []byte("go"), "go ", false},
		{text("utf8mb4_czech_ci", 3), []byte("čáp"), "čáp", true},
		{with(modern, func(c *catalog.Column) { c.Class = catalog.Enum }), []byte("paid"), "open", false},
		{varbinary, []byte("a"), "a", true},
	} {
		if order, known := Match(test.column, test.stored, test.argument); !known || (order == 0) != test.equal {
			t.Errorf("Match(%q, %#v) = %d, %t", test.stored, test.argument, order, known)
		}
	}
}

func TestWhereText(t *testing.T) {
	for want, got := range map[string]string{
		"`i` IN (1,-2)": Where(columns{bigint}, []ID{"1", "-2"}),
		"`i` IN (NULL)": Where(columns{bigint}, []ID{"1) OR (1"}),
		"((`t` = _utf8mb4 X'6120' AND `b` = _binary X'') OR (`t` = _utf8mb4 X'' AND `b` = NULL))": Where(
			columns{exact, varbinary}, []ID{"a%20:%", "%"}),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAllocations(t *testing.T) {
	key, row := columns{bigint, exact, varbinary}, values{"-123456", strings.Repeat("é: ", 300), make([]byte, 900)}
	stored, argument := driver.Value([]byte("Open")), driver.Value("open")
	for name, test := range map[string]struct {
		most float64
		run  func()
	}{
		"Of":      {1, func() { Of(key, row) }},
		"Stored":  {1, func() { Stored(key, row) }},
		"Compare": {0, func() { Compare(key[:1], "123", "-45") }},
		"Match": {0, func() {
			Match(general, stored, argument)
			Match(general, argument, argument)
			Match(bigint, row[0], row[0])
		}},
	} {
		if got := testing.AllocsPerRun(10, test.run); got > test.most {
			t.Errorf("%s allocates %v times, want at most %v", name, got, test.most)
		}
	}
}

// FuzzID checks that an ID decodes to its key, and so that no two keys share one.
func FuzzID(f *testing.F) {
	f.Add("", int64(0), []byte{}, "%")
	f.Add("a:b", int64(math.MinInt64), []byte(":\x00"), "%3a+")
	f.Add("{中}| ", int64(7), []byte("%"), "\x7f")
	key := columns{exact, bigint, varbinary, exact}
	f.Fuzz(func(t *testing.T, a string, n int64, b []byte, c string) {
		row := values{a, n, b, c}
		id, verdict := Of(key, row)
		if verdict != Exact {
			return
		}
		if stored, _ := Stored(key, row); stored != id || strings.ContainsAny(string(id), "|{} \x00\n") {
			t.Fatalf("Of = %q, Stored = %q", id, stored)
		}
		number, _ := integerArgument(n)
		rest := id
		for i, want := range []part{{bytes: a}, {number: number}, {bytes: string(b)}, {bytes: c}} {
			got, after, ok := nextPart(rest, key[i])
			if rest = after; !ok || got != want {
				t.Fatalf("part %d of %q is %+v, want %+v", i, id, got, want)
			}
		}
		swapped, _ := Of(key, values{c, n / 2, b, a})
		if order, known := Compare(key, id, swapped); !known || order != cmp.Or(cmp.Compare(a, c), cmp.Compare(n, n/2)) {
			t.Fatalf("Compare(%q, %q) = %d, %t", id, swapped, order, known)
		}
	})
}

func BenchmarkOf(b *testing.B) {
	key, row := columns{bigint}, values{int64(1234567)}
	b.ReportAllocs()
	for b.Loop() {
		Of(key, row)
	}
}
