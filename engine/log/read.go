package log

import (
	"errors"
	"io/fs"
	"math"
	"runtime"
	"sort"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// view is a segment opened for reading.
type view struct {
	disk.Mapping
	index index
}

// extent is a segment's file, or what is held of the segment, as it stood at one moment.
type extent struct {
	log        *Log
	segment    *segment
	view       *view // nil for what is held
	data       []byte
	first, end uint64
}

func (e *extent) walker() walker {
	return walker{data: e.data, mark: e.log.mark, end: e.end, place: place{0, e.first}}
}

// Read calls use with committed batches: the one that holds the offset from, and as many after it
// as begin below until, fit in maxBytes and lie together. It does not call use if from is
// not yet committed. The run has been checked, and is valid only during the call.
//
// The errors are OutOfRange if from has expired; Corrupt, with the offset at which to go on; NoTopic;
// Storage; and any from use. Read may wait for the disk.
func (l *Log) Read(from, until uint64, maxBytes int, use func(Run) error) error {
	return l.ReadWritten(from, min(until, l.Committed()), maxBytes, use)
}

// ReadWritten is Read for replication, which need not wait for the sync.
func (l *Log) ReadWritten(from, until uint64, maxBytes int, use func(Run) error) error {
	return l.read(from, until, maxBytes, protocol.Batch.BodyIntact, use)
}

// ReadUnverified is Read for batches that go unopened to one who will verify their bodies. It checks
// their headers alone.
func (l *Log) ReadUnverified(from, until uint64, maxBytes int, use func(Run) error) error {
	return l.read(from, min(until, l.Committed()), maxBytes, pagedIn, use)
}

// pagedIn waits for the disk to read a batch, which a write to a socket would do under the connection's lock.
func pagedIn(b protocol.Batch) bool {
	const page = 4 << 10
	touched := b[len(b)-1]
	for at := 0; at < len(b); at += page {
		touched |= b[at]
	}
	runtime.KeepAlive(touched)
	return true
}

func (l *Log) read(from, until uint64, maxBytes int, intact func(protocol.Batch) bool, use func(Run) error) error {
	return l.withExtent(from, func(e *extent) error {
		if from >= until {
			return nil
		}
		w := e.seek(from, 0)
		start := w.at
		for w.offset < min(until, w.end) {
			b, ok := w.batch()
			if w.at > start && (!ok || w.at-start+int64(len(b)) > int64(maxBytes)) {
				break
			}
			if !ok || !intact(b) {
				if w.at > start {
					break
				}
				return e.damaged(w)
			}
			w.pass(b)
		}
		return use(Run(e.data[start:w.at]))
	})
}

// Each calls visit with every committed batch that holds an offset in [from, until), until it
// returns an error. A batch is valid only during its call. Errors are those of Read.
func (l *Log) Each(from, until uint64, visit func(protocol.Batch) error) error {
	const step = 1 << 20
	for until = min(until, l.Committed()); from < until; {
		before := from
		err := l.Read(from, until, step, func(run Run) error {
			for b := range run.All() {
				if err := visit(b); err != nil {
					return err
				}
				from = b.Next()
			}
			return nil
		})
		if err != nil || from == before {
			return err
		}
	}
	return nil
}

// damaged reports the damage at which a walker stands.
func (e *extent) damaged(w walker) error {
	first := w.offset
	w.step()
	return e.log.reportDamage(e.segment, first, w.offset)
}

func (l *Log) noteDamage(seg *segment, first, next uint64) {
	s := l.store
	s.damage.Add(1)
	s.options.Logger.Error("stored messages are damaged", "file", l.SegmentPath(seg.base, segmentSuffix), "first", first, "next", next)
	if s.options.OnDamage != nil {
		s.options.OnDamage(l, first, next)
	}
}

func (l *Log) reportDamage(seg *segment, first, next uint64) *protocol.Error {
	l.noteDamage(seg, first, next)
	e := protocol.Corrupt.Errorf("offsets %d to %d are damaged on disk; go on from %d", first, next-1, next)
	e.First, e.Next = first, next
	return e
}

// withExtent calls use with the extent that has an offset, unless that is not yet written.
func (l *Log) withExtent(offset uint64, use func(*extent) error) error {
	for retried := false; ; retried = true {
		e, size, err := l.locate(offset)
		if e.segment == nil {
			return err
		}
		if e.data != nil {
			return use(&e)
		}
		held, err := l.acquireView(e.segment, size)
		if errors.Is(err, fs.ErrNotExist) {
			if !retried {
				continue // retention may just have removed it
			}
			return l.reportDamage(e.segment, e.segment.base, e.end)
		} else if err != nil {
			return protocol.Storage.Errorf("a segment cannot be read: %v", err)
		}
		return e.use(held, size, use)
	}
}

func (e *extent) use(held *disk.Held[*view], size int64, use func(*extent) error) error {
	defer held.Release()
	e.view, e.data = held.Value, held.Value.Bytes()[:size]
	err := disk.Guard(func() error { return use(e) })
	if errors.Is(err, disk.ErrFault) {
		return protocol.Storage.Errorf("%s: %v", e.log.SegmentPath(e.segment.base, segmentSuffix), err)
	}
	return err
}

func (l *Log) locate(offset uint64) (e extent, size int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.dropped:
		return e, 0, l.errDropped()
	case offset < l.first:
		expired := protocol.OutOfRange.Errorf("offset %d has expired; the first one kept is %d", offset, l.first)
		expired.First, expired.Next = l.first, l.committed.Load()
		return e, 0, expired
	case offset >= l.written:
		return e, 0, nil
	}
	i := l.segmentAt(offset)
	e = extent{log: l, segment: l.segments[i], first: l.segments[i].base, end: l.endOf(i)}
	switch h := l.held; {
	case len(h.bytes) == 0:
	case offset >= h.first:
		e.data, e.first, l.held.lent = h.bytes, h.first, true
	default:
		e.end = min(e.end, h.first)
	}
	return e, l.filed(e.segment), nil
}

