package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/engine/log"
)

// operator runs the commands that work on data folders.
type operator struct {
	*testing.T
	*process.Broker
}

func (o operator) run(input string, code int, args ...string) (stdout, stderr string) {
	o.Helper()
	var out, errs strings.Builder
	cmd := o.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		o.Fatalf("imago %v: %v, want exit code %d\n%.2000s%s", args, err, code, &out, &errs)
	}
	return out.String(), errs.String()
}

func (o operator) glob(pattern string) []string {
	files, err := filepath.Glob(filepath.Join(o.Data, pattern))
	if err != nil {
		o.Fatal(err)
	}
	return files
}

func (o operator) spoilLastByte(file string) {
	data, err := os.ReadFile(file)
	if err == nil {
		data[len(data)-1] ^= 1
		err = os.WriteFile(file, data, 0o600)
	}
	if err != nil {
		o.Fatal(err)
	}
}

func TestBackupOfARunningBrokerStarts(t *testing.T) {
	o := operator{t, process.Start(t, process.Options{})}
	var lines strings.Builder
	for i := range 30_000 { // several frames
		fmt.Fprintf(&lines, "%0100d\n", i)
	}
	o.run(lines.String(), 0, "pub", "orders")
	o.run("", 0, "topic", "create", "empty")
	dir := filepath.Join(t.TempDir(), "new folder", "copy")
	o.run("", 0, "backup", dir)
	o.run("", 0, "pub", "orders", "after the backup")
	for _, taken := range []string{dir, o.Data, o.ConfigPath, ""} {
		if _, stderr := o.run("", 2, "backup", taken); !strings.Contains(stderr, "not an empty folder") {
			t.Errorf("a backup to %q says %s", taken, stderr)
		}
	}
	if stdout, _ := o.run("", 0, "check", dir); !strings.Contains(stdout, "sound messages: 30000") {
		t.Errorf("check says %s", stdout)
	}

	o.Stop()
	o.Data = dir
	o.Restart()
	if stdout, _ := o.run("", 0, "sub", "orders", "--drain"); stdout != lines.String() {
		t.Errorf("the copy has %d bytes of messages, want %d", len(stdout), lines.Len())
	}
	o.run("", 0, "sub", "empty", "--drain")
}

func TestCheckNamesTheDamage(t *testing.T) {
	o := operator{t, process.Start(t, process.Options{})}
	o.run("", 0, "pub", "orders", "one")
	o.run("", 0, "pub", "orders", "two")
	o.run("", 0, "check", o.Data)
	o.Stop()
	segment := o.glob("topics/*/0/*.log")[0]
	o.spoilLastByte(segment)

	stdout, _ := o.run("", 1, "check", o.Data)
	name, _ := filepath.Rel(o.Data, segment)
	if want := "DAMAGE  " + name + ", bytes 76 to 151, offsets 1 to 1: "; !strings.HasPrefix(stdout, want) {
		t.Errorf("check says %q, want %q", stdout, want)
	}
	var report log.Report
	stdout, _ = o.run("", 1, "check", o.Data, "--json")
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || report.Messages != 1 || len(report.Findings) != 1 || report.Findings[0].First != 1 {
		t.Errorf("check --json says %s", stdout)
	}
	absent := filepath.Join(t.TempDir(), "absent")
	if _, stderr := o.run("", 1, "check", absent); !strings.Contains(stderr, "not a data folder") {
		t.Errorf("check of no folder says %s", stderr)
	}
	if _, err := os.Stat(absent); err == nil {
		t.Error("check made the folder")
	}
}

func TestArchiveRead(t *testing.T) {
	o := operator{t, process.Start(t, process.Options{Config: `topics: [{name: orders, segment: 4KiB, retention: {bytes: 4KiB, then: archive}}]`})}
	var lines []string
	for _, letter := range []string{"a", "b", "c", "d"} {
		lines = append(lines, strings.Repeat(letter, 3000)+"\n")
		o.run(lines[len(lines)-1], 0, "pub", "orders", "--key", letter)
	}
	var files []string
	await.Until(t, "three segments are archived", func() bool {
		files = o.glob("archive/*/0/*.log")
		return len(files) >= 3
	})
	readAll := append([]string{"archive", "read"}, files...)
	if stdout, _ := o.run("", 0, readAll...); stdout != strings.Join(lines[:3], "") {
		t.Errorf("the archive reads as %.100q", stdout)
	}
	year := time.Now().UTC().Format("2006")
	stdout, _ := o.run("", 0, "archive", "read", "--json", files[1])
	if !strings.HasPrefix(stdout, `{"topic":"orders","partition":0,"offset":1,"time":"`+year) || !strings.Contains(stdout, `"key":"b"`) {
		t.Errorf("with --json, the archive reads as %.200s", stdout)
	}

	o.spoilLastByte(files[1])
	if stdout, stderr := o.run("", 1, readAll...); stdout != lines[0]+lines[2] || !strings.Contains(stderr, "offsets 1 to 1") {
		t.Errorf("a damaged archive reads as %.100q, and %s", stdout, stderr)
	}
	o.run("", 1, "archive", "read", o.ConfigPath)
	o.run("", 2, "archive", "read", o.Data)
}
