package rowcodec

import (
	"database/sql/driver"
	"fmt"
	"math"
	"testing"
	"time"
)

var location = time.FixedZone("", 45*60)

// decode returns the values up to the row's end or its first fault.
func decode(row Row) (values []driver.Value) {
	for {
		var cell Cell
		if row = row.Next(&cell); cell.Kind == Invalid {
			return values
		}
		values = append(values, cell.Value(location))
	}
}

// describe tells types apart, and nil from empty, and takes NaN as equal to itself.
func describe(values []driver.Value) (text string) {
	for _, value := range values {
		text += fmt.Sprintf("%T %#[1]v\n", value)
	}
	return text
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(int64(0), uint32(0), 0.0, "")
	f.Add(int64(math.MinInt64), uint32(999_999_999), math.NaN(), "\x00\xff")
	f.Add(int64(math.MaxInt64), uint32(1000), math.Copysign(0, -1), string(make([]byte, 128)))
	f.Add(time.Time{}.Unix(), uint32(0), math.Inf(1), "é")
	f.Fuzz(func(t *testing.T, n int64, nanos uint32, x float64, text string) {
		moment := time.Unix(n%(1<<40), int64(nanos)).In(location)
		values := []driver.Value{n, []byte(text), nil, uint64(n), n&1 == 0, x, float32(x), moment, time.Time{}, text}
		row, ok := Encode(values)
		if got := decode(row); !ok || describe(got) != describe(values) {
			t.Fatalf("got %v, want %v", got, values)
		}
		for cut := range min(len(row), 256) {
			if len(decode(row[:cut])) == len(values) {
				t.Errorf("the first %d bytes are valid", cut)
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	row, _ := Encode([]driver.Value{int64(-1), []byte("text"), nil, time.Unix(1, 2), 1.5, true})
	for _, seed := range []Row{row, "", "\x07\x7fshort", "\x07\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x09\x00\xff\xff\xff\xff\x0f", "\xff\x00"} {
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, data string) {
		values := decode(Row(data))
		if cell := Row(data).Cell(len(values)); cell.Kind != Invalid {
			t.Errorf("a cell of kind %d follows the end", cell.Kind)
		}
		again, ok := Encode(values)
		if !ok || describe(decode(again)) != describe(values) {
			t.Errorf("%v does not survive encoding", values)
		}
	})
}

func TestEncodeRefusesOtherTypes(t *testing.T) {
	if _, ok := Encode([]driver.Value{int32(1)}); ok {
		t.Error("an int32 was encoded")
	}
}
