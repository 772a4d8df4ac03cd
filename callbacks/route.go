package callbacks

import (
	"database/sql"
	"reflect"

	"gorm.io/gorm"
)

// place is where a statement runs.
type place uint8

const (
	onPool place = iota
	inOurTx
	inOtherTx
	// pinned is a single connection, or a wrapper of unknown behaviour.
	pinned
)

// route is the way that one statement takes to the database. It implements gorm.ConnPool.
type route struct {
	front *front
	// target runs statements without passing through a route again.
	target gorm.ConnPool
	place  place
	// db is the pool that the statement runs on, and source the one that takes its table's writes.
	db, source *sql.DB
	tx         *transaction
	prepared   *gorm.PreparedStmtDB
	// last is set inOtherTx if no statement of the application's can follow in that transaction.
	last bool
}

// routeOf returns the route of a statement.
func (f *front) routeOf(db *gorm.DB, mayBeOnReplica bool) route {
	r := f.route(db.Statement.ConnPool)
	if mayBeOnReplica && r.place == onPool && f.engine.Attached(r.db) == nil {
		if source := resolvedSource(db); source != nil {
			r.source = source
		}
	}
	return r
}

func (f *front) route(conn gorm.ConnPool) (r route) {
	r = route{front: f, target: conn}
	switch c := conn.(type) {
	case *route:
		return *c
	case *pool:
		r.target, r.db = c.DB, c.DB
	case *transaction:
		r.target, r.place, r.db, r.tx = c.Tx, inOurTx, c.pool.DB, c
	case *gorm.PreparedStmtDB:
		r = f.route(c.ConnPool)
		r.target, r.prepared = c, c
	case *gorm.PreparedStmtTX:
		r = f.route(c.Tx)
		// GORM's own statements go beneath our transaction, which would take them for ones prepared by hand.
		if inner, ok := r.target.(gorm.Tx); ok && r.tx != nil {
			c = &gorm.PreparedStmtTX{Tx: inner, PreparedStmtDB: c.PreparedStmtDB}
		}
		r.target, r.prepared = c, c.PreparedStmtDB
	case *sql.DB: // from dbresolver, or a session that is older than the plugin
		r.db = c
	case *sql.Tx:
		r.place, r.db = inOtherTx, hidden[sql.DB](c, "db")
	case *sql.Conn:
		r.place, r.db = pinned, hidden[sql.DB](c, "db")
	default:
		if r.place = pinned; isTransaction(c) {
			r.place = inOtherTx
		}
		if connector, ok := c.(gorm.GetDBConnector); ok {
			r.db, _ = connector.GetDBConn() // without one, the root is the best guess
		}
	}
	if r.db == nil {
		r.db = f.root
	}
	r.source = r.db
	return r
}

func isTransaction(conn gorm.ConnPool) bool {
	_, ok := conn.(gorm.TxCommitter)
	return ok
}

// hidden returns a field for which database/sql has no accessor, or nil. GORM does the same.
func hidden[F any, T sql.Tx | sql.Conn | sql.Row](owner *T, name string) *F {
	if owner != nil {
		if field := reflect.ValueOf(owner).Elem().FieldByName(name); field.IsValid() && field.Type() == reflect.TypeFor[*F]() {
			return (*F)(field.UnsafePointer())
		}
	}
	return nil
}

// resolvedSource asks dbresolver, if it is installed, where it would send a write of db's statement.
func resolvedSource(db *gorm.DB) *sql.DB {
	switchToSource := db.Callback().Update().Get("gorm:db_resolver")
	if switchToSource == nil {
		return nil
	}
	stmt := db.Statement
	conn, ctx := stmt.ConnPool, stmt.Context
	defer func() { stmt.ConnPool, stmt.Context = conn, ctx }()
	switchToSource(db)
	return new(front).route(stmt.ConnPool).db
}
