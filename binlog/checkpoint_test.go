package binlog

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// Builds of different ages hand over to each other, so this text must never change.
func TestCheckpointFormat(t *testing.T) {
	const golden = `{"version":1,"server":"3e11fa47-71ca-11e1-9e33-c80aa9429562","file":"binlog.000042","offset":1234,` +
		`"created":1767225600,"as_of":"2026-01-01T00:05:00.25Z"}`
	want := checkpoint{"3e11fa47-71ca-11e1-9e33-c80aa9429562", position{"binlog.000042", 1234}, 1767225600, time.Date(2026, 1, 1, 0, 5, 0, 25e7, time.UTC)}
	if got := want.encode(); got != golden {
		t.Errorf("encoded as %s", got)
	}
	if got, err := decodeCheckpoint(golden); err != nil || got != want {
		t.Errorf("decoded as %v, %v", got, err)
	}
	for _, text := range []string{"", "{", "null", `{"version":1}`, strings.Replace(golden, `"version":1`, `"version":2`, 1)} {
		var missed *gap
		if _, err := decodeCheckpoint(text); !errors.As(err, &missed) {
			t.Errorf("%q is not a gap: %v", text, err)
		}
	}
}

func TestFileNumbersOutgrowTheirPadding(t *testing.T) {
	if old, next := (position{"binlog.999999", 900}), (position{"binlog.1000000", 4}); !old.before(next) || next.before(old) {
		t.Error("the files are in the wrong order")
	}
}
