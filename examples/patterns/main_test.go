package main

import (
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil || !strings.Contains(out.String(), "after Close") {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
}
