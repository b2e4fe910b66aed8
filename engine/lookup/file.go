package lookup

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/imagomq/imago/engine/disk"
)

// file is a piece's or a digest's. It is named <segment>.<first offset><suffix>, so that it goes with
// that segment.
type file struct {
	path string
	slot disk.Slot[disk.File]
	bad  atomic.Bool
}

const pieceSuffix, digestSuffix = ".keys", ".digest"

func (x *Index) path(segment, from uint64, suffix string) string {
	return x.log.SegmentPath(segment, fmt.Sprintf(".%d%s", from, suffix))
}

// use calls read with a file, and marks it as bad if that fails.
func (all *Indexes) use(f *file, read func(io.ReaderAt) error) error {
	held, err := all.open.Acquire(&f.slot, func() (disk.File, error) { return all.store.FS().Open(f.path) })
	if err == nil {
		err = read(held.Value)
		held.Release()
	}
	if err != nil {
		f.bad.Store(true)
		f.slot.Drop()
	}
	return err
}

func readRange(r io.ReaderAt, from, until int) ([]byte, error) {
	data := make([]byte, until-from)
	if n, err := r.ReadAt(data, int64(from)); n < len(data) {
		return nil, err
	}
	return data, nil
}

// write puts a file in place without a sync: one that is torn fails its checksums. An error of the
// writer's is reported here, so fill need not look for one.
func (all *Indexes) write(f *file, fill func(*bufio.Writer) error) error {
	fsys, temporary := all.store.FS(), f.path+disk.TemporarySuffix
	if err := fsys.Remove(temporary); err != nil {
		return err
	}
	made, err := fsys.Create(temporary)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(made, 0), 64<<10)
	if err := errors.Join(fill(w), w.Flush(), made.Close()); err != nil {
		return errors.Join(err, fsys.Remove(temporary))
	}
	return fsys.Rename(temporary, f.path)
}

func (all *Indexes) remove(f *file) error {
	f.bad.Store(true)
	f.slot.Drop()
	return all.store.FS().Remove(f.path)
}
