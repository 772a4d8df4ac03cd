// Package ledger checks reads against the cache's promise of freshness, across processes.
//
// Every row has a version that only grows. The ledger keeps each row's floor: the newest version
// that a write or a read has returned. A read that begins afterwards must not return less.
package ledger

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/cacheplugin/cacheplugin/internal/cache"
)

// Rows is the number of rows that a Ledger follows. They are numbered from 0.
const Rows = 512

// Uncommitted is the version to write in a transaction that will be rolled back.
const Uncommitted = -1

// Ledger holds no pointers, so that processes can share it. Its zero value serves one process.
type Ledger struct {
	floors [Rows]atomic.Int64
	issued atomic.Int64
	// excusedUntil is the Unix time in nanoseconds before which a read that begins may be stale.
	excusedUntil atomic.Int64
	// Checked counts reads, and Excused those that were stale within a lease of Redis losing data.
	Checked, Excused atomic.Int64
}

// Open returns the Ledger in a file, which it creates if need be. It lasts as long as the process.
func Open(path string) (*Ledger, error) {
	const size = unsafe.Sizeof(Ledger{})
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*Ledger)(unsafe.Pointer(&memory[0])), nil
}

// Next returns a version greater than every earlier one.
func (l *Ledger) Next() int64 { return l.issued.Add(1) }

// Issued returns the last version that Next gave.
func (l *Ledger) Issued() int64 { return l.issued.Load() }

// Floor returns the least version that a read of a row may return.
func (l *Ledger) Floor(row int) int64 { return l.floors[row].Load() }

// Raise records that no read which begins from now on may return less than version.
func (l *Ledger) Raise(row int, version int64) {
	for floor := l.Floor(row); floor < version; floor = l.Floor(row) {
		l.floors[row].CompareAndSwap(floor, version)
	}
}

// Lose runs a fault in which Redis may lose data, and excuses stale reads until one lease after it.
func (l *Ledger) Lose(fault func()) {
	l.excusedUntil.Store(math.MaxInt64)
	defer func() { l.excusedUntil.Store(time.Now().Add(cache.Lease).UnixNano()) }()
	fault()
}

// Read is a read under way.
type Read struct {
	ledger *Ledger
	began  time.Time
	floors map[int]int64
}

// Begin is called just before rows are read.
func (l *Ledger) Begin(rows ...int) Read {
	read := Read{ledger: l, floors: make(map[int]int64, len(rows))}
	for _, row := range rows {
		read.floors[row] = l.Floor(row)
	}
	read.began = time.Now()
	return read
}

// Check returns an error if the versions read, by row, break the contract.
func (r Read) Check(versions map[int]int64) error {
	r.ledger.Checked.Add(1)
	var errs []error
	for row, floor := range r.floors {
		switch version, found := versions[row]; {
		case !found:
			errs = append(errs, fmt.Errorf("row %d is missing", row))
		case version == Uncommitted:
			errs = append(errs, fmt.Errorf("row %d shows a write that was rolled back", row))
		case version >= floor:
		case r.began.UnixNano() < r.ledger.excusedUntil.Load():
			r.ledger.Excused.Add(1)
		default:
			errs = append(errs, fmt.Errorf("row %d is stale: version %d in a read that began at %s, after version %d was seen",
				row, version, r.began.Format(time.StampMilli), floor))
		}
	}
	return errors.Join(errs...)
}
