package cli

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/imagomq/imago/clients/imagotest/process"
)

// goSource gives that many lines of the Go distribution's source.
func goSource(t *testing.T, lines int) []byte {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	var text []byte
	err = filepath.WalkDir(strings.TrimSpace(string(root))+"/src/", func(path string, _ fs.DirEntry, err error) error {
		source, _ := os.ReadFile(path)
		for line := range bytes.Lines(source) {
			if filepath.Ext(path) == ".go" && lines > 0 && bytes.HasSuffix(line, []byte("\n")) {
				text, lines = append(text, line...), lines-1
			}
		}
		if lines == 0 {
			return fs.SkipAll
		}
		return err
	})
	if lines > 0 {
		t.Fatalf("the source is %d lines short: %v", lines, err)
	}
	return text
}

func run(t *testing.T, broker *process.Broker, input []byte, args ...string) []byte {
	t.Helper()
	var complaint bytes.Buffer
	cmd := broker.Command(args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("imago %s: %v\n%s", args[0], err, &complaint)
	}
	return output
}

func TestAMillionLinesSurviveAKill(t *testing.T) {
	text := goSource(t, 1_000_000)
	broker := process.Start(t, process.Options{Config: "topics: [{name: source, partitions: 4, segment: 8MiB}]"})
	run(t, broker, text, "pub", "source")
	broker.Kill()
	broker.Restart()
	if got := run(t, broker, nil, "sub", "source", "--from", "first", "--drain"); !bytes.Equal(got, text) {
		t.Fatalf("%d bytes went in, and %d different ones came out", len(text), len(got))
	}
}

func TestPubFailsWithoutWaitingForItsInputToEnd(t *testing.T) {
	broker := process.Start(t, process.Options{})
	pub := broker.Command("pub", "t", "--timeout", "2s")
	var complaint bytes.Buffer
	pub.Stderr = &complaint
	input, err := pub.StdinPipe()
	if err := errors.Join(err, pub.Start()); err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(input, "stored\n")
	run(t, broker, nil, "sub", "t", "--count", "1")
	broker.Kill()
	_, _ = io.WriteString(input, "lost\n")
	if _ = pub.Wait(); pub.ProcessState.ExitCode() != exitUnreachable || !strings.Contains(complaint.String(), "lines are stored") {
		t.Fatalf("%v: %s", pub.ProcessState, &complaint)
	}
}

func split(in io.Reader, limit int) (lines []string, err error) {
	err = (&lineSplitter{in: in, limit: limit}).each(func(line []byte) error {
		lines = append(lines, string(line))
		return nil
	})
	return lines, err
}

func TestLinesSplitAtLFAlone(t *testing.T) {
	piece := rapid.SampledFrom([]string{"\n", "\r", "\x00", "\xff", "a", strings.Repeat("x", 256<<10-1)})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 0, 6).Draw(t, "pieces"), "")
		limit := rapid.SampledFrom([]int{1, 256 << 10, 1 << 30}).Draw(t, "limit")
		var want []string
		over := false
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\n")
			if over = len(line) > limit; over {
				break
			}
			want = append(want, line)
		}
		if got, err := split(iotest.HalfReader(strings.NewReader(text)), limit); !slices.Equal(got, want) || over != (err != nil) {
			t.Fatalf("got %d lines and %v, want %d", len(got), err, len(want))
		}
	})
}

func TestALineCutByAReadErrorIsNotSent(t *testing.T) {
	got, err := split(io.MultiReader(strings.NewReader("whole\npar"), iotest.ErrReader(fs.ErrInvalid)), 100)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, fs.ErrInvalid) {
		t.Fatalf("%q, %v", got, err)
	}
}

func TestSplittingAllocatesNothingForALine(t *testing.T) {
	text := strings.Repeat("line\n", 10_000)
	allocations := testing.AllocsPerRun(5, func() {
		_ = (&lineSplitter{in: strings.NewReader(text), limit: 100}).each(func([]byte) error { return nil })
	})
	if allocations > 10 {
		t.Fatalf("%v allocations", allocations)
	}
}
