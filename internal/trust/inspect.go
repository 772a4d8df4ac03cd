package trust

import (
	"context"
	"errors"
)

// Recorded returns the identity of the Redis that instances last used, as store.Identify gives it, or
// false if no instance has used the prefix. Unlike Start, it changes nothing.
func (w *Witness) Recorded(ctx context.Context) (redis string, found bool, err error) {
	r, err := w.read(ctx)
	if errors.Is(err, errNoRow) {
		return "", false, nil
	}
	return r.redis, err == nil, err
}
