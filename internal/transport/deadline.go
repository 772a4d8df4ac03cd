package transport

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineSlack is how much later than asked for a shared deadline may be.
const deadlineSlack = 2 * time.Millisecond

// deadlines lets round trips that start close together share a timer, which would otherwise cost a
// lone caller a tenth of its speed.
type deadlines struct{ latest atomic.Pointer[deadline] }

// deadline is a context that ends at a time, and has the values of another.
type deadline struct {
	context.Context
	at   time.Time
	done chan struct{}
}

// after returns a context that has the values of ctx, and ends after budget whatever ctx does.
func (d *deadlines) after(ctx context.Context, budget time.Duration) context.Context {
	shared := d.latest.Load()
	if shared == nil || (time.Until(shared.at)-budget-deadlineSlack/2).Abs() > deadlineSlack/2 {
		done := make(chan struct{})
		shared = &deadline{context.Background(), time.Now().Add(budget + deadlineSlack), done}
		time.AfterFunc(budget+deadlineSlack, func() { close(done) })
		d.latest.Store(shared)
	}
	if ctx == context.Background() {
		return shared
	}
	return &deadline{context.WithoutCancel(ctx), shared.at, shared.done}
}

func (d *deadline) Deadline() (time.Time, bool) { return d.at, true }
func (d *deadline) Done() <-chan struct{}       { return d.done }

func (d *deadline) Err() error {
	select {
	case <-d.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}
