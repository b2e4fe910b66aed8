package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"syscall"

	"github.com/imagomq/imago/protocol"
)

var le = binary.LittleEndian

// ErrDamaged means that a file fails its checksum.
var ErrDamaged = errors.New("it fails its checksum")

// IsFull reports whether err means that there is no room to write.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// ReadFile returns all of a file.
func ReadFile(fsys FS, name string) (data []byte, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data = make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(f, 0, size), data)
	return data, err
}

// TemporarySuffix ends the name of a file that WriteFile has not finished.
const TemporarySuffix = ".tmp"

// WriteFile replaces a file durably. After a crash it has the old contents or the new.
func WriteFile(fsys FS, name string, data []byte) error {
	temporary := name + TemporarySuffix
	f, err := fsys.Create(temporary)
	if err != nil {
		return err
	}
	if err = f.Truncate(0); err == nil {
		if _, err = f.WriteAt(data, 0); err == nil {
			err = f.Sync()
		}
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(temporary))
	}
	if err := fsys.Rename(temporary, name); err != nil {
		return err
	}
	return fsys.SyncDir(path.Dir(name))
}

// Seal appends the checksum that unseal checks: a little-endian CRC-32C of all before it.
func Seal(data []byte) []byte { return le.AppendUint32(data, protocol.Checksum(data)) }

// unseal checks and removes what Seal appended.
func unseal(sealed []byte) (data []byte, ok bool) {
	end := len(sealed) - 4
	if end < 0 || le.Uint32(sealed[end:]) != protocol.Checksum(sealed[:end]) {
		return nil, false
	}
	return sealed[:end], true
}

// ReadSealed returns the contents of a file that was written with Seal.
func ReadSealed(fsys FS, name string) ([]byte, error) {
	sealed, err := ReadFile(fsys, name)
	if err != nil {
		return nil, err
	}
	data, ok := unseal(sealed)
	if !ok {
		return nil, fmt.Errorf("%s: %w", name, ErrDamaged)
	}
	return data, nil
}

// MkdirAll makes a folder and its parents, durably.
func MkdirAll(fsys FS, name string) error {
	parent := "."
	for part := range strings.SplitSeq(name, "/") {
		dir := path.Join(parent, part)
		if err := fsys.Mkdir(dir); err != nil {
			return err
		}
		if err := fsys.SyncDir(parent); err != nil {
			return err
		}
		parent = dir
	}
	return nil
}
