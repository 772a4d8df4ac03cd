package topology

import (
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// Process is a child process that a test may pause, kill and start again. If it ends by itself, the
// test fails. It is killed when the test ends.
type Process struct {
	t       testing.TB
	command func() *exec.Cmd
	running *exec.Cmd
	killed  atomic.Bool
	gone    chan struct{}
}

// StartProcess starts what command returns. By default its stderr goes to the test's output.
func StartProcess(t testing.TB, command func() *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, command: command}
	p.Start()
	t.Cleanup(p.Kill)
	return p
}

// Start starts a Process that was killed.
func (p *Process) Start() {
	p.t.Helper()
	cmd, gone := p.command(), make(chan struct{})
	if cmd.Stderr == nil {
		cmd.Stderr = p.t.Output()
	}
	harness.Must(p.t, cmd.Start())
	p.running, p.gone = cmd, gone
	p.killed.Store(false)
	go func() {
		defer close(gone)
		if err := cmd.Wait(); !p.killed.Load() {
			p.t.Errorf("%s ended by itself: %v", cmd.Path, err)
		}
	}()
}

// Kill ends the process with SIGKILL, and waits until it is gone.
func (p *Process) Kill() {
	p.killed.Store(true)
	_ = p.running.Process.Kill() // it may be gone already
	<-p.gone
}

// Freeze suspends the process.
func (p *Process) Freeze() error { return p.running.Process.Signal(syscall.SIGSTOP) }

// Thaw resumes the process.
func (p *Process) Thaw() error { return p.running.Process.Signal(syscall.SIGCONT) }