// acquireView maps a segment with room to grow, and maps it again when it has outgrown that.
func (l *Log) acquireView(seg *segment, size int64) (*disk.Held[*view], error) {
	for {
		held, err := l.store.views.Acquire(&seg.view, func() (*view, error) {
			const room = 16 << 20
			mapping, err := mapFile(l.store.fs, l.SegmentPath(seg.base, segmentSuffix), 4*size+room)
			if err != nil {
				return nil, err
			}
			v := &view{Mapping: mapping}
			if size > indexSpacing {
				seg.indexed.Store(v.index.load(l.store.fs, l.SegmentPath(seg.base, indexSuffix), size))
			}
			return v, nil
		})
		if err != nil || int64(len(held.Value.Bytes())) >= size {
			return held, err
		}
		held.Release()
		seg.view.Drop()
	}
}

func mapFile(fsys disk.FS, name string, length int64) (disk.Mapping, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Map(int(length))
}

// withMapped calls use with the first size bytes of a file.
func withMapped(fsys disk.FS, name string, size int64, use func([]byte) error) error {
	if size == 0 {
		return use(nil)
	}
	mapping, err := mapFile(fsys, name, size)
	if err != nil {
		return err
	}
	defer mapping.Close()
	return disk.Guard(func() error { return use(mapping.Bytes()[:size]) })
}

// OffsetAt returns the first committed offset stored at or after a Unix millisecond, or the end.
// Where damage hides the answer, it returns the start of the damage.
func (l *Log) OffsetAt(unixMilli int64) (uint64, error) {
	for {
		offset, err := l.searchTime(unixMilli)
		if !errors.Is(err, protocol.OutOfRange) { // retention moved on meanwhile
			return min(offset, l.Committed()), err
		}
	}
}

func (l *Log) searchTime(unixMilli int64) (offset uint64, err error) {
	bounds, spans := l.Bounds(), l.Segments()
	if unixMilli > bounds.LastTime {
		return bounds.Committed, nil
	}
	later := sort.Search(len(spans), func(i int) bool {
		time, timeErr := l.timeAt(max(spans[i].Base, bounds.First))
		err = errors.Join(err, timeErr)
		return time >= unixMilli
	})
	if err != nil || later == 0 {
		return bounds.First, err
	}
	offset = max(spans[later-1].Base, bounds.First)
	for more := true; more && err == nil; { // on from the file into what is held
		more = false
		err = l.withExtent(offset, func(e *extent) error {
			offset = max(offset, e.seek(offset, unixMilli).offset)
			more = offset == e.end && offset < spans[later-1].Next
			return nil
		})
	}
	if errors.Is(err, protocol.Corrupt) { // the file is missing
		err = nil
	}
	return offset, err
}

// timeAt is the time of the first sound batch from an offset on, or the highest time if there is none.
func (l *Log) timeAt(offset uint64) (time int64, err error) {
	time = math.MaxInt64
	for more := true; more && err == nil; {
		more = false
		err = l.withExtent(offset, func(e *extent) error {
			w := e.seek(offset, 0)
			if _, ok := w.batch(); !ok {
				w.skipDamage()
			}
			if b, ok := w.batch(); ok {
				time = b.Time()
			} else {
				offset, more = e.end, true
			}
			return nil
		})
		if missing, ok := errors.AsType[*protocol.Error](err); ok && missing.Code == protocol.Corrupt {
			offset, more, err = missing.Next, true, nil
		}
	}
	return time, err
}
