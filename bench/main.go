// Command bench times the cache beside uncached GORM and other caches, on real servers that it starts.
//
//	go -C bench run . -only '^core/'
//	go -C bench run . -only '^far/' -rounds 9
//	go -C bench run . -only core/hit-64 -contender '^plugin' -round 2s -cpuprofile /tmp/cpu.out
//
// The contenders of a workload take turns, round by round, so that a change in the machine's speed
// falls on all of them. The exit status is 1 if a result was wrong or a workload did not do what its
// title says. A missed target is only reported.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"time"
)

type options struct {
	only, contender               regexp.Regexp
	rounds                        int
	round, warmUp                 time.Duration
	cpuProfile, jsonFile, svgFile string
	list                          bool
}

func main() {
	var o options
	flag.TextVar(&o.only, "only", regexp.MustCompile(""), "run the workloads whose names match this `regexp`; the groups are core, local, far, patterns and shapes")
	flag.TextVar(&o.contender, "contender", regexp.MustCompile(""), "run the contenders whose names match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 5, "rounds for each contender")
	flag.DurationVar(&o.round, "round", 200*time.Millisecond, "length of a round")
	flag.DurationVar(&o.warmUp, "warmup", 3*time.Second, "how long the cache sees the writes of a far workload before the first round")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of one workload's rounds, without its set-up, to this `file`")
	flag.StringVar(&o.jsonFile, "json", "", "write the results to this `file`")
	flag.StringVar(&o.svgFile, "chart", "", "write an SVG chart of the headline workloads to this `file`")
	flag.BoolVar(&o.list, "list", false, "list the workloads and their contenders")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, &o, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func allWorkloads() []workload {
	return slices.Concat(coreWorkloads(), localWorkloads(), farWorkloads(), patternWorkloads(), shapeWorkloads())
}

func (o *options) selected() (selected []workload) {
	for _, w := range allWorkloads() {
		w.contenders = slices.DeleteFunc(slices.Clone(w.contenders), func(c contender) bool { return !o.contender.MatchString(c.name) })
		if o.only.MatchString(w.name) && len(w.contenders) > 0 {
			selected = append(selected, w)
		}
	}
	return selected
}

func run(ctx context.Context, o *options, out io.Writer) error {
	workloads := o.selected()
	switch {
	case o.rounds < 1 || o.round <= 0:
		return errors.New("-rounds and -round must be positive")
	case len(workloads) == 0:
		return errors.New("nothing matches -only and -contender: see -list")
	case o.cpuProfile != "" && len(workloads) > 1:
		return fmt.Errorf("-cpuprofile needs one workload, and -only selects %d", len(workloads))
	case o.svgFile != "" && !slices.ContainsFunc(workloads, func(w workload) bool { return w.headline }):
		return errors.New("-chart needs a headline workload: select the groups core and local")
	case o.list:
		printList(out, workloads)
		return nil
	}

	servers, err := startServers(ctx)
	if err != nil {
		return err
	}
	defer servers.close()
	all := report{Method: servers.describe()}
	fmt.Fprintf(out, "%s\n\n", all.Method)
	var failures []error
	for _, w := range workloads {
		result, err := w.run(ctx, servers, o)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
			fmt.Fprintf(out, "### %s\n\nFAILED: %v\n\n", w.name, err)
			if ctx.Err() != nil {
				break
			}
			continue
		}
		for _, c := range result.Contenders {
			if c.Invalid != "" {
				failures = append(failures, fmt.Errorf("%s: %s: %s", w.name, c.Name, c.Invalid))
			}
		}
		result.print(out)
		all.Workloads = append(all.Workloads, result)
	}
	all.printTargets(out)
	return errors.Join(append(failures, all.save(o))...)
}

func (r report) save(o *options) error {
	if o.svgFile != "" {
		if err := os.WriteFile(o.svgFile, r.chart(), 0o644); err != nil {
			return err
		}
	}
	if o.jsonFile == "" {
		return nil
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(o.jsonFile, append(data, '\n'), 0o644)
}
