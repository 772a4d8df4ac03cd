package callbacks

import (
	"context"
	"database/sql"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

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
	// offset is the field's in its model, unless it is indirect: behind an embedded pointer.
	offset            uintptr
	indirect, pointer bool
	// bits is the size of a number.
	bits uint
}

func namesRelation(column string) bool { return len(utils.SplitNestedRelationName(column)) > 1 }

func scans(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]())
}

// newSetter returns nil for a field that only gorm.Scan can set.
func newSetter(model reflect.Type, field *schema.Field, location *time.Location) *setter {
	s := &setter{field: field, location: location, pointer: field.FieldType.Kind() == reflect.Pointer}
	s.indirect = slices.Min(field.StructField.Index) < 0
	if !s.indirect {
		for _, i := range field.StructField.Index {
			s.offset, model = s.offset+model.Field(i).Offset, model.Field(i).Type
		}
		if model != field.FieldType {
			return nil
		}
	}
	target := field.IndirectFieldType
	s.bits = 8 * uint(target.Size())
	switch kind := target.Kind(); {
	case field.Serializer != nil:
		s.conversion = toSerializer
	case s.pointer && field.FieldType != reflect.PointerTo(target):
		return nil
	case scans(target):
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

// set reports whether it could set the field of dest, which is at base, to the cell's value. Text
// shorter than copyBelow is copied.
func (s *setter) set(ctx context.Context, dest reflect.Value, base unsafe.Pointer, cell *rowcodec.Cell, copyBelow int) bool {
	target := unsafe.Add(base, s.offset)
	switch {
	case s.conversion == toSerializer:
		holder := s.field.NewValuePool.Get()
		ok := holder.(sql.Scanner).Scan(cell.Value(s.location)) == nil && s.field.Set(ctx, dest, holder) == nil
		s.field.NewValuePool.Put(holder)
		return ok
	case cell.Kind == rowcodec.Null:
		// GORM clears some types of field and leaves others, which is the same if it is zero already.
		return !s.indirect && dest.FieldByIndex(s.field.StructField.Index).IsZero() ||
			s.field.Set(ctx, dest, reflect.New(reflect.PointerTo(s.field.IndirectFieldType)).Interface()) == nil
	case s.indirect:
		target = s.field.ReflectValueOf(ctx, dest).Addr().UnsafePointer()
	}
	if s.pointer {
		fresh := reflect.New(s.field.IndirectFieldType).UnsafePointer()
		*(*unsafe.Pointer)(target), target = fresh, fresh
	}
	return s.convert(target, cell, copyBelow)
}

// convert writes through a pointer, since reflection would be a fifth of the time of a list's hit.
// newSetter has checked that the memory there has the conversion's type.
func (s *setter) convert(target unsafe.Pointer, cell *rowcodec.Cell, copyBelow int) bool {
	switch kind := cell.Kind; s.conversion {
	case toString:
		if kind != rowcodec.Bytes {
			return false
		} else if len(cell.Text) < copyBelow {
			cell.Text = strings.Clone(cell.Text)
		}
		*(*string)(target) = cell.Text
		return true
	case toInt, toUint:
		return kind == rowcodec.Int && s.convertInteger(target, cell.Int())
	case toTime:
		return (kind == rowcodec.Time || kind == rowcodec.ZeroTime) && put(target, cell.Time(s.location))
	case toBool:
		return kind == rowcodec.Int && uint64(cell.Int()) <= 1 && put(target, cell.Int() == 1) ||
			kind == rowcodec.Bool && put(target, cell.Value(nil) == true)
	case toBytes:
		return kind == rowcodec.Bytes && put(target, []byte(cell.Text))
	case toFloat:
		return s.convertFloat(target, cell)
	default:
		scanner := reflect.NewAt(s.field.IndirectFieldType, target)
		scanner.Elem().SetZero()
		return scanner.Interface().(sql.Scanner).Scan(cell.Value(s.location)) == nil
	}
}

func put[T any](target unsafe.Pointer, value T) bool {
	*(*T)(target) = value
	return true
}

func (s *setter) convertInteger(target unsafe.Pointer, n int64) bool {
	spare := 64 - s.bits
	if s.conversion == toInt && n<<spare>>spare != n || s.conversion == toUint && (n < 0 || uint64(n)>>s.bits != 0) {
		return false
	}
	switch s.bits {
	case 8:
		return put(target, int8(n))
	case 16:
		return put(target, int16(n))
	case 32:
		return put(target, int32(n))
	default:
		return put(target, n)
	}
}

func (s *setter) convertFloat(target unsafe.Pointer, cell *rowcodec.Cell) bool {
	switch {
	case cell.Kind == rowcodec.Float64 && s.bits == 64:
		return put(target, cell.Float64())
	case cell.Kind == rowcodec.Float32 && s.bits == 32:
		return put(target, cell.Float32())
	case cell.Kind != rowcodec.Bytes: // which a DECIMAL is
		return false
	}
	number, err := strconv.ParseFloat(cell.Text, int(s.bits))
	return err == nil && (s.bits == 32 && put(target, float32(number)) || put(target, number))
}
