package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

// haveDocker reports whether a Docker engine on this host answers. A remote
// one will not do: the servers have no password, so they stay on loopback.
var haveDocker = sync.OnceValue(func() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	// Looking for the engine takes no context, so it is left to a goroutine.
	answer := make(chan bool, 1)
	go func() { answer <- probeDocker(ctx) }()
	select {
	case ok := <-answer:
		return ok
	case <-ctx.Done():
		return false
	}
})

func probeDocker(ctx context.Context) bool {
	defer func() { _ = recover() }() // testcontainers may panic when it finds no engine
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return false
	}
	defer provider.Close()
	if provider.Health(ctx) != nil {
		return false
	}
	host, err := provider.DaemonHost(ctx)
	return err == nil && (host == "localhost" || host == loopback)
}

// A containerSpec describes a server in a container.
type containerSpec struct {
	image string
	port  string // as in "6379/tcp"
	args  []string
	env   map[string]string
	ready func(context.Context) error // called with the server's address set
}

// tryContainer makes s a container and reports whether it could. A failure,
// such as an image that cannot be pulled, leaves a child process to try.
func (s *server) tryContainer(ctx context.Context, spec containerSpec) bool {
	if !haveDocker() {
		return false
	}
	logf("starting a container from %s", spec.image)
	ctr, err := testcontainers.Run(ctx, spec.image,
		testcontainers.WithCmd(spec.args...),
		testcontainers.WithEnv(spec.env),
		testcontainers.WithExposedPorts(spec.port),
		testcontainers.WithHostConfigModifier(func(hc *container.HostConfig) {
			hc.PortBindings = network.PortMap{
				network.MustParsePort(spec.port): {{HostIP: netip.MustParseAddr(loopback)}},
			}
		}),
		testcontainers.WithWaitStrategy(wait.ForMappedPort(spec.port)),
	)
	terminate := func() error { return testcontainers.TerminateContainer(ctr, testcontainers.StopTimeout(0)) }
	if err == nil {
		err = s.reachContainer(ctx, ctr, spec)
	}
	if err != nil {
		logf("no container, so trying a local process: %v", errors.Join(err, terminate()))
		return false
	}
	s.release = sync.OnceValue(terminate)
	return true
}

func (s *server) reachContainer(ctx context.Context, ctr testcontainers.Container, spec containerSpec) error {
	mapped, err := ctr.MappedPort(ctx, spec.port)
	if err != nil {
		return err
	}
	s.addr = net.JoinHostPort(loopback, mapped.Port())
	// Docker accepts connections before the server does, so only a reply counts.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return poll(ctx, func(ctx context.Context) error {
		if state, err := ctr.State(ctx); err == nil && !state.Running {
			cancel(fmt.Errorf("the container exited with status %d", state.ExitCode))
		}
		return spec.ready(ctx)
	})
}
