package sqlcache

import (
	"runtime"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/memo"
)

// stackDepth reaches database/sql's entry point through a few other wrappers of the driver.
const stackDepth = 32

// inConn says of each place in the program whether it is in a method of sql.Conn. Finding a name is slow.
var inConn memo.Map[uintptr, bool]

// calledOnConn reports whether the current call was made on a sql.Conn. Its owner may go on to ask for
// SHOW WARNINGS or ROW_COUNT(), which a statement of ours would have replaced. database/sql does not tell a
// driver, so this looks at the stack. Freshness does not depend on it.
func calledOnConn() bool {
	var callers [stackDepth]uintptr
	for _, caller := range callers[:runtime.Callers(2, callers[:])] {
		found, known := inConn.Load(caller)
		if !known {
			frame, _ := runtime.CallersFrames([]uintptr{caller}).Next()
			found = strings.HasPrefix(frame.Function, "database/sql.(*Conn).")
			inConn.Store(caller, found)
		}
		if found {
			return true
		}
	}
	return false
}
