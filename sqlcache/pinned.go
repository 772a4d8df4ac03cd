package sqlcache

import (
	"runtime"
	"strings"
)

// stackDepth reaches database/sql's entry point through a few other wrappers of the driver.
const stackDepth = 32

// calledOnConn reports whether the current call was made on a sql.Conn. Its owner may go on to ask for
// SHOW WARNINGS or ROW_COUNT(), which the COMMIT of a transaction of ours would have cleared.
// database/sql does not tell a driver, so this looks at the stack. Freshness does not depend on it.
func calledOnConn() bool {
	var callers [stackDepth]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if found := strings.HasPrefix(frame.Function, "database/sql.(*Conn)."); found || !more {
			return found
		}
	}
}
