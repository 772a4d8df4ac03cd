package testserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestServerDiesWithItsOwner(t *testing.T) {
	const role = "CACHEPLUGIN_TEST_BE_OWNER"
	if os.Getenv(role) != "" {
		fmt.Println(startRedis(t, RedisOptions{Private: true}).Addr())
		_, _ = os.Stdin.Read(make([]byte, 1)) // until killed
		return
	}
	owner := command(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), role+"=1", "TMPDIR="+t.TempDir())
	_, err := owner.StdinPipe()
	must(t, err)
	out, err := owner.StdoutPipe()
	must(t, err)
	exited, err := spawn(owner)
	must(t, err)
	line, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	addr := strings.TrimSpace(line)
	dial(t, addr)

	must(t, owner.Process.Kill())
	<-exited
	must(t, poll(t.Context(), func(context.Context) error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return nil
		}
		conn.Close()
		return errors.New("the server is still listening")
	}))
}

func TestServerOutlivesTheThreadThatStartedIt(t *testing.T) {
	var r *Redis
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		var err error
		r, err = StartRedis(t.Context(), RedisOptions{Private: true})
		started <- err
	}()
	must(t, <-started)
	closeAfter(t, r)
	conn := dial(t, r.Addr())
	wantSilence(t, conn, 5*pollInterval)
	must(t, r.do(t.Context(), "PING"))
}
