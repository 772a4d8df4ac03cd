package source

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"sync"
	"unsafe"
)

// sideConnections is enough for a heartbeat, a bypass being raised and a catalog load at once.
const sideConnections = 4

// side is a small pool with the same connector as the application's.
type side struct {
	connector driver.Connector

	mu sync.RWMutex
	db *sql.DB // nil once closed
}

// borrowed hides a connector's Close, which belongs to the application's pool.
type borrowed struct{ driver.Connector }

func openSide(db *sql.DB) (*side, error) {
	// database/sql has no accessor for the connector, and GORM users often have no DSN to give us.
	field := reflect.ValueOf(db).Elem().FieldByName("connector")
	if !field.IsValid() || field.Type() != reflect.TypeFor[driver.Connector]() {
		return nil, errors.New("this Go release keeps a pool's connector elsewhere: upgrade cacheplugin")
	}
	s := &side{connector: borrowed{*(*driver.Connector)(unsafe.Pointer(field.UnsafeAddr()))}}
	s.db = sql.OpenDB(s.connector)
	s.db.SetMaxOpenConns(sideConnections)
	return s, nil
}

func (s *side) with(use func(*sql.DB) error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	db := s.db
	if db == nil {
		db = sql.OpenDB(s.connector)
		defer db.Close()
	}
	return use(db)
}

func (s *side) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	db := s.db
	if s.db = nil; db == nil {
		return nil
	}
	return db.Close()
}
