// Package testserver gives tests, examples and benchmarks a real MySQL and a
// real Redis, and the means to make them fail.
//
// A server comes from the first of these that is available:
//
//  1. an address in the environment (CACHEPLUGIN_TEST_MYSQL, CACHEPLUGIN_TEST_REDIS);
//  2. a container, if a local Docker engine answers;
//  3. a child process on a loopback port, its program installed into the
//     user's cache folder when missing.
//
// Only a child process can be killed, frozen and restarted, so a caller that
// needs this asks for a Private server. The context given to a Start function
// bounds the start alone: the server runs until Close.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	loopback     = "127.0.0.1"
	pollInterval = 20 * time.Millisecond
	// waitLimit is generous because many test binaries may share few cores.
	waitLimit = 2 * time.Minute
)

// ErrNotPrivate is returned by operations that need a server started with Private.
var ErrNotPrivate = errors.New("testserver: the server was not started with Private")

// server is what MySQL and Redis have in common.
type server struct {
	addr string
	// proc is nil unless the server is Private, even when it happens to be a
	// child process, so that a test behaves alike with and without Docker.
	proc *process
	// release gives back whatever was acquired; it may be called many times.
	release func() error
}

// own makes s the server that p runs.
func (s *server) own(p *process, private bool) {
	s.addr, s.release = p.port.addr(), sync.OnceValue(p.close)
	if private {
		s.proc = p
	}
}

// Addr returns the server's host:port.
func (s *server) Addr() string { return s.addr }

// Kill ends a Private server with SIGKILL and waits until it is gone.
func (s *server) Kill() error { return s.control((*process).killLocked) }

// Stop shuts a Private server down cleanly and waits until it is gone.
func (s *server) Stop() error { return s.control((*process).stopLocked) }

// Restart starts a Private server again with the same port and data, and
// waits until it answers. One that is still running is stopped first.
func (s *server) Restart(ctx context.Context) error {
	return s.control(func(p *process) error {
		if err := p.stopLocked(); err != nil {
			return err
		}
		return p.startLocked(ctx)
	})
}

// Freeze suspends a Private server: connections stay open and nothing is answered.
func (s *server) Freeze() error { return s.control((*process).freezeLocked) }

// Thaw resumes a frozen server.
func (s *server) Thaw() error { return s.control((*process).thawLocked) }

// Close ends the server and deletes its data, unless the environment named it.
func (s *server) Close() error {
	if s.release == nil {
		return nil
	}
	return s.release()
}

func (s *server) control(op func(*process) error) error {
	if s.proc == nil {
		return ErrNotPrivate
	}
	return s.proc.do(op)
}

// poll calls try until it succeeds. Giving up, it reports the last failure.
func poll(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last attempt: %w)", context.Cause(ctx), err)
		case <-time.After(pollInterval):
		}
	}
}

func closeAll[T io.Closer](closers []T) error {
	var errs []error
	for _, c := range closers {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

func logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "testserver: "+format+"\n", args...)
}
