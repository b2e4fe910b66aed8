package disk

import (
	"errors"
	"io/fs"
	"math"

	"golang.org/x/sys/unix"
)

// Sync leaves out the modification time, which would cost a file-system commit on every overwrite.
func (f osFile) Sync() error {
	return f.call("fdatasync", unix.Fdatasync)
}

// StartSync does not wait, and so takes no error that a later Sync should report.
func (f osFile) StartSync(offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}

// BypassCache turns on direct I/O only where the file system states an alignment that BlockSize meets.
func (f osFile) BypassCache() {
	if FileSizeLimit() < math.MaxInt64 {
		return // a direct write that the limit cuts inside a block fails as invalid, and not for lack of room
	}
	var stat unix.Statx_t
	err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	if err == nil && stat.Mask&unix.STATX_DIOALIGN != 0 && stat.Dio_offset_align != 0 && max(stat.Dio_offset_align, stat.Dio_mem_align) <= BlockSize {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT)
	}
}

func (f osFile) Allocate(size int64) error {
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return extendWithZeros(f, size)
	}
	return err
}

func (f osFile) call(op string, syscall func(fd int) error) error {
	for {
		err := syscall(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}
