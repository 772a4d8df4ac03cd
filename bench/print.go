package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// grouped returns a whole number with commas.
func grouped(n float64) string { return message.NewPrinter(language.English).Sprintf("%.0f", n) }

// brief returns a duration to three digits.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d.Abs()/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func printRow(out io.Writer, cells ...string) {
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}

func printList(out io.Writer, workloads []workload) {
	for _, w := range workloads {
		fmt.Fprintf(out, "%s: %s\n", w.name, w.title)
		for _, c := range w.contenders {
			fmt.Fprintf(out, "\t%s\n", c.name)
		}
	}
}

func (w workloadResult) heading() string {
	if w.Callers == 1 {
		return w.Title + ", 1 caller"
	}
	return fmt.Sprintf("%s, %d callers", w.Title, w.Callers)
}

func (w workloadResult) print(out io.Writer) {
	fmt.Fprintf(out, "### %s: %s\n\nMedians of %d interleaved rounds of %v.\n\n", w.Name, w.heading(), w.Rounds, w.Round)
	printRow(out, "", "operations/s", "p50", "p99", "allocations", "bytes", "notes")
	fmt.Fprintln(out, "|---|--:|--:|--:|--:|--:|---|")
	for _, c := range w.Contenders {
		allocations, bytes, notes := "–", "–", c.Notes
		if c.Bytes > 0 {
			allocations, bytes = grouped(c.Allocations), grouped(c.Bytes)
		}
		if c.Invalid != "" {
			notes = append(slices.Clone(notes), "INVALID: "+c.Invalid)
		}
		printRow(out, c.Name, grouped(c.Rate), brief(c.P50), brief(c.P99), allocations, bytes, strings.Join(notes, ", "))
	}
	fmt.Fprintln(out)
}

func (r report) printTargets(out io.Writer) {
	if !slices.ContainsFunc(r.Workloads, func(w workloadResult) bool { return len(w.Targets) > 0 }) {
		return
	}
	fmt.Fprint(out, "### Targets\n\n")
	printRow(out, "workload", "contender", "against", "measured", "quartiles by round", "target", "")
	fmt.Fprintln(out, "|---|---|---|--:|--:|--:|---|")
	for _, w := range r.Workloads {
		for _, v := range w.Targets {
			printRow(out, w.Name, v.Of, v.Against, v.Measured, v.Spread, v.Goal, v.Status)
		}
	}
}
