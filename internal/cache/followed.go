package cache

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

var followedScript = newScript("followed")

// RecordFollowed records that every change older than lag has been invalidated, with no gap since
// everything was last voided. It keeps Bloom filters usable past their table's TTL.
func (n *Namespace) RecordFollowed(ctx context.Context, lag time.Duration) error {
	calls := n.inEveryBucket(followedScript, lag.Milliseconds(), (24 * time.Hour).Milliseconds())
	_, err := followedScript.Run(ctx, n.client.Transport.Background, calls, 0)
	return err
}

// FollowedLag returns the age of the newest change that RecordFollowed has vouched for, if there is one.
func (n *Namespace) FollowedLag(ctx context.Context) (lag time.Duration, followed bool, err error) {
	recorded, err := n.client.Transport.Redis.Get(ctx, n.Key("followed")).Result()
	if errors.Is(err, redis.Nil) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	ms, err := strconv.ParseInt(recorded, 10, 64)
	if err != nil {
		return 0, false, err
	}
	now, err := n.client.clock(ctx)
	return max(now.Sub(time.UnixMilli(ms)), 0), true, err
}
