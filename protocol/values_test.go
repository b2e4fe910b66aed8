package protocol

import (
	"errors"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func checkParse[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q: got %v and %v, want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), Excerpt(text)) {
			t.Errorf("%q: got %v and %v, want an error that names it", text, got, err)
		}
	}
}

func TestDurations(t *testing.T) {
	checkParse(t, ParseDuration, map[string]time.Duration{
		"250ms": 250 * time.Millisecond, "30M": 30 * time.Minute, "7d": 168 * time.Hour, "1.5h": 90 * time.Minute, "1h30m": 90 * time.Minute, "0": 0,
	}, "", "30", "-1s", "soon", "1 s", "999999999d")
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64Min(0).Draw(t, "duration"))
		if got, err := ParseDuration(FormatDuration(d)); err != nil || got != d {
			t.Fatalf("%d was written as %s and read as %d, %v", d, FormatDuration(d), got, err)
		}
	})
}

func TestSizes(t *testing.T) {
	checkParse(t, ParseSize, map[string]int64{"0": 0, "4096": 4096, "64KiB": 64 << 10, "8 mib": 8 << 20, "1.5GB": 15e8},
		"", "-1", "1,5GiB", "big", "1XB", "9EiB")
}

func TestPositions(t *testing.T) {
	at := time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	good := map[string]Position{
		"first": {}, "LAST": {Kind: Last}, "0": {Kind: AtOffset}, "18446744073709551615": {Kind: AtOffset, Offset: 1<<64 - 1},
		"time": {Kind: AtAgo, Ago: 30 * time.Minute}, "2h": {Kind: AtAgo, Ago: 2 * time.Hour}, "0s": {Kind: AtAgo},
		"2027-01-02t08:00:00z": {Kind: AtTime, Time: at},
	}
	checkParse(t, ParsePosition, good, "", "-1", "18446744073709551616", "2027-01-02", "2027-01-02T08:00:00", "middle")
	for _, p := range good {
		checkParse(t, ParsePosition, map[string]Position{p.String(): p})
	}
	if got := good["2h"].When(at); !got.Equal(at.Add(-2 * time.Hour)) {
		t.Errorf("2h ago is %v", got)
	}
}

func TestOperands(t *testing.T) {
	o := parseOne(t, []byte("GET t 3 0 MAX=5 bytes=1KiB wait=2s format=Batch\n")).Operands()
	if o.Partition(1) != 3 || o.Int("max", 1, 1, 9) != 5 || o.Int("absent", 7, 1, 9) != 7 || o.Size("bytes", 0) != 1024 ||
		o.Duration("wait", 0, time.Hour) != 2*time.Second || o.Choice("format", "text", "batch") != "batch" || o.Err() != nil {
		t.Errorf("a value was misread, with the error %v", o.Err())
	}
	for option, want := range map[string]Code{"max=0": Syntax, "max=x": Syntax, "wait=5": Syntax, "wait=2h": TooLarge, "format=xml": Syntax} {
		o := parseOne(t, []byte("GET t 0 0 "+option+"\n")).Operands()
		o.Int("max", 1, 1, 9)
		o.Duration("wait", 0, time.Hour)
		o.Choice("format", "text", "batch")
		if name, _, _ := strings.Cut(option, "="); !errors.Is(o.Err(), want) || !strings.Contains(o.Err().Error(), name) {
			t.Errorf("%s: got %v, want %s", option, o.Err(), want)
		}
	}
}
