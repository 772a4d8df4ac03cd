package harm_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// These are the parts of MySQL's protocol that the tap knows.
const (
	headerSize     = 4
	commandQuery   = 0x03
	commandPrepare = 0x16
)

var (
	commitStatement = regexp.MustCompile(`(?i)^\s*COMMIT\b`)
	writeStatement  = regexp.MustCompile(`(?i)^\s*(INSERT|REPLACE|UPDATE|DELETE)\b`)
	lockingClause   = regexp.MustCompile(`(?i)\bFOR\s+(UPDATE|SHARE)\b|\bLOCK\s+IN\s+SHARE\s+MODE\b`)
)

// sent is a statement on its way to MySQL.
type sent struct {
	// connection is the server's number for the connection.
	connection uint32
	text       string
}

// isHeartbeat reports whether the statement is on the cache's own table.
func (s sent) isHeartbeat() bool { return strings.Contains(s.text, "cacheplugin_state") }

// sqlTap sees all that a program and its cache send to MySQL.
type sqlTap struct {
	// connections counts those that are open.
	connections atomic.Int64

	mu   sync.Mutex
	log  []sent
	trap *trap
}

// trap holds back the first statement that it matches while spring runs.
type trap struct {
	matches func(sent) bool
	spring  func(*sent)
}

// before runs spring just before the next statement that matches a pattern is sent, on the sender's
// goroutine. If spring changes the text, that is sent instead. The result removes the trap, and
// reports whether it had been sprung.
func (s *sqlTap) before(pattern *regexp.Regexp, spring func(*sent)) (sprung func() bool) {
	return s.set(&trap{func(statement sent) bool { return pattern.MatchString(statement.text) }, spring})
}

// beforeCommit is before for the COMMIT of the application's next write. The cache may commit
// transactions of its own in the meantime.
func (s *sqlTap) beforeCommit(spring func(*sent)) (sprung func() bool) {
	var writer uint32
	return s.set(&trap{func(statement sent) bool {
		if writeStatement.MatchString(statement.text) && !statement.isHeartbeat() {
			writer = statement.connection
		}
		return statement.connection == writer && commitStatement.MatchString(statement.text)
	}, spring})
}

func (s *sqlTap) set(trap *trap) (sprung func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trap = trap
	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		gone := s.trap == nil
		s.trap = nil
		return gone
	}
}

// take returns the statements sent since the last call.
func (s *sqlTap) take() []sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.log
	s.log = nil
	return log
}

// lockingRead returns the first locking read of an application's table, or the empty string.
func lockingRead(statements []sent) string {
	for _, statement := range statements {
		if lockingClause.MatchString(statement.text) && !statement.isHeartbeat() {
			return statement.text
		}
	}
	return ""
}

func (s *sqlTap) see(statement *sent) {
	s.mu.Lock()
	s.log = append(s.log, *statement)
	trap := s.trap
	matches := trap != nil && trap.matches(*statement)
	if matches {
		s.trap = nil
	}
	s.mu.Unlock()
	if matches {
		trap.spring(statement)
	}
}

func (s *sqlTap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s.connections.Add(1)
	return &sqlConn{Conn: conn, tap: s}, nil
}

type sqlConn struct {
	net.Conn
	tap    *sqlTap
	id     uint32
	closed atomic.Bool
}

// Read takes the connection's number from the server's greeting, where it follows the version.
func (c *sqlConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if c.id == 0 && n > headerSize {
		if _, rest, _ := bytes.Cut(buffer[headerSize:n], []byte{0}); len(rest) >= 4 {
			c.id = binary.LittleEndian.Uint32(rest)
		}
	}
	return n, err
}

// Write relies on the driver writing one packet at a time. A command's packet has sequence number zero.
func (c *sqlConn) Write(packet []byte) (int, error) {
	if len(packet) <= headerSize || packet[headerSize-1] != 0 {
		return c.Conn.Write(packet)
	}
	command := packet[headerSize]
	if command != commandQuery && command != commandPrepare {
		return c.Conn.Write(packet)
	}
	statement := sent{connection: c.id, text: string(packet[headerSize+1:])}
	c.tap.see(&statement)
	header := binary.LittleEndian.AppendUint32(nil, uint32(1+len(statement.text)))
	if _, err := c.Conn.Write(append(append(header, command), statement.text...)); err != nil {
		return 0, err
	}
	return len(packet), nil
}

func (c *sqlConn) Close() error {
	if !c.closed.Swap(true) {
		c.tap.connections.Add(-1)
	}
	return c.Conn.Close()
}

// redisTap sees a cache's requests to Redis, each of which is a command or a pipeline.
type redisTap struct {
	requests atomic.Int64
	// slow holds each request back for a moment, so that work which nobody waits for comes late.
	slow atomic.Bool
	// beforeNext, if set, runs once, just before the next request is sent.
	beforeNext atomic.Pointer[func()]
}

func (r *redisTap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &redisConn{Conn: conn, tap: r}, nil
}

type redisConn struct {
	net.Conn
	tap *redisTap
}

func (c *redisConn) Write(request []byte) (int, error) {
	c.tap.requests.Add(1)
	if c.tap.slow.Load() {
		time.Sleep(50 * time.Millisecond)
	}
	if spring := c.tap.beforeNext.Swap(nil); spring != nil {
		(*spring)()
	}
	return c.Conn.Write(request)
}
