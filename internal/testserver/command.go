package testserver

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"time"
)

// command is exec.CommandContext for a child that should not outlive us.
func command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second // a grandchild may hold the output pipe open
	dieWithParent(cmd)
	return cmd
}

// spawn starts cmd and returns a channel that is closed once it has exited.
func spawn(cmd *exec.Cmd) (<-chan struct{}, error) {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux sends the parent-death signal when the thread that forked
		// ends, so this one is kept for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	return exited, <-started
}

// run runs cmd to its end. An error includes what it printed.
func run(cmd *exec.Cmd) error {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	exited, err := spawn(cmd)
	if err != nil {
		return err
	}
	<-exited
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %s\n%s", cmd, cmd.ProcessState, tail(out.Bytes()))
	}
	return nil
}

// tail returns the end of a log, where the reason for a failure is.
func tail(log []byte) []byte {
	return bytes.TrimSpace(log[max(0, len(log)-2000):])
}
