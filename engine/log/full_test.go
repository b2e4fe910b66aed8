package log

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// The limit is the whole process's, so the test runs itself again as a child.
func TestRealFileSizeLimit(t *testing.T) {
	const variable = "IMAGO_TEST_LIMITED_FOLDER"
	if dir := os.Getenv(variable); dir != "" {
		publishThroughLimit(t, must(disk.OpenOS(dir)))
		return
	}
	dir := t.TempDir()
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), variable+"="+dir)
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if report := must(checkStore(disk.ReadOnlyOS(dir), nil)); len(report.Findings) > 0 || report.Messages != fitInLimit+1 {
		t.Fatalf("the folder is %+v", report)
	}
}

const (
	sizeLimit  = 5 * disk.BlockSize
	fitInLimit = sizeLimit / batchSize
)

func publishThroughLimit(t *testing.T, fsys disk.FS) {
	var unlimited unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &unlimited))
	check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: sizeLimit, Max: unlimited.Max}))
	s := must(Open(fsys, Options{Reserve: 4 << 10}))
	l := s.Log(orders)
	publishUpTo := func(next uint64) error {
		writer, err := s.Begin(t.Context(), 1)
		for offset := l.Committed(); offset < next && err == nil; offset++ {
			err = errors.Join(writer.Append(l, stamped(offset)), writer.Wait(t.Context(), l, offset+1))
		}
		return err
	}
	// The journal meets the limit first, and begins again. The segment then meets it for good.
	for range 10 {
		if err := publishUpTo(fitInLimit + 1); !errors.Is(err, protocol.DiskFull) {
			t.Fatalf("publishing past the limit gives %v", err)
		}
	}
	expectLog(t, l, span{0, fitInLimit})

	check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unlimited))
	check(t, publishUpTo(fitInLimit+1))
	expectLog(t, l, span{0, fitInLimit + 1})
	check(t, s.Close())
}
