package callbacks

import (
	"maps"
	"reflect"
	"slices"

	"gorm.io/gorm"
	stock "gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/cacheplugin/cacheplugin/internal/engine"
)

// Building its SQL is a quarter of the time of a local hit. So for the plainest queries, such as
// First(&row, id) and Where("id = ?", id).Take(&row), the text that GORM built is used again.

// maxOutlines bounds the texts that are kept.
const maxOutlines = 1024

// outline is all that decides the text of a plain query.
type outline struct {
	model *schema.Schema
	// condition is empty for a list of primary keys.
	condition                              string
	values, builders                       int
	ordered, descending, limited, unscoped bool
}

// outlines maps to the text that GORM built, or to nil if it must build it every time.
type outlines = map[outline]*engine.Text

// build sets a statement's SQL and Vars as GORM's BuildQuerySQL does, and returns the recognised
// text, or nil after an error.
func (f *front) build(db *gorm.DB) *engine.Text {
	stmt := db.Statement
	key, values, limit, plain := outlineOf(db)
	known := f.outlines.Load()
	var text *engine.Text
	seen := false
	if plain {
		text, seen = (*known)[key]
	}
	if text != nil {
		stmt.SQL.WriteString(text.Text)
		if stmt.Vars = append(stmt.Vars, values...); key.limited {
			stmt.Vars = append(stmt.Vars, limit)
		}
		return text
	}
	if stock.BuildQuerySQL(db); db.Error != nil {
		return nil
	}
	text = f.engine.Recognise(stmt.SQL.String())
	if plain && !seen && len(*known) < maxOutlines {
		learned := outlines{key: nil}
		if key.limited {
			values = append(slices.Clip(values), limit)
		}
		if text.IsLookup() && slices.Equal(stmt.Vars, values) && stockClauses(db, key.model) {
			learned[key] = text
		}
		maps.Copy(learned, *known)
		f.outlines.CompareAndSwap(known, &learned) // if this loses, the next call learns it
	}
	return text
}

// stockClauses reports whether only GORM's own code, which ignores the context, builds a model's queries.
func stockClauses(db *gorm.DB, model *schema.Schema) bool {
	return !slices.ContainsFunc([]string{"SELECT", "FROM", "WHERE", "ORDER BY", "LIMIT"}, func(name string) bool { return db.ClauseBuilders[name] != nil }) &&
		!slices.ContainsFunc(model.QueryClauses, func(c clause.Interface) bool {
			softDelete, ok := c.(gorm.SoftDeleteQueryClause)
			return !ok || softDelete.ZeroValue.Valid
		})
}

// outlineOf returns a statement's outline, the values in its condition and its limit, if it is plain.
func outlineOf(db *gorm.DB) (key outline, values []any, limit int, plain bool) {
	stmt := db.Statement
	if !wholeModel(db) {
		return key, nil, 0, false
	}
	key = outline{model: stmt.Schema, builders: len(db.ClauseBuilders), unscoped: stmt.Unscoped}
	where, _ := bare(stmt.Clauses["WHERE"]).(clause.Where)
	if len(where.Exprs) != 1 {
		return key, nil, 0, false
	}
	switch condition := where.Exprs[0].(type) {
	case clause.IN:
		values, plain = condition.Values, condition.Column == any(clause.PrimaryColumn)
	case clause.Expr:
		values, key.condition, plain = condition.Vars, condition.SQL, condition.SQL != ""
	}
	key.values = len(values)
	clauses := 1
	if order, ok := bare(stmt.Clauses["ORDER BY"]).(clause.OrderBy); ok && order.Expression == nil &&
		len(order.Columns) == 1 && order.Columns[0].Column == clause.PrimaryColumn {
		key.ordered, key.descending, clauses = true, order.Columns[0].Desc, clauses+1
	}
	if l, ok := bare(stmt.Clauses["LIMIT"]).(clause.Limit); ok && l.Limit != nil && *l.Limit > 0 && l.Offset == 0 {
		key.limited, limit, clauses = true, *l.Limit, clauses+1
	}
	return key, values, limit, plain && clauses == len(stmt.Clauses) && len(values) <= maxPrebuilt && !slices.ContainsFunc(values, expands)
}

// wholeModel reports whether a statement selects * from its model's table, and takes no condition
// from its destination.
func wholeModel(db *gorm.DB) bool {
	stmt, dest := db.Statement, db.Statement.ReflectValue
	if stmt.Schema == nil || stmt.SQL.Len()+len(stmt.Vars)+len(stmt.Selects)+len(stmt.Omits)+len(stmt.Joins) > 0 ||
		stmt.Distinct || db.QueryFields || stmt.TableExpr != nil || stmt.Table != stmt.Schema.Table ||
		!dest.IsValid() || elementOf(dest.Type()) != stmt.Schema.ModelType ||
		len(stmt.BuildClauses) == 0 || &stmt.BuildClauses[0] != &db.Callback().Query().Clauses[0] {
		return false
	}
	return dest.Kind() == reflect.Slice || !slices.ContainsFunc(stmt.Schema.PrimaryFields, func(field *schema.Field) bool {
		return slices.Min(field.StructField.Index) < 0 || !dest.FieldByIndex(field.StructField.Index).IsZero()
	})
}

// bare returns a clause's expression, or nil if a hint or the like is attached to it.
func bare(c clause.Clause) clause.Expression {
	if c.BeforeExpression != nil || c.AfterNameExpression != nil || c.AfterExpression != nil || c.Builder != nil {
		return nil
	}
	return c.Expression
}

// expands reports whether GORM may write something other than one placeholder for a value.
func expands(value any) bool {
	switch value.(type) {
	case int, int32, int64, uint, uint32, uint64, string:
		return false
	}
	return true
}
