package testserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Servers listen below the kernel's ephemeral range, where no outgoing
// connection can take the port of one that is down for a restart.
const (
	firstPort = 12000
	// busOffset is how far above its own port a Redis Cluster node also listens.
	busOffset = 10000
)

// A port is a loopback TCP port set aside for one server.
type port struct {
	number int
	// claim is the UDP port of the same number. It keeps other users of this
	// package away while nothing listens, and the kernel frees it if we die.
	claim net.PacketConn
}

func reservePort() (port, error) {
	var err error
	for range 100 {
		p := port{number: firstPort + rand.IntN(busOffset)}
		if p.claim, err = net.ListenPacket("udp", p.addr()); err != nil {
			continue
		}
		if err = checkFree(p, port{number: p.number + busOffset}); err == nil {
			return p, nil
		}
		p.claim.Close()
	}
	return port{}, fmt.Errorf("no free port: %w", err)
}

func checkFree(ports ...port) error {
	for _, p := range ports {
		l, err := net.Listen("tcp", p.addr())
		if err != nil {
			return err
		}
		l.Close()
	}
	return nil
}

func (p port) String() string { return strconv.Itoa(p.number) }

func (p port) addr() string { return net.JoinHostPort(loopback, p.String()) }
