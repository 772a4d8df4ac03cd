package writebehind

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// version starts every record. A consumer stops at a higher one and leaves it to a newer build.
const version = "1"

var errNewerRecord = errors.New("the queue has a record of a newer format than this build knows")

// Operation is what a Write does to its column.
type Operation string

// The operations, as records spell them.
const (
	add     Operation = "add"  // adds an integer
	setInt  Operation = "int"  // sets an integer
	setText Operation = "text" // sets UTF-8 text
	setTime Operation = "time" // sets a date and time, spelled as MySQL returns it
	setNull Operation = "null"
)

// Write is a change to one column.
type Write struct {
	Operation     Operation
	Column, Value string
}

// encode returns the version, operation, escaped column and value, with a space between each.
func (w Write) encode() string {
	return version + " " + string(w.Operation) + " " + url.QueryEscape(w.Column) + " " + w.Value
}

func decode(text string) (Write, error) {
	first, rest, _ := strings.Cut(text, " ")
	if first != version && first != "" && strings.Trim(first, "0123456789") == "" {
		return Write{}, fmt.Errorf("%w: version %s", errNewerRecord, first)
	}
	operation, rest, _ := strings.Cut(rest, " ")
	escaped, value, whole := strings.Cut(rest, " ")
	column, err := url.QueryUnescape(escaped)
	if first != version || !whole || err != nil {
		return Write{}, errors.New("the record is malformed")
	}
	return Write{Operation(operation), column, value}, nil
}
