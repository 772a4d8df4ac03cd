package soak_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
	"github.com/cacheplugin/cacheplugin/integration_test/topology"
)

// maxBreaches is how many of a worker's breaches are shown.
const maxBreaches = 10

// worker is the parent's view of a worker process.
type worker struct {
	*topology.Process
	soak *soak
	name string

	mu sync.Mutex
	// lives has the reports from each start of the process.
	lives    [][]report
	breaches int
	unread   []byte
}

func (s *soak) startWorker(name string, j job) *worker {
	encoded, err := json.Marshal(j)
	harness.Must(s, err)
	self, err := os.Executable()
	harness.Must(s, err)
	w := &worker{soak: s, name: name}
	w.Process = topology.StartProcess(s, func() *exec.Cmd {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lives, w.unread = append(w.lives, nil), nil
		cmd := exec.Command(self)
		cmd.Env, cmd.Stdout = append(os.Environ(), workerVariable+"="+string(encoded)), w
		_, err := cmd.StdinPipe()
		harness.Must(s, err)
		return cmd
	})
	return w
}

// awaitReport returns once the process has made another report.
func (w *worker) awaitReport() {
	count := func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.lives[len(w.lives)-1])
	}
	if before := count(); !harness.Eventually(time.Minute, func() bool { return count() > before }) {
		w.soak.Fatalf("the worker %q is silent", w.name)
	}
}

// Write takes in the process's output.
func (w *worker) Write(output []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unread = append(w.unread, output...)
	for {
		line, rest, whole := bytes.Cut(w.unread, []byte("\n"))
		if !whole {
			return len(output), nil
		}
		w.unread = rest
		var r report
		if err := json.Unmarshal(line, &r); err != nil {
			r.Breach = err.Error()
		}
		if life := &w.lives[len(w.lives)-1]; r.Breach == "" {
			*life = append(*life, r)
		} else if w.breaches++; w.breaches <= maxBreaches {
			w.soak.Errorf("BREACH in the worker %q: %s", w.name, r.Breach)
		}
	}
}
