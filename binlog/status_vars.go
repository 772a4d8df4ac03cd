package binlog

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"
)

// The codes of a query event's status variables that have no fixed size.
const (
	varTimeZone         = 5
	varCatalog          = 6
	varInvoker          = 11
	varUpdatedDatabases = 12
	// maxUpdatedDatabases is the most that the server lists.
	maxUpdatedDatabases = 16
)

// varSizes has the sizes of the others that come before varUpdatedDatabases.
var varSizes = map[byte]int{0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4}

// updatedDatabases returns the databases that a statement wrote to, through triggers, views and
// functions too. It returns nil if the event does not say, as on MariaDB.
func updatedDatabases(vars []byte) []string {
	skip := func(n int) { vars = vars[min(n, len(vars)):] }
	skipString := func() {
		if len(vars) > 0 {
			skip(1 + int(vars[0]))
		}
	}
	for len(vars) > 1 {
		code := vars[0]
		switch skip(1); {
		case varSizes[code] > 0:
			skip(varSizes[code])
		case code == varTimeZone || code == varCatalog:
			skipString()
		case code == varInvoker:
			skipString()
			skipString()
		case code == varUpdatedDatabases && vars[0] <= maxUpdatedDatabases:
			var names []string
			for _, name := range bytes.SplitN(vars[1:], []byte{0}, int(vars[0])+1) {
				names = append(names, string(name))
			}
			if count := int(vars[0]); count > 0 && len(names) > count {
				return names[:count]
			}
			return nil
		default:
			return nil
		}
	}
	return nil
}

// loadQuery returns the statement of a LOAD DATA. Its event is a query event with more fields after
// the fixed ones, and go-mysql reads only those.
func loadQuery(body []byte) *replication.QueryEvent {
	const queryFields, loadFields = 13, 13
	var event replication.QueryEvent
	_ = event.Decode(slices.Concat(body[:queryFields], body[queryFields+loadFields:])) // only decompression fails
	return &event
}
