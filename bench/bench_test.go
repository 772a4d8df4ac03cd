package main

import (
	"encoding/xml"
	"errors"
	"strings"
	"testing"
	"time"
)

// The benchmark is worth only as much as its checks, so each is shown a workload that breaks it.
func TestChecks(t *testing.T) {
	servers, err := startServers(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer servers.close()
	data := productTable(100).dataset()
	play := func(w workload) (workloadResult, error) {
		w.data, w.callers = data, 2
		return w.run(t.Context(), servers, &options{rounds: 1, round: 20 * time.Millisecond})
	}
	edited := func(edit func(*Product)) []contender {
		return each(readAmong(100), library{"wrong", func(s *site) client {
			get := uncached.open(s).get
			return client{get: func(id int) (Product, error) {
				product, err := get(id)
				edit(&product)
				return product, err
			}}
		}})
	}

	result, err := play(workload{headline: true, contenders: each(readAmong(100), uncached, plugin), targets: []target{atLeast(plugin.name, 1e9, uncached.name)}})
	if err != nil || len(result.Targets) != 1 || result.Targets[0].Status != "MISSED" {
		t.Errorf("an impossible target: %+v, %v", result.Targets, err)
	}
	var chart struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal(report{Workloads: []workloadResult{result}}.chart(), &chart); err != nil || len(chart.Bars) != 3 {
		t.Errorf("the chart has %d shapes, want a background and two bars: %v", len(chart.Bars), err)
	}

	result, err = play(workload{expect: misses, contenders: each(readAmong(100), plugin)})
	if err != nil || !strings.Contains(result.Contenders[0].Invalid, "expected misses") {
		t.Errorf("hits that were called misses: %+v, %v", result.Contenders, err)
	}
	for want, contenders := range map[string][]contender{
		"and got row": edited(func(p *Product) { p.ID++ }),
		"is wrong":    edited(func(p *Product) { p.Brand = "" }),
		"set-up: no":  {{"broken", func(*site) operation { return must(operation(nil), errors.New("no")) }}},
	} {
		if _, err := play(workload{contenders: contenders}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func TestBackgroundLookupsAreChecked(t *testing.T) {
	const lists = 100
	enough := lists * readerList / leastKeysPerWrite
	if fault := (lookups{lists, lists}).verify(enough); fault != "" {
		t.Errorf("enough hits were refused: %s", fault)
	}
	if (lookups{lists, lists}).verify(enough+1) == "" {
		t.Error("too few lookups were accepted")
	}
	if (lookups{lists, lists / 2}).verify(enough) == "" {
		t.Error("misses were accepted")
	}
}

func TestTargetsNameContenders(t *testing.T) {
	for _, w := range allWorkloads() {
		var results []contenderResult
		for _, c := range w.contenders {
			results = append(results, contenderResult{Name: c.name, Rate: 1, Rates: []float64{1}})
		}
		for _, target := range w.targets {
			if _, ok := target.judge(results); !ok {
				t.Errorf("%s would never report its target %+v", w.name, target)
			}
		}
	}
}
