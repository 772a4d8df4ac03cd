package operator

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/mysql/catalog"
	"github.com/cacheplugin/cacheplugin/internal/mysql/rowkey"
)

// ParseKey reads a primary key as typed: a text for each column, in hex for a binary one. It refuses
// a key that has no slot, so that a typing mistake does not drop a table.
func ParseKey(table *catalog.Table, texts []string) (key []any, id rowkey.ID, err error) {
	if table.Uncacheable != "" {
		return nil, "", fmt.Errorf("table %q is not cached: %s", table.Name, table.Uncacheable)
	}
	key = make([]any, len(texts))
	for i, text := range texts {
		key[i] = text
		if i < len(table.Key) && table.Key[i].Class == catalog.Binary {
			if key[i], err = hex.DecodeString(strings.TrimPrefix(text, "0x")); err != nil {
				return nil, "", fmt.Errorf("column %q is binary, so its value must be in hex", table.Key[i].Name)
			}
		}
	}
	id, verdict, err := engine.Identify(table, key)
	switch {
	case err != nil:
	case verdict == rowkey.Impossible:
		err = fmt.Errorf("the primary key of %q cannot hold that value", table.Name)
	case verdict == rowkey.Unknown:
		err = fmt.Errorf("only the database can say which row of %q that key means, so it has no slot", table.Name)
	}
	return key, id, err
}
