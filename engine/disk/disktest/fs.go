// Package disktest owns a disk in memory for tests: one that can fail or stall any call, fill up, and
// forget what was not synced. For one seed and one sequence of calls it always does the same.
//
// It imports only disk.
package disktest

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/imagomq/imago/engine/disk"
)

// Kind names a method of disk.FS or disk.File.
type Kind string

// The kinds of call that a hook sees.
const (
	Open     Kind = "open"
	Create   Kind = "create"
	Rename   Kind = "rename"
	Remove   Kind = "remove"
	Mkdir    Kind = "mkdir"
	SyncDir  Kind = "syncdir"
	List     Kind = "list"
	Free     Kind = "free"
	Lock     Kind = "lock"
	Read     Kind = "read"
	Write    Kind = "write"
	Size     Kind = "size"
	Truncate Kind = "truncate"
	Allocate Kind = "allocate"
	Sync     Kind = "sync"
	Map      Kind = "map"
	Close    Kind = "close"
)

// Op is a call that is about to be made. Path is the one by which a file was opened, and for a
// Rename the old one.
type Op struct {
	Kind Kind
	Path string
}

// ErrCrashed is the cause of every failure after PowerCut or Kill.
var ErrCrashed = errors.New("the process that used this disk is gone")

const defaultCapacity = 1 << 40

// FS is a disk.FS in memory, as one process sees it. It is safe for concurrent use.
type FS struct {
	hook atomic.Pointer[func(Op) error]

	mu        sync.Mutex
	random    *rand.Rand
	root      *node
	relinks   []relink // unsynced changes to folders, oldest first
	capacity  int64
	locked    bool
	mappings  map[*node][]*mapping
	counts    Counts
	successor *FS // set by a crash
}

// Counts says how an FS has been used.
type Counts struct {
	OpenFiles, Mappings int // now
	Syncs, DirSyncs     int // that succeeded
}

// New returns an empty disk of 1 TiB.
func New(seed uint64) *FS {
	return newFS(rand.New(rand.NewPCG(seed, 0)), newFolder(), defaultCapacity)
}

func newFS(random *rand.Rand, root *node, capacity int64) *FS {
	return &FS{random: random, root: root, capacity: capacity, mappings: map[*node][]*mapping{}}
}

// SetHook has hook called before every call, with no lock held, so it may block or crash the disk.
// If it returns an error, so does the call: a Write after storing some of its bytes, a Sync after
// marking the unsynced bytes clean, and a Close after closing. nil removes the hook.
func (f *FS) SetHook(hook func(Op) error) { f.hook.Store(&hook) }

// SetCapacity limits the sum of the sizes of all files.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Counts returns the counters. A crashed FS keeps its own, and its successor starts from zero.
func (f *FS) Counts() Counts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts
}

// call runs the hook and then, under the lock, do, unless the hook failed or the disk has crashed.
func (f *FS) call(op Op, do func() error) error {
	return f.callDespite(op, func(injected error) error {
		if injected != nil {
			return injected
		}
		return do()
	})
}

// callDespite is call for those that have an effect even when they fail.
func (f *FS) callDespite(op Op, do func(injected error) error) error {
	var injected error
	if hook := f.hook.Load(); hook != nil && *hook != nil {
		injected = (*hook)(op)
	}
	return f.whileAlive(op, func() error { return do(injected) })
}

func (f *FS) whileAlive(op Op, do func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := ErrCrashed
	if f.successor == nil {
		err = do()
	}
	if err != nil {
		return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
	}
	return nil
}

