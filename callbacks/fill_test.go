package callbacks

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/utils/tests"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/lookup"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

type (
	status int8
	label  string
	toggle bool
	// history shows what a Scanner was given, and whether it was fresh.
	history string
)

func (h *history) Scan(value any) error {
	*h += history(fmt.Sprintf("%T %[1]v", value))
	return nil
}

var (
	location = time.FixedZone("", 45*60)
	moment   = time.Unix(1_700_000_000, 123_456_000).In(location)

	integers = []driver.Value{int64(0), int64(1), int64(2), int64(100)}
	texts    = []driver.Value{[]byte(""), []byte("text"), []byte(strings.Repeat("x", maxShared))}
	floats   = []driver.Value{1.5, 1e-50, float32(1.2345678), []byte("0.1")}
	times    = []driver.Value{moment, time.Time{}}
	oddities = []driver.Value{int64(-1), int64(300), int64(math.MinInt64), uint64(math.MaxUint64), []byte("18446744073709551615"),
		[]byte("007"), []byte("1e400"), []byte("text"), "string", true, false, 1e300, float32(0.1), moment}
)

// fieldKinds has for each kind of field a value that is not zero, and what its column usually holds.
var fieldKinds = []struct {
	sample any
	usual  []driver.Value
	tag    string
}{
	{7, integers, ""}, {int8(7), integers, ""}, {int32(7), integers, ""}, {uint(7), integers, ""}, {uint8(7), integers, ""},
	{uint64(7), integers, ""}, {status(7), integers, ""}, {time.Second, integers, ""}, {int64(7), integers, "autoUpdateTime"},
	{true, integers[:2], ""}, {true, []driver.Value{true, false}, ""}, {toggle(true), integers[:2], ""},
	{7.5, floats, ""}, {float32(7.5), floats, ""},
	{"old", texts, ""}, {label("old"), texts, ""}, {[]byte("old"), texts, ""}, {json.RawMessage("1"), texts, ""},
	{"old", texts, "->:false;<-"}, {"old", texts, "-"},
	{time.Unix(7, 0), times, ""}, {gorm.DeletedAt{Time: moment, Valid: true}, times, ""},
	{sql.NullString{String: "old", Valid: true}, texts, ""}, {sql.Null[int]{V: 7, Valid: true}, integers, "type:int"}, {history("old"), oddities, ""},
	{map[string]int{"old": 1}, []driver.Value{[]byte(`{"a":1}`), []byte("null"), []byte("")}, "serializer:json"},
	{[]int{7}, []driver.Value{[]byte("[1,2]")}, "serializer:json"},
}

func pick[T any](random *rand.Rand, values []T) T { return values[random.IntN(len(values))] }

// example is a random model, with rows for it.
type example struct {
	model   reflect.Type
	samples map[reflect.Type]any
	result  lookup.Result
}

func newExample(random *rand.Rand) *example {
	e := &example{samples: map[reflect.Type]any{}, result: lookup.Result{Projection: &lookup.Projection{Location: location}}}
	var fields []reflect.StructField
	values := make([][]driver.Value, random.IntN(4))
	for i := range 2 + random.IntN(3) {
		kind, name := pick(random, fieldKinds), fmt.Sprint("C", i)
		field := reflect.StructField{Name: name, Type: reflect.TypeOf(kind.sample), Tag: reflect.StructTag(`gorm:"` + kind.tag + `"`)}
		if e.samples[field.Type] = kind.sample; random.IntN(3) == 0 {
			field.Type = reflect.PointerTo(field.Type)
		}
		if random.IntN(4) == 0 {
			outer := reflect.StructOf([]reflect.StructField{field})
			field = reflect.StructField{Name: "In" + name, Type: pick(random, []reflect.Type{outer, reflect.PointerTo(outer)}), Tag: `gorm:"embedded"`}
		}
		fields = append(fields, field)
		e.result.Columns = append(e.result.Columns, rowset.Column{Name: pick(random, []string{name, strings.ToLower(name), strings.ToLower(name), "other"})})
		e.result.Positions = append(e.result.Positions, i)
		for row := range values {
			pool := pick(random, [][]driver.Value{kind.usual, kind.usual, kind.usual, kind.usual, kind.usual, {nil}, {nil}, oddities})
			values[row] = append(values[row], pick(random, pool))
		}
	}
	for _, row := range values {
		encoded, _ := rowcodec.Encode(row)
		e.result.Add(encoded)
	}
	e.model = reflect.StructOf(fields)
	return e
}

// populate gives some of what v holds a value that is not zero.
func (e *example) populate(random *rand.Rand, v reflect.Value) {
	switch sample, leaf := e.samples[v.Type()]; {
	case random.IntN(4) == 0:
	case leaf:
		v.Set(reflect.ValueOf(sample))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		e.populate(random, v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), random.IntN(3), 2))
		for i := range v.Len() {
			e.populate(random, v.Index(i))
		}
	default:
		for i := range v.NumField() {
			e.populate(random, v.Field(i))
		}
	}
}

// statement returns a query whose destination, a model or a slice, is the same for the same seed.
func (e *example) statement(t *testing.T, db *gorm.DB, seed uint64) *gorm.DB {
	random := rand.New(rand.NewPCG(seed, 1))
	dest := reflect.New(pick(random, []reflect.Type{e.model, e.model, reflect.SliceOf(e.model), reflect.SliceOf(reflect.PointerTo(e.model))}))
	e.populate(random, dest.Elem())
	db = db.Table("t")
	db.Statement.Dest, db.Statement.ReflectValue = dest.Interface(), dest.Elem()
	if err := db.Statement.Parse(dest.Interface()); err != nil {
		t.Fatal(err)
	}
	return db
}

func TestFillPlansAgreeWithScan(t *testing.T) {
	db, err := gorm.Open(tests.DummyDialector{}, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		t.Fatal(err)
	}
	replayer := rowset.NewReplayer()
	defer replayer.Close()
	const examples = 5000
	planned := 0
	for seed := range uint64(examples) {
		e := newExample(rand.New(rand.NewPCG(seed, 0)))
		scan := func(db *gorm.DB) {
			rows, err := replayer.Rows(e.result.Set())
			if err != nil {
				t.Fatal(err)
			}
			defer rows.Close()
			gorm.Scan(rows, db, 0)
		}
		got, want := e.statement(t, db, seed), e.statement(t, db, seed)
		scan(want)
		var filled bool
		got.RowsAffected, filled = fillAnswer(t.Context(), modelOf(got), got.Statement.ReflectValue, answer{served: engine.ServedRows, result: e.result})
		if !filled {
			scan(got)
		} else if got.RowsAffected > 0 {
			planned++
		}
		// After an error GORM leaves whatever its pools held in the remaining fields.
		if (got.Error == nil) != (want.Error == nil) || got.RowsAffected != want.RowsAffected ||
			want.Error == nil && !reflect.DeepEqual(got.Statement.Dest, want.Statement.Dest) {
			t.Fatalf("seed %d: %v from %.40v\ngot  %+.40v, %v\nwant %+.40v, %v", seed, e.model, e.result.Set().Rows,
				got.Statement.Dest, got.Error, want.Statement.Dest, want.Error)
		}
	}
	if planned < examples/4 {
		t.Errorf("only %d examples were filled by a plan", planned)
	}
}
