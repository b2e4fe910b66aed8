package disktest

import (
	"io/fs"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/engine/disk"
)

// mapping is a copy of a file in anonymous memory, which each write updates. Pages past the end of
// the file are inaccessible, so they cost nothing and fault as real ones do.
type mapping struct {
	fs      *FS
	node    *node
	data    []byte
	size    int // of the part of the file that is inside data
	cleanup runtime.Cleanup
}

func (f *file) Map(length int) (mapped disk.Mapping, err error) {
	err = f.call(Map, func() error {
		data, err := unix.Mmap(-1, 0, length, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return err
		}
		m := &mapping{fs: f.fs, node: f.node, data: data}
		// A crashed process closes nothing, so its mappings go when its FS does.
		m.cleanup = runtime.AddCleanup(m, func(data []byte) { _ = unix.Munmap(data) }, data)
		m.resize(f.node.cached.size)
		f.node.cached.read(data, 0)
		f.fs.mappings[f.node] = append(f.fs.mappings[f.node], m)
		f.fs.counts.Mappings++
		mapped = m
		return nil
	})
	return mapped, err
}

func (m *mapping) resize(fileSize int64) {
	size := int(min(fileSize, int64(len(m.data))))
	if size < m.size {
		clear(m.data[size:m.size])
	}
	var err error
	if was, now := m.pageEnd(m.size), m.pageEnd(size); now > was {
		err = unix.Mprotect(m.data[was:now], unix.PROT_READ|unix.PROT_WRITE)
	} else if now < was {
		err = unix.Mprotect(m.data[now:was], unix.PROT_NONE)
	}
	if err != nil {
		panic("disktest: the machine has no memory for a mapping: " + err.Error())
	}
	m.size = size
}

func (m *mapping) pageEnd(size int) int {
	page := os.Getpagesize()
	return min((size+page-1)/page*page, len(m.data))
}

func (f *FS) showWrite(n *node, p []byte, offset int64) {
	for _, m := range f.mappings[n] {
		if offset < int64(m.size) {
			copy(m.data[offset:m.size], p)
		}
	}
}

func (m *mapping) Bytes() []byte { return m.data }

// Close cannot be failed by a hook or a crash, as unmapping does not touch the disk.
func (m *mapping) Close() error {
	f := m.fs
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.Index(f.mappings[m.node], m)
	if i < 0 {
		return fs.ErrClosed
	}
	if f.mappings[m.node] = slices.Delete(f.mappings[m.node], i, i+1); len(f.mappings[m.node]) == 0 {
		delete(f.mappings, m.node)
	}
	f.counts.Mappings--
	m.cleanup.Stop()
	return unix.Munmap(m.data)
}
