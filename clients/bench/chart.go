package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws, for each row of message rates that has a peer, a bar for imago and one for each
// target's peer. Each row has its own linear scale.
func (r report) chart() string {
	const width, left, longest, pitch = 760, 240, 440, 20
	var body strings.Builder
	y := 8
	for _, row := range r.rows {
		bars := r.bars(row)
		if len(bars) < 2 {
			continue
		}
		y += pitch
		fmt.Fprintf(&body, "<text x=\"12\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y, html.EscapeString(row.name))
		var most float64
		for _, bar := range bars {
			most = max(most, bar.median)
		}
		for i, bar := range bars {
			colour, length := "#9aa4b1", max(1, longest*bar.median/most)
			if y += pitch; i == 0 {
				colour = "#0b7a75"
			}
			fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>", left-8, y, html.EscapeString(bar.name))
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"14\" fill=\"%s\"/>", left, y-12, length, colour)
			fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\">%s</text>\n", left+length+6, y, row.unit.format(bar.median))
		}
		y += pitch / 2
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">
<title>Messages a second: imago and its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+8, &body)
}

// bars lists imago's figure and then its peers'.
func (r report) bars(row row) []summary {
	bars := []summary{r.results.summarize(row.figure)}
	if row.unit != messageRate || bars[0].absence != "" {
		return nil
	}
	for _, t := range row.targets {
		if len(t.references) == 0 || t.references[0].system.family == "imago" {
			continue
		}
		if peer := r.results.best(row.unit, t.references); peer.absence == "" && !slices.Contains(bars, peer) {
			bars = append(bars, peer)
		}
	}
	return bars
}
