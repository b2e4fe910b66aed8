package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const (
	fileMode = 0o640
	dirMode  = 0o750
)

// FileSizeLimit is the size past which the process may not write a file, or math.MaxInt64.
func FileSizeLimit() int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) // else there is none
	return int64(min(limit.Cur, math.MaxInt64))
}

// OS is a folder of the real file system.
type OS struct {
	root     string
	readOnly bool
}

// OpenOS opens a data folder, and makes it durably if it is missing.
func OpenOS(root string) (*OS, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	return &OS{root: root}, makeFolders(root)
}

// ReadOnlyOS is a folder whose files are opened for reading only.
func ReadOnlyOS(root string) *OS { return &OS{root: root, readOnly: true} }

func makeFolders(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := &OS{root: filepath.Dir(path)}
	if err := makeFolders(parent.root); err != nil {
		return err
	}
	if err := parent.Mkdir(filepath.Base(path)); err != nil {
		return err
	}
	return parent.SyncDir(".")
}

func (o *OS) path(name string) string { return filepath.Join(o.root, filepath.FromSlash(name)) }

// Open implements FS.
func (o *OS) Open(path string) (File, error) {
	if o.readOnly {
		return o.open(path, os.O_RDONLY)
	}
	return o.open(path, os.O_RDWR)
}

// Create implements FS.
func (o *OS) Create(path string) (File, error) { return o.open(path, os.O_RDWR|os.O_CREATE) }

// open leaves out os.OpenFile's attempt to poll the file, which is four more system calls. They count
// when there are more busy partitions than descriptors.
func (o *OS) open(name string, flags int) (File, error) {
	for path := o.path(name); ; {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, fileMode)
		if err == nil {
			return osFile{os.NewFile(uintptr(fd), path)}, nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// Rename implements FS.
func (o *OS) Rename(from, to string) error { return os.Rename(o.path(from), o.path(to)) }

// Remove implements FS.
func (o *OS) Remove(path string) error { return os.RemoveAll(o.path(path)) }

// Mkdir implements FS.
func (o *OS) Mkdir(path string) error {
	if err := os.Mkdir(o.path(path), dirMode); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// SyncDir implements FS.
func (o *OS) SyncDir(path string) error {
	dir, err := o.open(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(dir.(osFile).File.Sync(), dir.Close())
}

// List implements FS.
func (o *OS) List(path string) ([]Entry, error) {
	found, err := os.ReadDir(o.path(path))
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(found))
	for _, entry := range found {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Name: entry.Name(), IsDir: entry.IsDir(), Size: info.Size()})
	}
	return entries, nil
}

// Free implements FS.
func (o *OS) Free() (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(o.root, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: o.root, Err: err}
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

// Lock implements FS. It locks the folder itself, so it writes nothing, and the lock dies with the
// process.
func (o *OS) Lock() (io.Closer, error) {
	dir, err := os.Open(o.root)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return dir, nil
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	return nil, errors.Join(&fs.PathError{Op: "lock", Path: o.root, Err: err}, dir.Close())
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Map(length int) (Mapping, error) {
	data, err := unix.Mmap(int(f.Fd()), 0, length, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	return osMapping(data), nil
}

type osMapping []byte

func (m osMapping) Bytes() []byte { return m }
func (m osMapping) Close() error  { return unix.Munmap(m) }

// ErrFault means that mapped bytes could not be read.
var ErrFault = errors.New("the disk failed to read a mapped file, or the file has shrunk")

// Guard runs read, and turns a fault on a Mapping into ErrFault.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		type fault interface {
			runtime.Error
			Addr() uintptr
		}
		switch cause := recover().(type) {
		case nil:
		case fault:
			err = fmt.Errorf("%w (address %#x)", ErrFault, cause.Addr())
		default:
			panic(cause)
		}
	}()
	return read()
}
