package log

import (
	"errors"
	"slices"
	"sort"
	"sync"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// index finds batches in a segment by offset or time. Writers never touch it: readers extend it as
// they walk, and upkeep saves it. It is only a hint, so an entry is checked against the segment
// before it is used, and an index that is missing, short or wrong costs only a longer walk.
//
// Its file is sealed (disk.Seal), and holds an entry for about every indexSpacing bytes:
//
//	u64 position, u64 offset, i64 time
type index struct {
	mu      sync.Mutex
	entries []indexEntry
}

type indexEntry struct {
	place
	time int64
}

const (
	indexSpacing   = 16 << 10
	indexEntrySize = 24
)

// start moves a walker, which is at the start of its segment, to the last entry that precedes a goal.
func (x *index) start(w *walker, precedes func(indexEntry) bool) (sound bool) {
	x.mu.Lock()
	entries := x.entries
	x.mu.Unlock()
	// Another reader may know of more bytes than this one. Even among wrong entries, the search stops
	// just after one that passed.
	i := sort.Search(len(entries), func(i int) bool { return entries[i].offset >= w.end || !precedes(entries[i]) })
	if i == 0 {
		return true
	}
	entry := entries[i-1]
	if b, ok := w.batchAt(entry.at); ok && b.Offset() == entry.offset && b.Time() == entry.time {
		w.place = entry.place
		return true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.entries = nil
	return false
}

// note adds an entry if it is far enough past the last.
func (x *index) note(entry indexEntry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if n := len(x.entries); n == 0 || entry.at >= x.entries[n-1].at+indexSpacing && entry.offset > x.entries[n-1].offset {
		x.entries = append(x.entries, entry)
	}
}

// seek walks to the first batch that reaches a goal, or to damage that may hide one, or to the end.
// A goal is the first message at or after both an offset and a time.
func (e *extent) seek(offset uint64, time int64) walker {
	w := e.walker()
	precedes := func(entry indexEntry) bool { return entry.offset <= offset || entry.time < time }
	if e.view != nil && !e.view.index.start(&w, precedes) {
		e.segment.indexed.Store(0)
	}
	for noted := w.at; w.offset < w.end; {
		b, ok := w.batch()
		if !ok {
			beyond := w
			beyond.skipDamage()
			after, more := beyond.batch()
			if beyond.offset > offset && (!more || after.Time() >= time) {
				break
			}
			w = beyond
			continue
		}
		if w.at >= noted+indexSpacing && e.view != nil {
			e.view.index.note(indexEntry{w.place, b.Time()})
			noted = w.at
		}
		if b.Next() > offset && b.Time() >= time {
			break
		}
		w.pass(b)
	}
	return w
}

func (x *index) load(fsys disk.FS, name string, size int64) (covered int64) {
	data, err := disk.ReadSealed(fsys, name)
	if err != nil {
		return 0
	}
	for ; len(data) >= indexEntrySize && le.Uint64(data) < uint64(size); data = data[indexEntrySize:] {
		x.note(indexEntry{place{int64(le.Uint64(data)), le.Uint64(data[8:])}, int64(le.Uint64(data[16:]))})
	}
	if len(x.entries) == 0 {
		return 0
	}
	return x.entries[len(x.entries)-1].at
}

func (x *index) encode(below uint64) (data []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, entry := range x.entries {
		if entry.offset < below {
			data = le.AppendUint64(le.AppendUint64(data, uint64(entry.at)), entry.offset)
			data = le.AppendUint64(data, uint64(entry.time))
		}
	}
	return disk.Seal(data)
}

// saveIndexes brings up to date the index files that lag too far behind their segments.
func (s *Store) saveIndexes() (failure error) {
	for _, l := range s.Logs() {
		l.mu.Lock()
		segments := slices.Clone(l.segments)
		l.mu.Unlock()
		for _, seg := range segments {
			if seg.size.Load()-seg.indexed.Load() < s.options.IndexLag {
				continue
			}
			if err := l.saveIndex(seg); err != nil && !errors.Is(err, protocol.OutOfRange) && !errors.Is(err, protocol.NoTopic) {
				failure = err
			}
		}
	}
	return failure
}

func (l *Log) saveIndex(seg *segment) error {
	l.store.checkpointMu.Lock() // so that the segment is not removed meanwhile
	defer l.store.checkpointMu.Unlock()
	bounds := l.Bounds()
	from := max(seg.base, bounds.First)
	if from >= bounds.Committed {
		return nil
	}
	return l.withExtent(from, func(e *extent) error {
		if e.segment != seg || e.view == nil {
			return nil
		}
		w := e.seek(min(e.end, bounds.Committed)-1, 0)
		data := e.view.index.encode(bounds.Committed)
		f, err := l.store.fs.Create(l.SegmentPath(seg.base, indexSuffix))
		if err != nil {
			return err
		}
		// It is not synced: one that is torn fails its checksum and is made again.
		_, err = f.WriteAt(data, 0)
		w.step()
		seg.indexed.Store(w.at)
		return errors.Join(err, f.Truncate(int64(len(data))), f.Close())
	})
}
