package callbacks

import (
	"context"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
)

// A fillPlan sets a model's fields straight from cached rows, to what gorm.Scan would make of them.
// It covers the common fields and values. At any other it gives up, and the rows are replayed through
// gorm.Scan, which then overwrites what was set and reports any error in its own words.
type fillPlan struct {
	// setters has one for each position of a row up to the last that is used, nil where none is.
	setters []*setter
}

// maxShared is the size up to which strings point into the cached row instead of being copied. A
// small field must not keep a large row alive.
const maxShared = 2048

// sliceCapacity is what GORM gives a destination that has none.
const sliceCapacity = 20

// planFor returns the plan for a model, or nil if it has none.
func planFor(projection *engine.Projection, model *schema.Schema) *fillPlan {
	known, ok := projection.Plans.Load(model)
	if !ok {
		known = compile(projection, model)
		projection.Plans.Store(model, known)
	}
	return known.(*fillPlan)
}

func compile(projection *engine.Projection, model *schema.Schema) *fillPlan {
	// GORM treats a single column as a Pluck in several cases.
	if len(projection.Columns) == 1 {
		return nil
	}
	plan := &fillPlan{setters: make([]*setter, slices.Max(projection.Positions)+1)}
	used := map[*schema.Field]bool{}
	for i, column := range projection.Columns {
		field := model.LookUpField(column.Name)
		if field == nil || !field.Readable {
			if namesRelation(column.Name) {
				return nil
			}
			continue
		}
		if used[field] {
			return nil
		}
		used[field] = true
		plan.setters[projection.Positions[i]] = newSetter(model.ModelType, field, projection.Location)
		if plan.setters[projection.Positions[i]] == nil {
			return nil
		}
	}
	return plan
}

// modelOf returns the schema by which GORM would scan into a statement's destination, or nil if that
// is not a struct or a slice of them.
func modelOf(db *gorm.DB) *schema.Schema {
	stmt := db.Statement
	if stmt.Schema == nil || len(stmt.ColumnMapping) > 0 || !stmt.ReflectValue.CanSet() {
		return nil
	}
	element := elementOf(stmt.ReflectValue.Type())
	if element == stmt.Schema.ModelType && (len(stmt.Schema.PrimaryFields) > 0 || !scalar(element)) { // The first is quicker.
		return stmt.Schema
	}
	smaller := gorm.Statement{DB: db}
	if element.Kind() != reflect.Struct || scalar(element) || smaller.Parse(stmt.Dest) != nil {
		return nil
	}
	return smaller.Schema
}

// elementOf returns the type that one row of a destination has.
func elementOf(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
	}
	return t
}

// scalar reports whether a struct type is one of those into which GORM scans a column, not a row.
func scalar(t reflect.Type) bool { return t.PkgPath() == "time" || t.PkgPath() == "database/sql" }

// fillAnswer fills dest, a model or a slice of them, and returns the number of rows. It returns false
// if the answer has to be scanned instead.
func fillAnswer(ctx context.Context, model *schema.Schema, dest reflect.Value, a answer) (int64, bool) {
	slice := dest.Kind() == reflect.Slice
	switch {
	case a.served == engine.ServedFallback && slice:
		return int64(dest.Len()), true
	case a.served == engine.ServedFallback:
		return 1, true
	case model == nil || a.result.Projection == nil:
		return 0, false
	}
	plan, rows := planFor(a.result.Projection, model), a.result.Rows()
	switch {
	case plan == nil || elementOf(dest.Type()) != model.ModelType: // The plan's offsets are that type's.
		return 0, false
	case slice:
		return int64(len(rows)), plan.fillSlice(ctx, dest, rows)
	default:
		return int64(min(1, len(rows))), len(rows) == 0 || plan.fill(ctx, dest, rows[0])
	}
}

// fillSlice replaces a slice's elements. As in GORM, it reuses the slice's array if that has room.
func (p *fillPlan) fillSlice(ctx context.Context, dest reflect.Value, rows []rowcodec.Row) bool {
	var slice reflect.Value
	if dest.Cap() == 0 || dest.Cap() < len(rows) {
		slice = reflect.MakeSlice(dest.Type(), len(rows), max(sliceCapacity, len(rows)))
	} else {
		slice = dest.Slice(0, len(rows))
		slice.Clear()
	}
	for i, row := range rows {
		element := slice.Index(i)
		if element.Kind() == reflect.Pointer {
			element.Set(reflect.New(element.Type().Elem()))
			element = element.Elem()
		}
		if !p.fill(ctx, element, row) {
			return false
		}
	}
	dest.Set(slice)
	return true
}

func (p *fillPlan) fill(ctx context.Context, dest reflect.Value, row rowcodec.Row) bool {
	var cell rowcodec.Cell
	base, copyBelow := dest.Addr().UnsafePointer(), 0
	if len(row) > maxShared {
		copyBelow = len(row) / 2
	}
	for _, s := range p.setters {
		row = row.Next(&cell)
		if s != nil && !s.set(ctx, dest, base, &cell, copyBelow) {
			return false
		}
	}
	return true
}
