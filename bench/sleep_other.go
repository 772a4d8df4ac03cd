//go:build !linux

package main

import "time"

// sleepBriefly may oversleep, since package syscall does not have nanosleep on every system.
func sleepBriefly(d time.Duration) { time.Sleep(d) }
