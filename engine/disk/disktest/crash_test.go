package disktest_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
)

const sector = disktest.SectorSize

// stored opens a file whose name and contents are durable.
func stored(fsys disk.FS, name, contents string) disk.File {
	check(disk.WriteFile(fsys, name, []byte(contents)))
	return must(fsys.Open(name))
}

func failing(kind disktest.Kind) func(disktest.Op) error {
	return func(op disktest.Op) error {
		if op.Kind == kind {
			return syscall.EIO
		}
		return nil
	}
}

// wantOutcomes checks that over many seeds a scenario has all these outcomes and no other, and
// that a seed always has the same one.
func wantOutcomes(t *testing.T, scenario func(*disktest.FS) string, want ...string) {
	t.Helper()
	outcomes := map[string]bool{}
	for seed := range uint64(400) {
		outcome := scenario(disktest.New(seed))
		if again := scenario(disktest.New(seed)); again != outcome {
			t.Fatalf("seed %d gives %q and then %q", seed, outcome, again)
		}
		outcomes[outcome] = true
	}
	if got := slices.Sorted(maps.Keys(outcomes)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the outcomes are %q, want %q", got, want)
	}
}

// describe lists the contents of those of the files that exist.
func describe(fsys disk.FS, names ...string) string {
	var found []string
	for _, name := range names {
		if data, err := disk.ReadFile(fsys, name); err == nil {
			found = append(found, name+"="+string(data))
		}
	}
	return strings.Join(found, " ")
}

func TestSectorsSurviveWholeAndInAnyOrder(t *testing.T) {
	wantOutcomes(t, func(fsys *disktest.FS) string {
		must(stored(fsys, "a", strings.Repeat("o", 2*sector)).WriteAt(bytes.Repeat([]byte("n"), 2*sector), 0))
		data := string(must(disk.ReadFile(fsys.PowerCut(), "a")))
		return strings.NewReplacer(strings.Repeat("o", sector), "O", strings.Repeat("n", sector), "N").Replace(data)
	}, "OO", "ON", "NO", "NN")
}

func TestAppendIsTornAndHarmsNothingSynced(t *testing.T) {
	tail := bytes.Repeat([]byte("n"), 2*sector-3)
	wantOutcomes(t, func(fsys *disktest.FS) string {
		must(stored(fsys, "a", "old").WriteAt(tail, 3))
		switch data := must(disk.ReadFile(fsys.PowerCut(), "a")); {
		case !bytes.HasPrefix(data, []byte("old")):
			return "harmed"
		case len(data) == 3:
			return "short"
		case bytes.Equal(data[sector:], tail[:sector]):
			return "written"
		case bytes.Equal(data[sector:], make([]byte, sector)):
			return "zeros"
		}
		return "noise"
	}, "short", "written", "zeros", "noise")
}

func TestUnsyncedChangesMayBeLost(t *testing.T) {
	for name, c := range map[string]struct {
		do   func(*disktest.FS)
		want []string
	}{
		"truncate": {func(f *disktest.FS) { check(must(f.Open("a")).Truncate(1)) }, []string{"a=12", "a=1"}},
		"create":   {func(f *disktest.FS) { check(must(f.Create("b")).Sync()) }, []string{"a=12", "a=12 b="}},
		"remove":   {func(f *disktest.FS) { check(f.Remove("a")) }, []string{"a=12", ""}},
		"move":     {func(f *disktest.FS) { check(f.Rename("a", "d/a")) }, []string{"a=12", "d/a=12"}},
		"move and sync": {func(f *disktest.FS) {
			check(f.Rename("a", "b"))
			check(f.Rename("b", "d/a"))
			check(f.SyncDir("d"))
		}, []string{"d/a=12"}},
		"rename and reuse the name": {func(f *disktest.FS) {
			check(f.Rename("a", "b"))
			must(f.Create("a"))
			check(f.SyncDir("d"))
		}, []string{"a=12", "b=12", "a= b=12"}},
		"folder": {func(f *disktest.FS) {
			check(f.Mkdir("e"))
			stored(f, "e/a", "3")
		}, []string{"a=12", "a=12 e/a=3"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantOutcomes(t, func(fsys *disktest.FS) string {
				check(fsys.Mkdir("d"))
				stored(fsys, "a", "12")
				c.do(fsys)
				return describe(fsys.Kill().PowerCut(), "a", "b", "d/a", "e/a")
			}, c.want...)
		})
	}
}

