package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress is a bar on stderr. It shows nothing unless that is a terminal.
type progress struct{ bar *progressbar.ProgressBar }

// newProgress returns a bar, or without a total, which may be an estimate, a spinner.
func newProgress(what string, total int) progress {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return progress{}
	}
	if total <= 0 {
		total = -1
	}
	return progress{progressbar.NewOptions(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(what),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("rows"),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())}
}

func (p progress) add(rows int) {
	if p.bar == nil {
		return
	}
	// A bar that reaches its total ends, and the total may have been too low.
	if state := p.bar.State(); state.Max > 0 && state.CurrentNum+int64(rows) >= state.Max {
		p.bar.ChangeMax64(state.CurrentNum + int64(rows) + 1)
	}
	_ = p.bar.Add(rows) // The work does not depend on its display.
}

// end takes the bar off the screen.
func (p progress) end() {
	if p.bar != nil {
		_ = p.bar.Finish() // as in add
	}
}
