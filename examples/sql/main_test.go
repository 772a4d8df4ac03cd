package main

import "testing"

func TestWhatTheExampleShowsIsTrue(t *testing.T) {
	if err := run(t.Context(), t.Output()); err != nil {
		t.Fatal(err)
	}
}
