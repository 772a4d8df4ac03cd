package cacheplugin

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/internal/cache"
	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/stats"
	"github.com/cacheplugin/cacheplugin/internal/values"
)

// ErrAbsent is what a loader returns, and Values.Get then returns, when there is no such value. A
// loader's gorm.ErrRecordNotFound and sql.ErrNoRows count as ErrAbsent.
var ErrAbsent = errors.New("cacheplugin: no such value")

// ValueOptions says how a set of values is cached.
type ValueOptions struct {
	// Policy is as for a table. Bloom, WriteThrough, WriteBehind and AuditRate have no meaning here.
	Policy Policy
	// Sliding keeps a value for a TTL from its last read, rather than from its load.
	Sliding bool
}

// Values is a read-through cache of values of one type, stored as JSON.
type Values[V any] struct {
	set    *values.Set
	engine *engine.Engine
}

// NewValues returns the values that all instances know by name. The cache must be installed, and its
// first database is the one that dependencies refer to.
func NewValues[V any](cache *Cache, name string, options ValueOptions) (*Values[V], error) {
	pool, err := cache.pool(context.Background(), "")
	if err != nil {
		return nil, err
	}
	policy, err := options.Policy.resolve(cache.config.Defaults)
	if err != nil {
		return nil, fmt.Errorf("cacheplugin: bad ValueOptions: %w", err)
	}
	description := describe(reflect.TypeFor[V](), map[reflect.Type]bool{})
	return &Values[V]{values.New(pool, name, description, policy, options.Sliding), pool.Engine}, nil
}

// describe spells out a type, so that a build in which it has other fields does not read this one's values.
func describe(t reflect.Type, seen map[reflect.Type]bool) string {
	if seen[t] {
		return t.String()
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map:
		return "map " + describe(t.Key(), seen) + " " + describe(t.Elem(), seen)
	case reflect.Array:
		return fmt.Sprintf("array %d %s", t.Len(), describe(t.Elem(), seen))
	case reflect.Pointer, reflect.Slice:
		return t.Kind().String() + " " + describe(t.Elem(), seen)
	case reflect.Struct:
		text := "{"
		for field := range t.Fields() {
			if field.IsExported() || field.Anonymous {
				text += fmt.Sprintf("%s %q %s;", field.Name, field.Tag.Get("json"), describe(field.Type, seen))
			}
		}
		return text + "}"
	default:
		return t.Kind().String()
	}
}

// Dependency is something whose change drops a value.
type Dependency struct {
	Table string
	// Key is nil for the whole table.
	Key []any
}

// OnRow is a dependency on the row with a primary key, whether or not it exists. Once a write to it
// has returned, no Get returns a value that was loaded before.
// If the row is not cached, or only the database can say which it is, any write to its table counts.
func OnRow(table string, key ...any) Dependency {
	if key == nil {
		key = []any{} // a mistake to report, not the whole table
	}
	return Dependency{Table: table, Key: key}
}

// OnTable is a dependency on all of a table's rows. Once a write to the table has returned, no Get
// returns a value that was loaded before.
func OnTable(table string) Dependency { return Dependency{Table: table} }

// Get returns the value of a key, calling load on one instance if it is not cached. Calls for one key
// must give the same dependencies. A value in use is loaded again before it expires, by calling load
// in the background with a context of its own. The context that load is given has no fallback, and
// if a read made with it is LastKnown or a Fallback, then so is the value, which is not cached.
func (v *Values[V]) Get(ctx context.Context, key string, load func(context.Context) (V, error), dependencies ...Dependency) (value V, err error) {
	controls := engine.ControlsOf(ctx)
	began := v.engine.Stopwatch(controls)
	tracked := make([]values.Dependency, len(dependencies))
	for i, dependency := range dependencies {
		tracked[i] = values.Dependency(dependency)
	}
	stored, outcome, err := v.set.Get(ctx, key, func(ctx context.Context) (string, bool, error) {
		loaded, err := load(ctx)
		if errors.Is(err, ErrAbsent) || errors.Is(err, gorm.ErrRecordNotFound) || errors.Is(err, sql.ErrNoRows) {
			return "", false, nil
		} else if err != nil {
			return "", false, err
		}
		data, err := json.Marshal(loaded)
		if err != nil {
			return "", false, values.Mistake{Cause: err}
		}
		return string(data), true, nil
	}, tracked)
	switch _, mistaken := errors.AsType[values.Mistake](err); {
	case err != nil && !mistaken && controls.FallBack(&value, err):
		outcome.Source, err = stats.Fallback, nil
	case err != nil:
	case stored.Kind == cache.Absent:
		err = ErrAbsent
	default:
		err = json.Unmarshal([]byte(stored.Data), &value) // also after a load, so that hits and misses agree
	}
	v.engine.Report(ctx, controls, outcome, began)
	return value, err
}

// Invalidate drops values from every instance. A load that is under way will not be stored.
func (v *Values[V]) Invalidate(ctx context.Context, keys ...string) error {
	return v.set.Invalidate(ctx, keys)
}
