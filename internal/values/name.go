package values

import "strings"

// namePrefix starts the table name under which a Set's slots are kept.
const namePrefix = "value:"

// IsSet reports whether a table name in Redis has the form of a Set's.
func IsSet(table string) bool { return strings.HasPrefix(table, namePrefix) }
