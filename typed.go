package cacheplugin

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/callbacks"
)

// Finder looks up rows of the model T by a primary key of type K. It gives what GORM would, soft
// delete and AfterFind included, but builds its statements only once. Its calls do not reach GORM's
// logger or tracing plugins.
type Finder[T, K any] struct {
	finder *callbacks.Finder
	calls  sync.Pool // of *getting[T]
}

// getting is the memory of one Get, which would otherwise be most of what a hit allocates.
type getting[T any] struct {
	row  T
	args [1]any
}

// NewFinder returns a Finder on db, in which the cache must be installed. For a composite key, K is a
// struct with a field for each of the model's key fields, in the same order.
//
// If db has conditions or scopes, is a transaction, or has query callbacks of other plugins, every
// call goes through GORM so that they apply.
func NewFinder[T, K any](db *gorm.DB) (*Finder[T, K], error) {
	cache, ok := db.Plugins[(*Cache)(nil).Name()].(*Cache)
	if !ok {
		return nil, errNotInstalled
	}
	if model := reflect.TypeFor[T](); model.Kind() != reflect.Struct {
		return nil, fmt.Errorf("cacheplugin: the model %s is not a struct", model)
	}
	cache.mu.Lock()
	front := cache.front
	cache.mu.Unlock()
	finder, err := callbacks.NewFinder(front, db, new(T))
	if err != nil {
		return nil, fmt.Errorf("cacheplugin: %w", err)
	}
	if key, width := reflect.TypeFor[K](), finder.KeyWidth(); width > 1 && !hasExportedFields(key, width) {
		return nil, fmt.Errorf("cacheplugin: the key type %s must be a struct of %d exported fields, one for each column of the primary key", key, width)
	}
	return &Finder[T, K]{finder: finder}, nil
}

func hasExportedFields(t reflect.Type, n int) bool {
	if t.Kind() != reflect.Struct || t.NumField() != n {
		return false
	}
	for field := range t.Fields() {
		if !field.IsExported() {
			return false
		}
	}
	return true
}

// Get returns the row with a key, or gorm.ErrRecordNotFound.
func (f *Finder[T, K]) Get(ctx context.Context, key K) (T, error) {
	call, _ := f.calls.Get().(*getting[T])
	if call == nil {
		call = new(getting[T])
	}
	found, err := f.finder.Find(ctx, &call.row, f.appendKey(call.args[:0], key))
	row := call.row
	if f.finder.Private() {
		*call = getting[T]{}
		f.calls.Put(call)
	}
	if found == 0 && err == nil {
		err = gorm.ErrRecordNotFound
	}
	return row, err
}

// GetMany returns the rows that exist among keys, each once, in the order of their primary keys.
func (f *Finder[T, K]) GetMany(ctx context.Context, keys []K) ([]T, error) {
	rows := []T{}
	if len(keys) == 0 {
		return rows, nil
	}
	args := make([]any, 0, len(keys)*f.finder.KeyWidth())
	for _, key := range keys {
		args = f.appendKey(args, key)
	}
	_, err := f.finder.Find(ctx, &rows, args)
	return rows, err
}

func (f *Finder[T, K]) appendKey(args []any, key K) []any {
	if f.finder.KeyWidth() == 1 {
		return append(args, key)
	}
	parts := reflect.ValueOf(key)
	for i := range parts.NumField() {
		args = append(args, parts.Field(i).Interface())
	}
	return args
}
