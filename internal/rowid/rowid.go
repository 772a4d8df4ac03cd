// Package rowid has the one type that the cache, which knows no SQL, shares with the rules for keys,
// which know no Redis.
package rowid

// ID is a row's identity within its table. It is never empty, and only the IDs that stand for no row
// contain a '|'. IDs are part of Redis keys, on which different builds must agree.
type ID string

// NoRow is an ID that no row has. One absence under it stands for every key that a column cannot hold.
const NoRow ID = "%|none"
