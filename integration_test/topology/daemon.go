package topology

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// BuildDaemon returns the path of cacheplugind, which lasts until the test ends.
func BuildDaemon(t testing.TB) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "cacheplugind")
	build := exec.Command("go", "build", "-o", program, "github.com/cacheplugin/cacheplugin/cmd/cacheplugind")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building cacheplugind: %v\n%s", err, out)
	}
	return program
}

// Daemon is a running cacheplugind.
type Daemon struct {
	*Process
	address atomic.Pointer[string]
}

// StartDaemon runs a program from BuildDaemon on the deployment, and returns once it follows the log.
func (d *Deployment) StartDaemon(t testing.TB, program, dsn string, flags ...string) *Daemon {
	t.Helper()
	args := append([]string{"run", "--mysql", dsn, "--redis", d.URL(), "--listen", "127.0.0.1:0"}, flags...)
	if d.certs != nil {
		args = append(args, "--redis-ca", d.certs.CAFile)
	}
	daemon := new(Daemon)
	daemon.Process = StartProcess(t, func() *exec.Cmd {
		daemon.address.Store(nil)
		cmd := exec.Command(program, args...)
		cmd.Stderr = io.MultiWriter(t.Output(), addressFinder{&daemon.address})
		return cmd
	})
	daemon.AwaitLead()
	return daemon
}

// AwaitLead returns once the daemon follows the log.
func (d *Daemon) AwaitLead() {
	d.t.Helper()
	leading := func() bool {
		time.Sleep(50 * time.Millisecond)
		page := d.Metrics()
		return d.t.Failed() || Sample(page, "cacheplugind_leader") == 1 && Sample(page, "cacheplugind_ready") == 1
	}
	if !harness.Eventually(time.Minute, leading) || d.t.Failed() {
		d.t.Fatal("the daemon is not following the log")
	}
}

// Metrics returns the daemon's metrics page, which is empty if it does not answer.
func (d *Daemon) Metrics() string {
	address := d.address.Load()
	if address == nil {
		return ""
	}
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + *address + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body) // a part of it lacks what the caller looks for
	return string(page)
}

// Sample returns the value of a metric without labels on a metrics page, or zero.
func Sample(page, name string) float64 {
	_, rest, _ := strings.Cut(page, "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

var servingAt = regexp.MustCompile(`/metrics" address=(\S+)\n`)

// addressFinder learns from the daemon's log which port it was given.
type addressFinder struct{ address *atomic.Pointer[string] }

func (f addressFinder) Write(log []byte) (int, error) {
	if match := servingAt.FindSubmatch(log); match != nil {
		f.address.Store(new(string(match[1])))
	}
	return len(log), nil
}
