package testserver

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

const patience = 10 * time.Second

func dial(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func send(t *testing.T, conn net.Conn, data string) {
	t.Helper()
	_, err := io.WriteString(conn, data)
	must(t, err)
}

func wantBytes(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantSilence(t *testing.T, conn net.Conn, d time.Duration) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(d)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read ended with %v, want silence", err)
	}
}

func wantDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read ended with %v, want a dropped connection", err)
	}
}

// startProxy returns a proxy, and a function that makes a connection through
// it and returns both ends.
func startProxy(t *testing.T) (*Proxy, func() (client, target net.Conn)) {
	listener, err := net.Listen("tcp", loopback+":0")
	must(t, err)
	closeAfter(t, listener)
	p, err := NewProxy(listener.Addr().String())
	must(t, err)
	closeAfter(t, p)
	return p, func() (client, target net.Conn) {
		client = dial(t, p.Addr())
		target, err := listener.Accept()
		must(t, err)
		closeAfter(t, target)
		must(t, target.SetDeadline(time.Now().Add(patience)))
		return client, target
	}
}

func TestProxyCut(t *testing.T) {
	p, connect := startProxy(t)
	client, target := connect()
	p.Freeze()
	send(t, client, "lost")
	p.Cut()
	wantDropped(t, client)
	wantDropped(t, target)
	if late, err := net.DialTimeout("tcp", p.Addr(), patience); err == nil {
		defer late.Close()
		must(t, late.SetDeadline(time.Now().Add(patience)))
		wantDropped(t, late)
	}
	p.Restore()
	client, target = connect()
	send(t, client, "back")
	wantBytes(t, target, "back")
}

func TestProxyFreezeDeliversLate(t *testing.T) {
	p, connect := startProxy(t)
	listening, talking := connect()
	p.Freeze()
	gone, target := connect()
	send(t, talking, "reply")
	send(t, gone, "request")
	gone.Close()
	wantSilence(t, listening, 50*time.Millisecond)
	wantSilence(t, target, 50*time.Millisecond)
	p.Restore()
	wantBytes(t, listening, "reply")
	wantBytes(t, target, "request")
	wantDropped(t, target)
}

func TestProxyDelaysOverlap(t *testing.T) {
	const delay, size = 200 * time.Millisecond, 4 << 20 // 128 chunks: 25 s if each waited in turn
	p, connect := startProxy(t)
	client, target := connect()
	p.SetDelay(delay)
	start := time.Now()
	go func() { _, _ = client.Write(make([]byte, size)) }() // the reader notices a failure
	_, err := io.CopyN(io.Discard, target, size)
	must(t, err)
	if took := time.Since(start); took < delay {
		t.Errorf("took %v, want at least %v", took, delay)
	}
}

func TestProxyPassesOnAHangUpToASender(t *testing.T) {
	_, connect := startProxy(t)
	client, target := connect()
	client.Close()
	for {
		if _, err := target.Write(make([]byte, 1024)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the sender never learned that its client had gone")
		} else if err != nil {
			return
		}
	}
}
