package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// unit says how a figure is written, and whether more is better.
type unit struct {
	symbol string
	rate   bool
}

var (
	messageRate = unit{"/s", true}
	byteRate    = unit{"B/s", true}
	duration    = unit{"s", false}
	memory      = unit{"B", false}
)

func (u unit) format(value float64) string {
	scaled, prefix := humanize.ComputeSI(rounded(value))
	if u == messageRate {
		return fmt.Sprintf("%.3g%s%s", scaled, prefix, u.symbol)
	}
	return fmt.Sprintf("%.3g %s%s", scaled, prefix, u.symbol)
}

// rounded keeps three digits.
func rounded(value float64) float64 {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return value
}

// summary is a figure over all its runs.
type summary struct {
	name           string
	median, spread float64 // the spread is half the range, as a share of the median
	absence        string  // why there is no figure
}

func (rs results) summarize(f figure) summary {
	s, r := summary{name: cmp.Or(f.label, f.system.name)}, rs[f.trial]
	switch {
	case r != nil && r.err != nil:
		s.absence = "failed"
	case r == nil || len(r.runs) == 0:
		s.absence = "not run"
	default:
		var values []float64
		for _, figures := range r.runs {
			values = append(values, figures[f.index])
		}
		slices.Sort(values)
		last := len(values) - 1
		s.median = (values[last/2] + values[(last+1)/2]) / 2
		s.spread = (values[last] - values[0]) / 2 / s.median
	}
	return s
}

// best picks the strongest reference. If one has no figure, the strongest is not known.
func (rs results) best(u unit, references []figure) (best summary) {
	for i, f := range references {
		s := rs.summarize(f)
		if s.absence != "" {
			return s
		}
		if i == 0 || s.median > best.median == u.rate {
			best = s
		}
	}
	return best
}

func (s summary) cells(u unit) (figure, spread string) {
	if s.absence != "" {
		return s.absence, ""
	}
	return u.format(s.median), fmt.Sprintf("±%.0f%%", 100*s.spread)
}

// judge gives the cells from "against" to "verdict".
func (rs results) judge(r row, t target) []string {
	own := rs.summarize(r.figure)
	var against, figure, spread, ratio, bound, verdict string
	value, known := own.median, own.absence == ""
	if bound = r.unit.format(t.bound); len(t.references) > 0 {
		reference := rs.best(r.unit, t.references)
		against, bound = reference.name, fmt.Sprintf("%g×", t.bound)
		figure, spread = reference.cells(r.unit)
		if known = known && reference.absence == ""; known {
			value /= reference.median
			ratio = fmt.Sprintf("%g×", rounded(value))
		}
	}
	switch {
	case t.bound == 0:
		return []string{against, figure, spread, ratio, "", ""}
	case !known:
	case value == t.bound || value > t.bound == r.unit.rate:
		verdict = "met"
	default:
		verdict = "MISSED"
	}
	sign := "≤ "
	if r.unit.rate {
		sign = "≥ "
	}
	return []string{against, figure, spread, ratio, sign + bound, verdict}
}

type report struct {
	setting string
	rows    []row
	results results
}

// table has a heading, and then a line for each target.
func (r report) table() [][]string {
	lines := [][]string{{"#", "work", "imago", "spread", "against", "its figure", "spread", "ratio", "target", "verdict"}}
	for _, row := range r.rows {
		figure, spread := r.results.summarize(row.figure).cells(row.unit)
		own := []string{strconv.Itoa(row.number), row.name, figure, spread}
		if len(row.targets) == 0 {
			row.targets = []target{{}}
		}
		for _, t := range row.targets {
			lines = append(lines, append(own, r.results.judge(row, t)...))
			own = make([]string, len(own))
		}
	}
	return lines
}

func (r report) writeText(out io.Writer) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range r.table() {
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	fmt.Fprintf(columns, "\n%s\n", r.setting)
	return columns.Flush()
}

func (r report) markdown() string {
	var page strings.Builder
	for i, cells := range r.table() {
		fmt.Fprintf(&page, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			page.WriteString("| --: | --- | --: | --: | --- | --: | --: | --: | --: | --- |\n")
		}
	}
	return page.String() + "\n" + r.setting + "\n"
}

// describe states the method and the machine.
func describe(o options) string {
	facts := []string{fmt.Sprintf("%d cores", runtime.NumCPU())}
	processors, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(processors); model != nil {
		facts[0] += " of " + string(model[1])
	}
	facts = append(facts, runtime.GOOS+"/"+runtime.GOARCH, runtime.Version())
	for _, peer := range []string{"nats-server", "redis-server"} {
		if out, err := exec.Command(peer, "--version").Output(); err == nil {
			facts = append(facts, peer+" "+string(regexp.MustCompile(`\d+\.[\d.]+`).Find(out)))
		}
	}
	return fmt.Sprintf("Medians of interleaved runs (%d of %v each); a spread is half the range. Messages have %d bytes unless stated.\n%s.",
		o.runs, o.span, usualSize, strings.Join(facts, ", "))
}