func TestWriteFileSurvivesACutAtAnyCall(t *testing.T) {
	for cutAt := range 7 {
		want := []string{"a=old"}
		if cutAt == 6 { // between the rename and the sync of the folder
			want = append(want, "a=newer")
		}
		wantOutcomes(t, func(fsys *disktest.FS) string {
			stored(fsys, "a", "old")
			calls := 0
			fsys.SetHook(func(disktest.Op) error {
				if calls++; calls > cutAt {
					fsys.PowerCut()
				}
				return nil
			})
			wantError(t, disk.WriteFile(fsys, "a", []byte("newer")), disktest.ErrCrashed)
			return describe(fsys.PowerCut(), "a")
		}, want...)
	}
}

func TestFailedSyncLosesDataUnlessRewritten(t *testing.T) {
	for rewrite, want := range map[bool]string{false: "a=old\x00\x00", true: "a=newer"} {
		wantOutcomes(t, func(fsys *disktest.FS) string {
			f := stored(fsys, "a", "old")
			must(f.WriteAt([]byte("newer"), 0))
			fsys.SetHook(failing(disktest.Sync))
			wantError(t, f.Sync(), syscall.EIO)
			fsys.SetHook(nil)
			wantFile(t, fsys, "a", "newer")
			if rewrite {
				must(f.WriteAt([]byte("newer"), 0))
			}
			check(f.Sync())
			return describe(fsys.PowerCut(), "a")
		}, want)
	}
}

func TestFailedWriteIsPartial(t *testing.T) {
	wantOutcomes(t, func(fsys *disktest.FS) string {
		f := stored(fsys, "a", "")
		fsys.SetHook(failing(disktest.Write))
		n, err := f.WriteAt([]byte("xyz"), 0)
		wantError(t, err, syscall.EIO)
		return fmt.Sprint(n, " ", describe(fsys, "a"))
	}, "0 a=", "1 a=x", "2 a=xy")
}

func TestKillKeepsTheCacheAndEndsTheProcess(t *testing.T) {
	fsys := disktest.New(1)
	must(fsys.Lock())
	f := must(fsys.Create("a"))
	must(f.WriteAt([]byte("x"), 0))
	m := must(f.Map(10))
	next := fsys.Kill()
	wantFile(t, next, "a", "x")
	must(next.Lock())
	must(must(next.Open("a")).WriteAt([]byte("y"), 0))
	wantError(t, f.Sync(), disktest.ErrCrashed)
	wantError(t, fsys.Remove("a"), disktest.ErrCrashed)
	if got := fsys.Counts(); got != (disktest.Counts{OpenFiles: 1, Mappings: 1}) || m.Bytes()[0] != 'x' {
		t.Errorf("the old process has %+v and sees %q", got, m.Bytes()[0])
	}
	wantError(t, f.Close(), disktest.ErrCrashed)
	check(m.Close())
	if got := fsys.Counts(); got != (disktest.Counts{}) {
		t.Errorf("left open: %+v", got)
	}
}

func TestBlockedCallHoldsUpNoOther(t *testing.T) {
	fsys := disktest.New(1)
	f := stored(fsys, "a", "x")
	entered, release, done := make(chan bool), make(chan bool), make(chan error)
	fsys.SetHook(func(op disktest.Op) error {
		if op == (disktest.Op{Kind: disktest.Sync, Path: "a"}) {
			close(entered)
			<-release
		}
		return nil
	})
	go func() { done <- f.Sync() }()
	<-entered
	wantFile(t, fsys, "a", "x")
	close(release)
	check(<-done)
	if c := fsys.Counts(); c.Syncs != 2 || c.DirSyncs != 1 {
		t.Errorf("the counts are %+v", c)
	}
}

func TestCapacity(t *testing.T) {
	fsys := disktest.New(1)
	fsys.SetCapacity(5)
	stored(fsys, "a", "12")
	f := stored(fsys, "b", "")
	if n, err := f.WriteAt([]byte("abcd"), 0); n != 3 || !disk.IsFull(err) || must(fsys.Free()) != 0 {
		t.Errorf("writing past the capacity gives %d, %v", n, err)
	}
	wantError(t, f.Allocate(4), syscall.ENOSPC)
	must(f.WriteAt([]byte("ABC"), 0))
	check(fsys.Remove("a"))
	must(f.WriteAt([]byte("DE"), 3))
	wantFile(t, fsys, "b", "ABCDE")
}

func TestDamageIsDurable(t *testing.T) {
	wantOutcomes(t, func(fsys *disktest.FS) string {
		f := stored(fsys, "a", "abc")
		must(f.WriteAt([]byte("B"), 1))
		m := must(f.Map(3))
		defer m.Close()
		check(fsys.FlipBit("a", 0, 5))
		check(fsys.Overwrite("a", 2, []byte("!")))
		wantError(t, fsys.FlipBit("a", 3, 0), syscall.EINVAL)
		return string(m.Bytes()) + " " + describe(fsys.PowerCut(), "a")
	}, "AB! a=Ab!", "AB! a=AB!")
}
