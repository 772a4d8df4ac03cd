package writebehind

import (
	"errors"
	"testing"
)

// Builds that run side by side read each other's records, so these must never change.
func TestRecordFormat(t *testing.T) {
	for text, w := range map[string]Write{
		"1 add views -5":                         {add, "views", "-5"},
		"1 int big 18446744073709551615":         {setInt, "big", "18446744073709551615"},
		"1 text last+visitor%2B  é b ":           {setText, "last visitor+", " é b "},
		"1 time seen_at 2026-03-04 05:06:07.980": {setTime, "seen_at", "2026-03-04 05:06:07.980"},
		"1 null seen_at ":                        {setNull, "seen_at", ""},
	} {
		if got := w.encode(); got != text {
			t.Errorf("%v encodes as %q, want %q", w, got, text)
		}
		if got, err := decode(text); got != w || err != nil {
			t.Errorf("%q decodes as %v, %v", text, got, err)
		}
	}
	for text, newer := range map[string]bool{"2 whatever": true, "": false, "1 add views": false, "1 add %zz 1": false, "x add views 1": false} {
		if _, err := decode(text); err == nil || errors.Is(err, errNewerRecord) != newer {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}
