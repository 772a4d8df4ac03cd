package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

type report struct {
	Method    string           `json:"method"`
	Workloads []workloadResult `json:"workloads"`
}

type workloadResult struct {
	Name       string            `json:"name"`
	Title      string            `json:"title"`
	Callers    int               `json:"callers"`
	Rounds     int               `json:"rounds"`
	Round      time.Duration     `json:"round_ns"`
	Contenders []contenderResult `json:"contenders"`
	Targets    []verdict         `json:"targets"`
	headline   bool
}

type contenderResult struct {
	Name string `json:"name"`
	// Rate is the median of Rates, which has each round's operations a second.
	Rate  float64       `json:"rate"`
	Rates []float64     `json:"rates"`
	P50   time.Duration `json:"p50_ns"`
	P99   time.Duration `json:"p99_ns"`
	// Allocations and Bytes are the whole process's, for each operation. They are zero where
	// untimed work or a background reader would be counted in.
	Allocations float64  `json:"allocations"`
	Bytes       float64  `json:"bytes"`
	Notes       []string `json:"notes,omitempty"`
	// Invalid says why the figures are not those of the workload's title.
	Invalid string `json:"invalid,omitempty"`
	ours    bool
}

// quantile returns the value that the given share of values is below.
func quantile[T cmp.Ordered](values []T, share float64) T {
	return slices.Sorted(slices.Values(values))[int(share*float64(len(values)))]
}

func summarize(s *site, rounds []round) contenderResult {
	result := contenderResult{Name: s.name, ours: len(s.caches) > 0}
	var sum round
	for _, r := range rounds {
		result.Rates = append(result.Rates, r.rate())
		sum.operations += r.operations
		sum.allocations += r.allocations
		sum.bytes += r.bytes
		sum.latencies = append(sum.latencies, r.latencies...)
		sum.elapsed += r.elapsed
		sum.background.lists += r.background.lists
		sum.background.hits += r.background.hits
		sum.answers = sum.answers.plus(r.answers, 1)
	}
	result.Rate = quantile(result.Rates, 0.5)
	result.P50, result.P99 = quantile(sum.latencies, 0.5), quantile(sum.latencies, 0.99)
	if s.untimed == nil && s.reader == nil {
		result.Allocations, result.Bytes = float64(sum.allocations)/float64(sum.operations), float64(sum.bytes)/float64(sum.operations)
	}
	if a := sum.answers; result.ours && s.untimed == nil {
		for i, n := range []int64{a.local, a.redis, a.misses, a.bypasses} {
			if share := 100 * float64(n) / float64(a.reads()); share >= 0.05 {
				result.Notes = append(result.Notes, fmt.Sprintf("%.1f%% %s", share, []string{"memory", "Redis", "missed", "bypassed"}[i]))
			}
		}
	}
	if s.note != nil {
		result.Notes = append(result.Notes, s.note())
	}
	result.Invalid = s.verify(sum.answers, int64(sum.operations))
	if s.reader != nil {
		keys := float64(sum.background.lists*readerList) / sum.elapsed.Seconds()
		result.Notes = append(result.Notes, "beside lookups of "+grouped(keys)+" keys a second")
		result.Invalid = cmp.Or(result.Invalid, sum.background.verify(sum.operations))
	}
	return result
}

// A target is a goal for one contender. Just one of ratio, extra and rate is set, or none for a
// comparison without a goal.
type target struct {
	of string
	// against are the contenders to compare with. The fastest counts.
	against []string
	// ratio is the least multiple of the other's rate.
	ratio float64
	// extra is what the median latency must exceed the other's by less than.
	extra time.Duration
	// rate is the least number of operations a second.
	rate float64
}

func atLeast(of string, ratio float64, against ...string) target {
	return target{of: of, ratio: ratio, against: against}
}

type verdict struct {
	Of       string `json:"of"`
	Against  string `json:"against,omitempty"`
	Measured string `json:"measured"`
	// Spread is the middle half of the ratios within one round, which shows how far to trust Measured.
	Spread string `json:"spread,omitempty"`
	Goal   string `json:"goal,omitempty"`
	Status string `json:"status,omitempty"`
}

// judge reports false if one of the target's contenders was not run.
func (t target) judge(results []contenderResult) (verdict, bool) {
	var of, against contenderResult
	found := 0
	for _, r := range results {
		if r.Name == t.of {
			of = r
			found++
		} else if slices.Contains(t.against, r.Name) {
			if found++; r.Rate > against.Rate {
				against = r
			}
		}
	}
	if found != 1+len(t.against) {
		return verdict{}, false
	}

	v, met := verdict{Of: of.Name, Against: against.Name}, false
	switch {
	case t.rate > 0:
		v.Measured, v.Goal, met = grouped(of.Rate)+"/s", grouped(t.rate)+"/s", of.Rate >= t.rate
	case t.extra > 0:
		extra := of.P50 - against.P50
		v.Measured, v.Goal, met = brief(extra)+" more", "under "+brief(t.extra), extra < t.extra
	default:
		ratios := make([]float64, len(of.Rates))
		for i := range ratios {
			ratios[i] = of.Rates[i] / against.Rates[i]
		}
		v.Measured, v.Spread = fmt.Sprintf("%.2f×", of.Rate/against.Rate), fmt.Sprintf("%.2f–%.2f", quantile(ratios, 0.25), quantile(ratios, 0.75))
		if met = of.Rate >= t.ratio*against.Rate; t.ratio > 0 {
			v.Goal = fmt.Sprintf("%.3g×", t.ratio)
		}
	}
	switch {
	case of.Invalid != "" || against.Invalid != "":
		v.Status = "INVALID"
	case v.Goal == "":
	case met:
		v.Status = "met"
	default:
		v.Status = "MISSED"
	}
	return v, true
}
