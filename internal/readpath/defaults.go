package readpath

import "time"

// DefaultPolicy returns the policy of a table about which the configuration says nothing.
func DefaultPolicy() Policy {
	return Policy{
		TTL: 5 * time.Minute, Jitter: 0.25, AbsentTTL: 5 * time.Second, MaxAbsent: 10_000,
		FillWait: 500 * time.Millisecond, MaxLoads: 32, CompressAbove: 64 << 10, MaxRowBytes: 1 << 20,
		BloomFalsePositives: 0.001,
	}
}
