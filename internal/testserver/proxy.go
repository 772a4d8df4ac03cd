package testserver

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards loopback TCP connections to one target over a link that can
// be cut, frozen and slowed. Its methods are safe for concurrent use.
type Proxy struct {
	target   string
	listener net.Listener
	delay    atomic.Int64 // a time.Duration
	workers  sync.WaitGroup

	mu struct {
		sync.Mutex
		link   context.Context // every connection ends with it; done while cut
		cut    context.CancelFunc
		thawed chan struct{} // nil unless frozen; closed by Restore
	}
}

// NewProxy starts a proxy to target, a host:port. The caller must Close it.
func NewProxy(target string) (*Proxy, error) {
	if _, _, err := net.SplitHostPort(target); err != nil {
		return nil, fmt.Errorf("testserver: proxy target: %w", err)
	}
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, fmt.Errorf("testserver: %w", err)
	}
	p := &Proxy{target: target, listener: listener}
	p.mu.link, p.mu.cut = context.WithCancel(context.Background())
	p.workers.Go(p.accept)
	return p, nil
}

// Addr returns the host:port to connect to instead of the target.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut drops every connection, with the bytes it holds, and resets new ones
// as they arrive, until Restore.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mu.cut()
}

// Freeze holds all bytes, both ways, until Restore. Connections are still
// accepted, and what a client sent is delivered even if it has since hung up.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.thawed == nil {
		p.mu.thawed = make(chan struct{})
	}
}

// Restore undoes Cut and Freeze. It leaves the delay as it is.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mu.link.Err() != nil {
		p.mu.link, p.mu.cut = context.WithCancel(context.Background())
	}
	if p.mu.thawed != nil {
		close(p.mu.thawed)
		p.mu.thawed = nil
	}
}

// SetDelay adds d of latency in each direction, so twice that to a round trip.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Close drops every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() error {
	p.listener.Close() // fails only when already closed
	p.Cut()
	p.workers.Wait()
	return nil
}

func (p *Proxy) state() (link context.Context, thawed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.link, p.mu.thawed
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		link, _ := p.state()
		p.workers.Go(func() { p.serve(link, client.(*net.TCPConn)) })
	}
}

func (p *Proxy) serve(link context.Context, client *net.TCPConn) {
	defer client.Close()
	conn, err := new(net.Dialer).DialContext(link, "tcp", p.target)
	if err != nil {
		_ = client.SetLinger(0) // a reset is the nearest thing to a refusal
		return
	}
	target := conn.(*net.TCPConn)
	defer target.Close()
	defer context.AfterFunc(link, func() { client.Close(); target.Close() })()

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(link, target, client) })
	directions.Go(func() { p.forward(link, client, target) })
	directions.Wait()
}

// A chunk is bytes in flight. Without any, it is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

// forward copies one direction. Reading runs ahead of writing, so that the
// delays of successive chunks overlap instead of adding up.
func (p *Proxy) forward(link context.Context, dst, src *net.TCPConn) {
	inFlight := make(chan chunk, 1024)
	go p.receive(inFlight, src)
	for c := range inFlight {
		if !p.hold(link, c.due) {
			continue // drain, so that receive can finish
		}
		if len(c.data) == 0 {
			_ = dst.CloseWrite() // fails only when dst has gone
		} else if _, err := dst.Write(c.data); err != nil {
			_ = src.SetReadDeadline(time.Now()) // nobody is listening, so let receive finish
		}
	}
}

func (p *Proxy) receive(inFlight chan<- chunk, src net.Conn) {
	defer close(inFlight)
	buf := make([]byte, 32<<10)
	for {
		n, _ := src.Read(buf) // TCP returns bytes or an error, never both
		inFlight <- chunk{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
		if n == 0 {
			return
		}
	}
}

// hold waits until a chunk is due and the link is not frozen. It reports
// false if the link was cut.
func (p *Proxy) hold(link context.Context, due time.Time) bool {
	if d := time.Until(due); d > 0 {
		select {
		case <-time.After(d):
		case <-link.Done():
		}
	}
	if _, thawed := p.state(); thawed != nil {
		select {
		case <-thawed:
		case <-link.Done():
		}
	}
	return link.Err() == nil
}
