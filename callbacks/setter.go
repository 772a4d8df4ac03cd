package callbacks

import (
	"context"
	"database/sql"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm/schema"
	"gorm.io/gorm/utils"

	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// conversion is how a value gets into a field. Each mirrors a case of database/sql's Scan.
type conversion uint8

const (
	toInt conversion = iota + 1
	toUint
	toBool
	toFloat
	toString
	toBytes
	toTime
	toScanner
	toSerializer
)

// setter sets one field.
type setter struct {
	field      *schema.Field
	conversion conversion
	location   *time.Location
	// path leads to the field, unless it is behind an embedded pointer.
	path    []int
	pointer bool
}

func namesRelation(column string) bool { return len(utils.SplitNestedRelationName(column)) > 1 }

// newSetter returns nil for a field that only gorm.Scan can set.
func newSetter(field *schema.Field, location *time.Location) *setter {
	s := &setter{field: field, location: location, pointer: field.FieldType.Kind() == reflect.Pointer}
	if index := field.StructField.Index; slices.Min(index) >= 0 {
		s.path = index
	}
	target := field.IndirectFieldType
	switch kind := target.Kind(); {
	case field.Serializer != nil:
		s.conversion = toSerializer
	case s.pointer && field.FieldType != reflect.PointerTo(target):
		return nil
	case reflect.PointerTo(target).Implements(reflect.TypeFor[sql.Scanner]()):
		s.conversion = toScanner
	case target == reflect.TypeFor[time.Time]():
		s.conversion = toTime
	case target == reflect.TypeFor[[]byte]():
		s.conversion = toBytes
	case target == reflect.TypeFor[bool]():
		s.conversion = toBool
	case kind == reflect.String:
		s.conversion = toString
	case kind >= reflect.Int && kind <= reflect.Int64:
		s.conversion = toInt
	case kind >= reflect.Uint && kind <= reflect.Uint64:
		s.conversion = toUint
	case kind == reflect.Float32 || kind == reflect.Float64:
		s.conversion = toFloat
	default:
		return nil
	}
	return s
}

// set reports whether it could set the field of dest to the cell's value.
func (s *setter) set(ctx context.Context, dest reflect.Value, cell *rowcodec.Cell, share bool) bool {
	if s.conversion == toSerializer {
		holder := s.field.NewValuePool.Get()
		defer s.field.NewValuePool.Put(holder)
		return holder.(sql.Scanner).Scan(cell.Value(s.location)) == nil && s.field.Set(ctx, dest, holder) == nil
	}
	var target reflect.Value
	if s.path != nil {
		target = dest.FieldByIndex(s.path)
	}
	if cell.Kind == rowcodec.Null {
		// GORM clears some types of field and leaves others, which is the same if it is zero already.
		if s.path != nil && target.IsZero() {
			return true
		}
		return s.field.Set(ctx, dest, reflect.New(reflect.PointerTo(s.field.IndirectFieldType)).Interface()) == nil
	}
	if s.path == nil {
		target = s.field.ReflectValueOf(ctx, dest)
	}
	if s.pointer {
		target.Set(reflect.New(s.field.IndirectFieldType))
		target = target.Elem()
	}
	return s.convert(target, cell, share)
}

func (s *setter) convert(target reflect.Value, cell *rowcodec.Cell, share bool) bool {
	switch kind := cell.Kind; {
	case s.conversion == toString && kind == rowcodec.Bytes && share:
		target.SetString(cell.Text)
	case s.conversion == toString && kind == rowcodec.Bytes:
		target.SetString(strings.Clone(cell.Text))
	case s.conversion == toInt && kind == rowcodec.Int && !target.OverflowInt(cell.Int()):
		target.SetInt(cell.Int())
	case s.conversion == toUint && kind == rowcodec.Int && cell.Int() >= 0 && !target.OverflowUint(uint64(cell.Int())):
		target.SetUint(uint64(cell.Int()))
	case s.conversion == toTime && (kind == rowcodec.Time || kind == rowcodec.ZeroTime):
		*target.Addr().Interface().(*time.Time) = cell.Time(s.location)
	case s.conversion == toBool && kind == rowcodec.Int && uint64(cell.Int()) <= 1:
		target.SetBool(cell.Int() == 1)
	case s.conversion == toBool && kind == rowcodec.Bool:
		target.SetBool(cell.Value(nil) == true)
	case s.conversion == toFloat && kind == rowcodec.Float32 && target.Kind() == reflect.Float32:
		target.SetFloat(float64(cell.Float32()))
	case s.conversion == toBytes && kind == rowcodec.Bytes:
		target.SetBytes([]byte(cell.Text))
	case s.conversion == toFloat && kind == rowcodec.Float64 && target.Kind() == reflect.Float64:
		target.SetFloat(cell.Float64())
	case s.conversion == toFloat && kind == rowcodec.Bytes: // a DECIMAL
		number, err := strconv.ParseFloat(cell.Text, target.Type().Bits())
		target.SetFloat(number)
		return err == nil
	case s.conversion == toScanner:
		target.SetZero()
		return target.Addr().Interface().(sql.Scanner).Scan(cell.Value(s.location)) == nil
	default:
		return false
	}
	return true
}
