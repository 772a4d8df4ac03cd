package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestQuickstart(t *testing.T) {
	var out strings.Builder
	if err := withServers(&out, run); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	want := regexp.MustCompile(`^miss .* 30 .*database.*\nhit .* 30 .*redis.*\nupdate .*\nfresh read .* 25 .*\nspeed-up +\d.*\nstats .*\n$`)
	if !want.MatchString(out.String()) {
		t.Fatalf("the output does not match %s:\n%s", want, &out)
	}
}
