// Package memo keeps what is worked out once and then needed by every query.
package memo

import (
	"iter"
	"sync"
	"sync/atomic"
)

// Map is a typed sync.Map that finds its first entry without hashing, since there is seldom a second.
// Its zero value is empty.
type Map[K comparable, V any] struct {
	first atomic.Pointer[entry[K, V]]
	// changing keeps first in step with all.
	changing sync.Mutex
	all      sync.Map
}

type entry[K comparable, V any] struct {
	key   K
	value V
}

// Load returns a key's value, and whether it has one.
func (m *Map[K, V]) Load(key K) (V, bool) {
	if first := m.first.Load(); first != nil && first.key == key {
		return first.value, true
	}
	found, ok := m.all.Load(key)
	value, _ := found.(V)
	return value, ok
}

// Store sets a key's value.
func (m *Map[K, V]) Store(key K, value V) {
	m.changing.Lock()
	defer m.changing.Unlock()
	m.all.Store(key, value)
	if first := m.first.Load(); first == nil || first.key == key {
		m.first.Store(&entry[K, V]{key, value})
	}
}

// Delete removes a key, and returns what Load would have.
func (m *Map[K, V]) Delete(key K) (V, bool) {
	m.changing.Lock()
	defer m.changing.Unlock()
	value, ok := m.Load(key)
	m.all.Delete(key)
	if first := m.first.Load(); first != nil && first.key == key {
		m.first.Store(nil)
	}
	return value, ok
}

// Values returns the values in no particular order.
func (m *Map[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		m.all.Range(func(_, value any) bool { return yield(value.(V)) })
	}
}
