package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A process is a server run as our child. It keeps its port and its folder
// from one start to the next.
type process struct {
	scratch
	prog  program
	port  port
	args  []string
	ready func(context.Context) error

	mu struct {
		sync.Mutex
		child  *os.Process // the latest; it may have exited
		exited <-chan struct{}
		closed bool
	}
}

// newProcess reserves a port and a folder, which the arguments then mention.
func newProcess(prog program) (*process, error) {
	port, err := reservePort()
	if err != nil {
		return nil, fmt.Errorf("testserver: %w", err)
	}
	scratch, err := newScratch()
	if err != nil {
		port.claim.Close()
		return nil, fmt.Errorf("testserver: %w", err)
	}
	return &process{scratch: scratch, prog: prog, port: port}, nil
}

// launch is the first start. It lets setup fill the folder, and closes p on failure.
func (p *process) launch(ctx context.Context, setup func() error) error {
	err := p.do(func(p *process) error {
		if err := setup(); err != nil {
			return err
		}
		return p.startLocked(ctx)
	})
	if err != nil {
		return errors.Join(err, p.close())
	}
	return nil
}

// do runs op with the lock held, and names the server in its error.
func (p *process) do(op func(*process) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := os.ErrClosed
	if !p.mu.closed {
		err = op(p)
	}
	if err != nil {
		return fmt.Errorf("testserver: %s on %s: %w", p.prog.name, p.port.addr(), err)
	}
	return nil
}

func (p *process) close() error {
	return p.do(func(p *process) error {
		p.mu.closed = true
		return errors.Join(p.killLocked(), p.remove(), p.port.claim.Close())
	})
}

func (p *process) startLocked(ctx context.Context) error {
	log, err := os.Create(filepath.Join(p.dir, "server.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.prog.command(context.WithoutCancel(ctx), p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	exited, err := spawn(cmd)
	if err != nil {
		return err
	}
	p.mu.child, p.mu.exited = cmd.Process, exited

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-exited:
			cancel(fmt.Errorf("ended while starting: %s", cmd.ProcessState))
		case <-ctx.Done():
		}
	}()
	if err := poll(ctx, p.ready); err != nil {
		out, _ := os.ReadFile(log.Name())
		return errors.Join(fmt.Errorf("%w\n%s", err, tail(out)), p.killLocked())
	}
	return nil
}

func (p *process) killLocked() error { return p.endLocked(syscall.SIGKILL) }

// stopLocked also sends SIGCONT, since a frozen server could not act on SIGTERM.
func (p *process) stopLocked() error { return p.endLocked(syscall.SIGTERM, syscall.SIGCONT) }

func (p *process) endLocked(signals ...os.Signal) error {
	if p.mu.child == nil {
		return nil
	}
	for _, sig := range signals {
		if err := p.mu.child.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	select {
	case <-p.mu.exited:
		return nil
	case <-time.After(waitLimit):
		return fmt.Errorf("still running %v after the signal (%v)", waitLimit, signals[0])
	}
}

func (p *process) freezeLocked() error {
	if err := p.mu.child.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitSuspended(p.mu.child.Pid)
}

func (p *process) thawLocked() error { return p.mu.child.Signal(syscall.SIGCONT) }
