package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

func TestTinyComparison(t *testing.T) {
	data, reports := t.TempDir(), t.TempDir()
	markdown, chart := filepath.Join(reports, "table.md"), filepath.Join(reports, "chart.svg")
	var out bytes.Buffer
	rows, targets := "1,2,5,8,9,10,19", 11
	if runtime.GOOS == "linux" { // see evict
		rows, targets = rows+",17", targets+4
	}
	args := []string{"-quick", "-time=20ms", "-stored=2MB", "-rows", rows, "-dir", data, "-markdown", markdown, "-svg", chart}
	if err := bench(t.Context(), args, &out, t.Output()); err != nil {
		t.Fatal(err)
	}
	table, _ := os.ReadFile(markdown)
	for _, text := range []string{out.String(), string(table)} {
		if verdicts := regexp.MustCompile(` (met|MISSED)\b`).FindAllString(text, -1); len(verdicts) != targets {
			t.Errorf("got %d verdicts, want %d:\n%s", len(verdicts), targets, text)
		}
	}
	var drawing struct {
		Bars []struct{} `xml:"rect"`
	}
	svg, _ := os.ReadFile(chart)
	if err := xml.Unmarshal(svg, &drawing); err != nil || len(drawing.Bars) < 10 {
		t.Errorf("the chart has %d bars: %v", len(drawing.Bars), err)
	}
	if left, _ := os.ReadDir(data); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// faulty is a client that mishandles the third message of each feed.
type faulty struct {
	conn
	fault func(m *protocol.Message, next feed) *protocol.Message
}

func (f faulty) bulk(ctx context.Context, open func() feed) error {
	return f.conn.bulk(ctx, func() feed {
		next, count := open(), 0
		return func() *protocol.Message {
			m := next()
			if count++; count == 3 && m != nil {
				return f.fault(m, next)
			}
			return m
		}
	})
}

func TestVerificationCatchesFaults(t *testing.T) {
	l, err := openLab(t.Context(), options{span: 50 * time.Millisecond, dir: t.TempDir()}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	for want, fault := range map[string]func(*protocol.Message, feed) *protocol.Message{
		"was lost": func(_ *protocol.Message, next feed) *protocol.Message { return next() },
		"was altered": func(m *protocol.Message, _ feed) *protocol.Message {
			m.Payload[usualSize-1]++
			return m
		},
	} {
		for _, sound := range []*system{imagoGo, jetStream, jetStreamFast, redisAlways} {
			broken := *sound
			broken.connect = func(ctx context.Context, s *servers) (conn, error) {
				c, err := sound.connect(ctx, s)
				return faulty{c, fault}, err
			}
			// On a busy machine the span can end before a third message; then nothing is mishandled.
			var err error
			for try := 0; err == nil && try < 10; try++ {
				_, err = l.runOnce(t.Context(), trial{&broken, bulk})
			}
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want a message that %s", sound.name, err, want)
			}
		}
	}
}

func TestVerdicts(t *testing.T) {
	own, slow, fast, failed := bulk.on(imagoGo), bulk.on(jetStream), bulk.on(redisAlways), bulk.on(jetStreamR3)
	rs := results{
		own.trial:    {runs: [][]float64{{900}, {1000}, {1300}}},
		slow.trial:   {runs: [][]float64{{100}}},
		fast.trial:   {runs: [][]float64{{150}, {250}}},
		failed.trial: {runs: [][]float64{{1}}, err: errors.New("lost")},
	}
	for _, c := range []struct {
		unit   unit
		target target
		want   string
	}{
		{messageRate, times(5, slow, fast), "Redis always|200/s|±25%|5×|≥ 5×|met"},
		{messageRate, times(6, fast, slow), "Redis always|200/s|±25%|5×|≥ 6×|MISSED"},
		{duration, times(6, fast, slow), "JetStream|100 s|±0%|10×|≤ 6×|MISSED"},
		{memory, within(2e3), "||||≤ 2 kB|met"},
		{memory, within(999), "||||≤ 999 B|MISSED"},
		{messageRate, beside(slow), "JetStream|100/s|±0%|10×||"},
		{messageRate, times(2, slow, failed), "JetStream R3|failed|||≥ 2×|"},
		{messageRate, times(2, slow, bulk.on(jetStreamAlways)), "JetStream always|not run|||≥ 2×|"},
	} {
		if got := strings.Join(rs.judge(row{unit: c.unit, figure: own}, c.target), "|"); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
