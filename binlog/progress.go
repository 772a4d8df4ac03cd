package binlog

import (
	"errors"
	"sync"
	"time"
)

// maxHeads bounds the measurements that wait to be reached. Dropping one only overstates the lag.
const maxHeads = 4096

var errMoved = errors.New("the address now leads to another server")

// progress is how far the log has been invalidated, and how old that is.
type progress struct {
	mu   sync.Mutex
	done checkpoint
	// following is set once the log has been found to go on from done.
	following bool
	// heads are where the log has been seen to end since done, oldest first.
	heads []head
}

// resume starts from a saved checkpoint, which is yet to be checked against the server.
func (p *progress) resume(from checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done, p.following, p.heads = from, false, nil
}

func (p *progress) forget() { p.resume(checkpoint{}) }

// advance records that everything before a position has been invalidated. It keeps AsOf.
func (p *progress) advance(to checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	to.AsOf = p.done.AsOf
	p.done, p.following = to, true
	p.passLocked()
}

// observe records where the log ends.
func (p *progress) observe(h head) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.server != p.done.Server {
		if p.following {
			return errMoved
		}
		return nil
	}
	if len(p.heads) < maxHeads {
		p.heads = append(p.heads, h)
	}
	p.passLocked()
	return nil
}

func (p *progress) passLocked() {
	for p.following && len(p.heads) > 0 && !p.done.before(p.heads[0].position) {
		p.done.AsOf, p.heads = p.heads[0].seen, p.heads[1:]
	}
}

func (p *progress) checkpoint() checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done
}

// lag returns the age of the position, and whether the log is known to go on from it.
func (p *progress) lag() (time.Duration, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(time.Since(p.done.AsOf), 0), p.following
}

// overdue reports whether there is more to read, which may be older than limit.
func (p *progress) overdue(limit time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.following && len(p.heads) > 0 && time.Since(p.done.AsOf) > limit
}
