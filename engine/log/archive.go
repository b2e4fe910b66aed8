package log

import (
	"errors"
	"math"
	"path"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// ReadArchive calls visit with each sound batch of a segment file, wherever that now is and whatever
// its name, until visit returns an error. It steps over damage, and returns it. A batch is valid only
// during its call.
func ReadArchive(fsys disk.FS, name string, visit func(protocol.Batch) error) (damage []Finding, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	a := &audit{file: name, scratch: new([]byte)}
	err = withMapped(fsys, name, size, func(data []byte) (err error) {
		a.walker = archiveWalker(name, data)
		a.visit = func(b protocol.Batch) { err = visit(b) }
		for err == nil && a.at < size {
			a.verifyNext()
		}
		return err
	})
	return a.Findings, err
}

// archiveWalker learns a file's mark and first offset from its first batch or, if that is damaged,
// from its path, or else from the first header that is sound.
func archiveWalker(name string, data []byte) walker {
	w := walker{data: data, end: math.MaxUint64}
	w.offset, _, _ = parseSegmentName(path.Base(name))
	if b, ok := protocol.FirstBatch(data); ok {
		w.mark, w.offset = b.Mark(), b.Offset()
		return w
	}
	if id, ok := ParseLogDir(path.Dir(name)); ok {
		w.mark = id.mark()
		return w
	}
	for at := range data {
		if b, ok := protocol.FirstBatch(data[at:]); ok {
			w.mark = b.Mark()
			break
		}
	}
	return w
}

// ParseLogDir returns the log whose folder, among the topics or in the archive, has this path.
func ParseLogDir(dir string) (ID, bool) {
	var topic protocol.TopicID
	if topic.UnmarshalText([]byte(path.Base(path.Dir(dir)))) != nil {
		return ID{}, false
	}
	return parseLogName(topic, path.Base(dir))
}
