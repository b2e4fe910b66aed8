package disktest

import (
	"cmp"
	"io"
	"io/fs"
	"reflect"
	"slices"
	"syscall"

	"github.com/imagomq/imago/engine/disk"
)

type file struct {
	fs     *FS
	node   *node
	path   string
	direct bool
	closed bool
}

func (f *file) call(kind Kind, do func() error) error {
	return f.fs.call(Op{kind, f.path}, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return do()
	})
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.call(Read, func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		n = f.node.cached.read(p, offset)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.fs.callDespite(Op{Write, f.path}, func(failure error) error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case offset < 0 || f.direct && !aligned(p, offset):
			return syscall.EINVAL
		case failure != nil && len(p) > 0:
			p = p[:f.fs.random.IntN(len(p))]
		}
		end := offset + int64(len(p))
		if reach := f.reach(end); reach < end && len(p) > 0 {
			p, end, failure = p[:max(0, reach-offset)], reach, cmp.Or(failure, error(syscall.ENOSPC))
		}
		if n = len(p); n == 0 {
			return failure
		}
		if end > f.node.cached.size {
			f.resize(end)
		}
		f.node.changes = f.node.cached.write(f.node.changes, p, offset)
		f.fs.showWrite(f.node, p, offset)
		return failure
	})
	return n, err
}

// reach is how near to end the disk has room for the file to grow.
func (f *file) reach(end int64) int64 {
	if end <= f.node.cached.size {
		return end
	}
	return min(end, f.node.cached.size+f.fs.free())
}

func (f *file) resize(size int64) {
	f.node.cached.resize(size)
	f.node.changes = append(f.node.changes, change{index: resized, size: size})
	for _, m := range f.fs.mappings[f.node] {
		m.resize(size)
	}
}

func (f *file) Size() (size int64, err error) {
	err = f.call(Size, func() error {
		size = f.node.cached.size
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.call(Truncate, func() error { return f.setSize(size) })
}

func (*file) StartSync(_, _ int64) {}

func (f *file) BypassCache() { f.direct = true }

func aligned(p []byte, offset int64) bool {
	return (reflect.ValueOf(p).Pointer()|uintptr(len(p))|uintptr(offset))%disk.BlockSize == 0
}

func (f *file) Allocate(size int64) error {
	return f.call(Allocate, func() error { return f.setSize(max(size, f.node.cached.size)) })
}

func (f *file) setSize(size int64) error {
	switch {
	case size < 0:
		return syscall.EINVAL
	case f.reach(size) < size:
		return syscall.ENOSPC
	case size != f.node.cached.size:
		f.resize(size)
	}
	return nil
}

func (f *file) Sync() error {
	return f.fs.callDespite(Op{Sync, f.path}, func(failure error) error {
		n := f.node
		if f.closed {
			return fs.ErrClosed
		}
		if failure != nil {
			// Like Linux: the pages stay in the cache, marked clean.
			n.changes = slices.DeleteFunc(n.changes, func(c change) bool { return c.index != resized })
			return failure
		}
		for _, c := range n.changes {
			n.stored.apply(c)
		}
		n.changes = nil
		f.fs.counts.Syncs++
		return nil
	})
}

// Close closes the file even when it fails, so that the counts stay true after a crash.
func (f *file) Close() error {
	err := f.call(Close, func() error { return nil })
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if !f.closed {
		f.closed = true
		f.fs.counts.OpenFiles--
	}
	return err
}
