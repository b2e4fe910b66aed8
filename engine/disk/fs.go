// Package disk owns the way to the disk: the file-system interface through which all of imago's
// files go, its real implementation, checksummed small files, and the shared journal.
//
// It imports only protocol.
package disk

import (
	"errors"
	"io"
)

// FS is a data folder. Paths are relative to it and parted by slashes; "." is the folder itself.
// Errors wrap fs.ErrNotExist and syscall.ENOSPC where those are the cause.
//
// Nothing is durable until it is synced: a file's contents by File.Sync, and its creation, renaming
// or removal by SyncDir on its parent.
type FS interface {
	// Open opens a file that exists, for reading and, unless the FS is read-only, writing.
	Open(path string) (File, error)
	// Create opens a file, and makes it first if it is missing. It never truncates.
	Create(path string) (File, error)
	// Rename replaces any file at the new path in one step.
	Rename(from, to string) error
	// Remove removes a file, or a folder with all in it. A missing one is no error.
	Remove(path string) error
	// Mkdir makes one folder. One that exists is no error.
	Mkdir(path string) error
	SyncDir(path string) error
	// List returns a folder's entries, sorted by name.
	List(path string) ([]Entry, error)
	// Free is the number of bytes that can still be written.
	Free() (int64, error)
	// Lock takes the folder for this process, or returns ErrLocked.
	Lock() (io.Closer, error)
}

// ErrLocked means that another broker is using the data folder.
var ErrLocked = errors.New("another process has locked it")

// Entry is a file or folder in a listing.
type Entry struct {
	Name  string
	IsDir bool
	Size  int64
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate takes disk space for the first size bytes, and extends the file to that size.
	Allocate(size int64) error
	// Sync makes the contents and size durable. After it fails, what was written before may be
	// readable and yet never reach the disk, even if a later Sync succeeds.
	Sync() error
	// StartSync hints that a range will soon be synced. It promises nothing.
	StartSync(offset, size int64)
	// BypassCache hints that the file will not be read through this handle, and promises that it will be
	// written only in whole blocks, from aligned memory.
	BypassCache()
	// Map maps length bytes for reading. It may reach past the end of the file, shows later writes,
	// and outlives Close and Remove.
	Map(length int) (Mapping, error)
}

// Mapping is a file in memory. Touching it past the end of the file, or where the disk fails, is a
// fault: read it inside Guard.
type Mapping interface {
	Bytes() []byte
	io.Closer
}
