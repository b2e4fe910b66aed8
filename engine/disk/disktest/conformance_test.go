package disktest_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v, want %v", got, want)
	}
}

func wantFile(t *testing.T, fsys disk.FS, name, want string) {
	t.Helper()
	if got, err := disk.ReadFile(fsys, name); err != nil || string(got) != want {
		t.Errorf("%s has %q, %v; want %q", name, got, err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// TestConformance holds the fake to what the real file system does.
func TestConformance(t *testing.T) {
	for name, test := range map[string]func(*testing.T, disk.FS){
		"files": testFiles, "folders": testFolders, "mappings": testMappings, "lock": testLock, "concurrency": testConcurrency,
	} {
		t.Run(name+"/os", func(t *testing.T) { test(t, must(disk.OpenOS(t.TempDir()))) })
		t.Run(name+"/fake", func(t *testing.T) {
			fake := disktest.New(1)
			test(t, fake)
			if c := fake.Counts(); c.OpenFiles != 0 || c.Mappings != 0 {
				t.Errorf("left open: %+v", c)
			}
		})
	}
}

func testFiles(t *testing.T, fsys disk.FS) {
	wantError(t, errorOf(fsys.Open("a")), fs.ErrNotExist)
	f := must(fsys.Create("a"))
	must(f.WriteAt([]byte("hello"), 2))
	must(f.WriteAt(nil, 100))
	check(must(fsys.Create("a")).Close())
	wantFile(t, fsys, "a", "\x00\x00hello")
	if n, err := f.ReadAt(make([]byte, 10), 4); n != 3 || !errors.Is(err, io.EOF) {
		t.Errorf("a short read gives %d, %v", n, err)
	}
	wantError(t, errorOf(f.ReadAt(make([]byte, 1), 5000)), io.EOF)
	check(f.Truncate(4))
	check(f.Allocate(6))
	check(f.Allocate(1))
	check(f.Sync())
	wantFile(t, fsys, "a", "\x00\x00he\x00\x00")
	check(fsys.Remove("a"))
	if must(f.Size()) != 6 || must(fsys.Free()) <= 0 {
		t.Error("a removed file is no longer readable, or the disk is full")
	}
	check(f.Close())
	wantError(t, f.Close(), fs.ErrClosed)
	wantError(t, errorOf(f.WriteAt([]byte("x"), 0)), fs.ErrClosed)
}

func testFolders(t *testing.T, fsys disk.FS) {
	wantError(t, fsys.Mkdir("x/y"), fs.ErrNotExist)
	wantError(t, errorOf(fsys.Create("x/y")), fs.ErrNotExist)
	wantError(t, errorOf(fsys.List("x")), fs.ErrNotExist)
	wantError(t, fsys.SyncDir("x"), fs.ErrNotExist)
	wantError(t, fsys.Rename("x", "y"), fs.ErrNotExist)
	check(fsys.Remove("x/y"))
	check(disk.MkdirAll(fsys, "x/y"))
	check(fsys.Mkdir("x"))
	check(disk.WriteFile(fsys, "x/y/b", []byte("old")))
	check(disk.WriteFile(fsys, "x/y/a", []byte("1")))
	check(disk.WriteFile(fsys, "c", []byte("newer")))
	check(fsys.Rename("c", "x/y/b"))
	check(fsys.Rename("x/y", "z"))
	wantError(t, fsys.Rename("z", "x"), fs.ErrExist)
	wantFile(t, fsys, "z/b", "newer")
	if got := must(fsys.List("z")); !slices.Equal(got, []disk.Entry{{Name: "a", Size: 1}, {Name: "b", Size: 5}}) {
		t.Errorf("z holds %v", got)
	}
	check(fsys.Remove("z"))
	if got := must(fsys.List(".")); len(got) != 1 || got[0].Name != "x" || !got[0].IsDir {
		t.Errorf("the root holds %v", got)
	}
}

func testMappings(t *testing.T, fsys disk.FS) {
	f, page := must(fsys.Create("a")), os.Getpagesize()
	must(f.WriteAt([]byte("abc"), 0))
	m := must(f.Map(256 << 20))
	data := m.Bytes()
	readFar := func() error {
		return disk.Guard(func() error {
			if data[3*page] != 'z' {
				return errors.New("wrong byte")
			}
			return nil
		})
	}
	wantError(t, readFar(), disk.ErrFault)
	must(f.WriteAt([]byte("z"), int64(3*page)))
	wantError(t, readFar(), nil)
	check(f.Truncate(2))
	wantError(t, readFar(), disk.ErrFault)
	check(f.Close())
	check(fsys.Remove("a"))
	if len(data) != 256<<20 || string(data[:4]) != "ab\x00\x00" {
		t.Errorf("the mapping has %d bytes, from %q", len(data), data[:4])
	}
	check(m.Close())
}

func testLock(t *testing.T, fsys disk.FS) {
	held := must(fsys.Lock())
	wantError(t, errorOf(fsys.Lock()), disk.ErrLocked)
	check(held.Close())
	check(must(fsys.Lock()).Close())
}

func testConcurrency(t *testing.T, fsys disk.FS) {
	f := must(fsys.Create("a"))
	var writers sync.WaitGroup
	var want []byte
	for i := range 8 {
		part := bytes.Repeat([]byte{'a' + byte(i)}, 300)
		want = append(want, part...)
		writers.Go(func() {
			must(f.WriteAt(part, int64(i*len(part))))
			check(f.Sync())
		})
	}
	writers.Wait()
	check(f.Close())
	wantFile(t, fsys, "a", string(want))
}
