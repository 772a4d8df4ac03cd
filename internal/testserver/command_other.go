//go:build !linux

package testserver

import "os/exec"

// Without a parent-death signal, Ctrl-C still reaches the children through
// their process group, but they outlive a parent that crashes.
func dieWithParent(*exec.Cmd) {}

func awaitSuspended(int) error { return nil }
