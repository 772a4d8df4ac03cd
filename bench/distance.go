package main

import (
	"context"
	"net"
	"time"
)

// farDelay puts a server about half a millisecond away, as between the zones of a cloud region.
const farDelay = 450 * time.Microsecond

// A farConn waits before each write. It embeds the concrete type because both clients check an idle
// connection through its SyscallConn method.
type farConn struct{ *net.TCPConn }

func (c farConn) Write(data []byte) (int, error) {
	sleepBriefly(farDelay)
	return c.TCPConn.Write(data)
}

func dialFar(ctx context.Context, _, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return farConn{conn.(*net.TCPConn)}, nil
}
