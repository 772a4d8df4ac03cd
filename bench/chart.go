package main

import (
	"bytes"
	"fmt"
	"html"
)

// The chart's measures, in pixels.
const (
	chartWidth, margin  = 760, 16
	barsLeft, barsWidth = 230, 440
	lineHeight          = 22
)

// chart draws a panel of bars for each headline workload. It has a background of its own, to be
// legible on a dark page too.
func (r report) chart() []byte {
	var body bytes.Buffer
	y := margin + 12
	text := func(x int, attributes, content string) {
		fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	text(margin, ` fill="#57606a"`, "Operations a second; longer is better. Blue is cacheplugin. Each panel has its own scale.")
	for _, w := range r.Workloads {
		if !w.headline {
			continue
		}
		y += lineHeight * 3 / 2
		text(margin, ` font-weight="bold" font-size="14"`, w.heading())
		fastest := 0.0
		for _, c := range w.Contenders {
			fastest = max(fastest, c.Rate)
		}
		for _, c := range w.Contenders {
			y += lineHeight
			width, color, label := max(int(barsWidth*c.Rate/fastest), 1), "#afb8c1", grouped(c.Rate)
			if c.ours {
				color = "#0969da"
			}
			if c.Invalid != "" {
				width, label = 0, "invalid"
			}
			text(barsLeft-8, ` text-anchor="end"`, c.Name)
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"16\" fill=\"%s\"/>\n", barsLeft, y-12, width, color)
			text(barsLeft+width+6, "", label)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Operations a second, by workload</title>
<desc>%[3]s</desc>
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[4]s</svg>
`, chartWidth, y+margin, html.EscapeString(r.Method), &body)
}
