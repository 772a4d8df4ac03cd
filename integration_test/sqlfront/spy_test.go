package sqlfront_test

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// spy sits between the cache and the MySQL driver, to record what is sent and to step in.
type spy struct {
	driver.Connector
	open, closes atomic.Int64
	// after, if set, is called when a statement has been run, and may replace its success with an error.
	after atomic.Pointer[func(text string) error]

	mu   sync.Mutex
	sent []string
}

func (s *spy) wrap(inner driver.Connector) driver.Connector {
	s.Connector = inner
	return s
}

// once has action called after the next statement that contains part.
func (s *spy) once(part string, action func() error) {
	var done atomic.Bool
	s.after.Store(new(func(text string) error {
		if strings.Contains(text, part) && !done.Swap(true) {
			return action()
		}
		return nil
	}))
}

func (s *spy) note(text string, err error) error {
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.sent = append(s.sent, text)
	s.mu.Unlock()
	if after := s.after.Load(); after != nil {
		return (*after)(text)
	}
	return nil
}

// take returns and forgets the statements so far that contain part.
func (s *spy) take(part string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := s.sent
	s.sent = nil
	return slices.DeleteFunc(sent, func(text string) bool { return !strings.Contains(text, part) })
}

func (s *spy) Close() error {
	s.closes.Add(1)
	return nil
}

type mysqlConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type spyConn struct {
	mysqlConn
	spy *spy
}

func (s *spy) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := s.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s.open.Add(1)
	return spyConn{inner.(mysqlConn), s}, nil
}

func (c spyConn) Close() error {
	c.spy.open.Add(-1)
	return c.mysqlConn.Close()
}

func (c spyConn) PrepareContext(ctx context.Context, text string) (driver.Stmt, error) {
	stmt, err := c.mysqlConn.PrepareContext(ctx, text)
	return stmt, c.spy.note("PREPARE "+text, err)
}

func (c spyConn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	result, err := c.mysqlConn.ExecContext(ctx, text, args)
	if err = c.spy.note(text, err); err != nil {
		return nil, err
	}
	return result, nil
}

func (c spyConn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.mysqlConn.QueryContext(ctx, text, args)
	return rows, c.spy.note(text, err)
}

// afterScript is a Redis hook that calls its action once, when a script on product 1 has succeeded.
type afterScript struct{ action atomic.Pointer[func()] }

func (h *afterScript) saw(commands ...redis.Cmder) {
	for _, command := range commands {
		if strings.HasPrefix(command.Name(), "eval") && command.Err() == nil && strings.Contains(command.String(), "products:1") {
			if action := h.action.Swap(nil); action != nil {
				(*action)()
			}
		}
	}
}

func (h *afterScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *afterScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		err := next(ctx, command)
		if err == nil {
			h.saw(command)
		}
		return err
	}
}

func (h *afterScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		defer h.saw(commands...)
		return next(ctx, commands)
	}
}