func (f *FS) find(name string) (*node, error) {
	n := f.root
	if name = path.Clean(name); name == "." {
		return n, nil
	}
	for part := range strings.SplitSeq(name, "/") {
		if !n.isFolder() {
			return nil, syscall.ENOTDIR
		}
		if n = n.entries[part]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func (f *FS) findFolder(name string) (*node, error) {
	n, err := f.find(name)
	if err == nil && !n.isFolder() {
		return nil, syscall.ENOTDIR
	}
	return n, err
}

func (f *FS) findFile(name string) (*node, error) {
	n, err := f.find(name)
	if err == nil && n.isFolder() {
		return nil, syscall.EISDIR
	}
	return n, err
}

func (f *FS) findSlot(name string) (slot, error) {
	name = path.Clean(name)
	folder, err := f.findFolder(path.Dir(name))
	return slot{folder, path.Base(name)}, err
}

// Open implements disk.FS.
func (f *FS) Open(name string) (opened disk.File, err error) {
	err = f.call(Op{Open, name}, func() (err error) {
		opened, err = f.open(name)
		return err
	})
	return opened, err
}

// Create implements disk.FS.
func (f *FS) Create(name string) (opened disk.File, err error) {
	err = f.call(Op{Create, name}, func() (err error) {
		if err = f.makeMissing(name, new(node)); err == nil {
			opened, err = f.open(name)
		}
		return err
	})
	return opened, err
}

func (f *FS) open(name string) (disk.File, error) {
	n, err := f.findFile(name)
	if err != nil {
		return nil, err
	}
	f.counts.OpenFiles++
	return &file{fs: f, node: n, path: name}, nil
}

// Mkdir implements disk.FS.
func (f *FS) Mkdir(name string) error {
	return f.call(Op{Mkdir, name}, func() error { return f.makeMissing(name, newFolder()) })
}

func (f *FS) makeMissing(name string, n *node) error {
	if _, err := f.find(name); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	to, err := f.findSlot(name)
	if err == nil {
		f.relink(relink{node: n, to: to})
	}
	return err
}

// Rename implements disk.FS.
func (f *FS) Rename(from, to string) error {
	return f.call(Op{Rename, from}, func() error {
		source, err := f.findSlot(from)
		if err != nil {
			return err
		}
		target, err := f.findSlot(to)
		if err != nil {
			return err
		}
		switch moved, replaced := source.node(), target.node(); {
		case moved == nil:
			return syscall.ENOENT
		case replaced != nil && replaced.isFolder():
			return syscall.EEXIST
		case replaced != nil && moved.isFolder():
			return syscall.ENOTDIR
		case strings.HasPrefix(path.Clean(to), path.Clean(from)+"/"):
			return syscall.EINVAL
		}
		f.relink(relink{node: source.node(), from: source, to: target})
		return nil
	})
}

// Remove implements disk.FS. A power cut may leave a folder with only some of its contents.
func (f *FS) Remove(name string) error {
	return f.call(Op{Remove, name}, func() error {
		s, err := f.findSlot(name)
		if err == nil && s.node() != nil {
			f.remove(s)
		}
		if errors.Is(err, syscall.ENOENT) {
			return nil
		}
		return err
	})
}

func (f *FS) remove(s slot) {
	n := s.node()
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		f.remove(slot{n, name})
	}
	f.relink(relink{node: n, from: s})
}

// SyncDir implements disk.FS.
func (f *FS) SyncDir(name string) error {
	return f.call(Op{SyncDir, name}, func() error {
		folder, err := f.findFolder(name)
		if err != nil {
			return err
		}
		f.settleRelinks(func(r relink) bool { return r.from.folder == folder || r.to.folder == folder })
		f.counts.DirSyncs++
		return nil
	})
}

// List implements disk.FS.
func (f *FS) List(name string) (entries []disk.Entry, err error) {
	err = f.call(Op{List, name}, func() error {
		folder, err := f.findFolder(name)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(folder.entries)) {
			n := folder.entries[name]
			entries = append(entries, disk.Entry{Name: name, IsDir: n.isFolder(), Size: n.cached.size})
		}
		return nil
	})
	return entries, err
}

// Free implements disk.FS.
func (f *FS) Free() (free int64, err error) {
	err = f.call(Op{Free, "."}, func() error {
		free = f.free()
		return nil
	})
	return free, err
}

func (f *FS) free() int64 { return max(0, f.capacity-f.root.used()) }

// Lock implements disk.FS.
func (f *FS) Lock() (held io.Closer, err error) {
	err = f.call(Op{Lock, "."}, func() error {
		if f.locked {
			return disk.ErrLocked
		}
		f.locked, held = true, &lock{fs: f}
		return nil
	})
	return held, err
}

type lock struct {
	fs       *FS
	released bool
}

func (l *lock) Close() error {
	return l.fs.whileAlive(Op{Close, "."}, func() error {
		if l.released {
			return fs.ErrClosed
		}
		l.released, l.fs.locked = true, false
		return nil
	})
}
