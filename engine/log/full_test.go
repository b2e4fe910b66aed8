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

const (
	fitInLimit = 200
	sizeLimit  = fitInLimit*batchSize + batchSize/2 // which is inside a block
)

// underSizeLimit calls use with a folder, under a limit on file size until lift is called. The limit is the
// whole process's, so the test runs itself again as a child. Only the parent gets the folder back.
func underSizeLimit(t *testing.T, limit uint64, use func(t *testing.T, fsys disk.FS, lift func())) (dir string, isParent bool) {
	const variable = "IMAGO_TEST_LIMITED_FOLDER"
	if dir := os.Getenv(variable); dir != "" {
		var unlimited unix.Rlimit
		check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &unlimited))
		check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: unlimited.Max}))
		lift := func() { check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unlimited)) }
		defer lift()
		use(t, must(disk.OpenOS(dir)), lift)
		return "", false
	}
	dir = t.TempDir()
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), variable+"="+dir)
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return dir, true
}

func TestRealFileSizeLimit(t *testing.T) {
	dir, isParent := underSizeLimit(t, sizeLimit, publishThroughLimit)
	if !isParent {
		return
	}
	if report := must(checkStore(disk.ReadOnlyOS(dir), nil)); len(report.Findings) > 0 || report.Messages != fitInLimit+1 {
		t.Fatalf("the folder is %+v", report)
	}
}

func publishThroughLimit(t *testing.T, fsys disk.FS, lift func()) {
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

	lift()
	check(t, publishUpTo(fitInLimit+1))
	expectLog(t, l, span{0, fitInLimit + 1})
	check(t, s.Close())
}

func TestAWideRoundPromisesNothingThatASegmentMayNotGrowToTake(t *testing.T) {
	const limit = 1 << 20
	underSizeLimit(t, limit, func(t *testing.T, fsys disk.FS, _ func()) {
		s := must(open(fsys, Options{Reserve: 4 << 10}))
		writer := must(s.Begin(t.Context(), 1))
		check(t, writer.Append(s.Log(orders), batchOf(make([]byte, limit-batchSize))))
		check(t, s.Sync())
		for partition := range uint32(wide) {
			check(t, writer.Append(s.Log(ID{Topic: orders.Topic, Partition: partition}), batchOf(payloadAt(0))))
		}
		if err := s.Checkpoint(); !disk.IsFull(err) {
			t.Fatalf("writing past the limit gives %v", err)
		}
		check(t, s.recover())
		check(t, s.Close())
	})
}
