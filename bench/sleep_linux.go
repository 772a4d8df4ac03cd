package main

import (
	"errors"
	"syscall"
	"time"
)

// sleepBriefly sleeps in the kernel, because time.Sleep rounds up to a millisecond. The call is an
// ordinary blocking one, so the scheduler gives the thread's processor to other goroutines.
func sleepBriefly(d time.Duration) {
	left := syscall.NsecToTimespec(int64(d))
	for {
		if err := syscall.Nanosleep(&left, &left); !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}
