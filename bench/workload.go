package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"time"
)

// A workload is one job that several contenders do in turn.
type workload struct {
	name, title string
	callers     int
	data        dataset
	link        link
	expect      expectation
	contenders  []contender
	targets     []target
	// cold leaves the caches empty. Otherwise they start with all of the data.
	cold bool
	// writes gives each contender a copy of the data, since it would not see the others' writes.
	writes bool
	// backgroundReader has another instance read the products above writtenRows during every
	// contender's turn. Each operation must be one write.
	backgroundReader bool
	// warmUp runs the job on the cache for some seconds first, since it takes one or two to decide
	// whether a table is worth caching. The decision stands while the table is idle.
	warmUp bool
	// brief halves the rounds, for comparisons that need little precision.
	brief bool
	// close has eight times the rounds at a quarter of the length, to tell a few percent from drift.
	close bool
	// headline puts the workload in the chart.
	headline bool
}

// A contender is one way to do a workload's job.
type contender struct {
	name  string
	setup func(*site) operation
}

// An operation does the job once and checks its result. It is called concurrently.
type operation func(*caller) error

// setupError carries an error from must to workload.run. Set-up is a long row of calls that can
// only fail the workload, and reads better without a branch after each.
type setupError struct{ error }

func check(err error) {
	if err != nil {
		panic(setupError{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (w workload) run(ctx context.Context, servers *servers, o *options) (result workloadResult, err error) {
	defer func() {
		if failure, ok := recoverSetup(recover()); ok {
			err = fmt.Errorf("set-up: %w", failure)
		}
	}()
	check(servers.flush())
	sites := make([]*site, len(w.contenders))
	var readersPace pace
	for i, c := range w.contenders {
		s := newSite(servers, w, c.name)
		defer s.close()
		s.operation, sites[i] = c.setup(s), s
		s.warm()
		if w.backgroundReader {
			s.reader = newBackgroundReader(s, &readersPace)
			s.operation = s.reader.counting(s.operation)
		}
		if w.warmUp && len(s.caches) > 0 {
			must(s.drive(-1, o.warmUp, 16, true))
		}
	}
	if o.cpuProfile != "" {
		file := must(os.Create(o.cpuProfile))
		defer func() { err = errors.Join(err, file.Close()) }()
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}

	count, length := o.rounds, o.round
	switch {
	case w.brief:
		length /= 2
	case w.close:
		count, length = 8*count, length/4
	}
	rounds := make([][]round, len(sites))
	for number := range count {
		for turn := range sites {
			i := (turn + number) % len(sites) // so that nobody always goes first
			r, err := sites[i].playRound(number, length)
			if err = cmp.Or(ctx.Err(), err); err != nil {
				return result, fmt.Errorf("%s: %w", sites[i].name, err)
			}
			rounds[i] = append(rounds[i], r)
		}
	}

	result = workloadResult{Name: w.name, Title: w.title, Callers: w.callers, Rounds: count, Round: length, headline: w.headline}
	for i, s := range sites {
		result.Contenders = append(result.Contenders, summarize(s, rounds[i]))
	}
	for _, t := range w.targets {
		if verdict, ok := t.judge(result.Contenders); ok {
			result.Targets = append(result.Targets, verdict)
		}
	}
	return result, nil
}

// recoverSetup lets any other panic go on.
func recoverSetup(recovered any) (setupError, bool) {
	failure, ok := recovered.(setupError)
	if !ok && recovered != nil {
		panic(recovered)
	}
	return failure, ok
}

// playRound runs a lead-in and then a timed round. The lead-in opens connections and brings back
// the leases that ran out during the other contenders' turns.
func (s *site) playRound(number int, length time.Duration) (round, error) {
	stride := 1
	if number == 0 || s.untimed == nil {
		lead, err := s.drive(2*number, max(length/4, time.Duration(s.leadRounds)*length), 16, true)
		if err != nil {
			return lead, err
		}
		if lead.rate() > 100_000 { // where reading the clock would show
			stride = 16
		}
	}
	return s.drive(2*number+1, length, stride, false)
}
