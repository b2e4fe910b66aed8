package log

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/imagomq/imago/engine/disk"
)

// findEnd walks the log from the checkpoint, settles its tail, and returns its state.
func (l *recovering) findEnd(rewinding bool) (logState, error) {
	state := l.start
	if err := l.restoreVouchedSize(); err != nil {
		return state, err
	}
	from := l.segment(state.end.base)
	if found := l.segments[0].base; state.first < found {
		l.noteDamage(l.segment(state.first), state.first, found)
	}
	if rewinding {
		return state, l.endWith(slices.Index(l.segments, from), state.end.size)
	}
	for i := slices.Index(l.segments, from); i < len(l.segments); i++ {
		seg := l.segments[i]
		if seg != from {
			if seg.base != state.end.next && seg.base > l.vouched.base && !l.unsure {
				return state, l.cut(i, 0, state.end.next)
			}
			if seg.base > state.end.next {
				l.noteDamage(l.segments[i-1], state.end.next, seg.base)
			}
			state.end = tail{seg.base, 0, seg.base, state.end.lastTime}
		}
		if err := l.walk(i, &state); err != nil {
			return state, err
		}
		if vouched := seg.base < l.vouched.base || l.unsure && i < len(l.segments)-1; !vouched && state.end.size < seg.size.Load() {
			return state, l.cut(i, state.end.size, state.end.next)
		}
	}
	return state, nil
}

// restoreVouchedSize pads a file that is shorter than it is known to have been. The hole reads as
// damage, and appends go on after it.
func (l *recovering) restoreVouchedSize() error {
	seg := l.segment(l.vouched.base)
	if seg.size.Load() >= l.vouched.size {
		return nil
	}
	if l.vouched == l.start.end { // otherwise the walk from the checkpoint meets the hole
		w := walker{mark: l.mark, end: l.vouched.next, place: place{0, seg.base}}
		err := l.withBytes(seg, func(data []byte) error {
			w.data = data
			for b, ok := w.batch(); ok; b, ok = w.batch() {
				w.pass(b)
			}
			return nil
		})
		if err != nil {
			return err
		}
		l.noteDamage(seg, w.offset, l.vouched.next)
	}
	return l.resize(seg, l.vouched.size)
}

// walk moves state past what segment i holds of the log.
func (l *recovering) walk(i int, state *logState) error {
	seg := l.segments[i]
	if state.end.size >= seg.size.Load() {
		return nil
	}
	return l.withBytes(seg, func(data []byte) error {
		w := walker{data: data, mark: l.mark, place: place{state.end.size, state.end.next}}
		switch {
		case l.unsure || seg.base < l.vouched.base:
			w.end = math.MaxUint64
			if i+1 < len(l.segments) {
				w.end = l.segments[i+1].base
			}
			l.walkSynced(seg, &w, state)
		case seg.base == l.vouched.base:
			w.data, w.end = data[:l.vouched.size], l.vouched.next
			l.walkSynced(seg, &w, state)
			state.end = l.vouched
		}
		if seg.base < l.vouched.base {
			return nil
		}
		w = walker{data: data, mark: l.mark, end: math.MaxUint64, place: place{state.end.size, state.end.next}}
		return l.walkUnsynced(seg, &w, state)
	})
}

// walkSynced reads headers for the epochs, and reports the damage that it steps over.
func (l *recovering) walkSynced(seg *segment, w *walker, state *logState) {
	for w.offset < w.end {
		b, ok := w.batch()
		if ok {
			w.pass(b)
			state.end, state.epochs = tail{seg.base, w.at, w.offset, b.Time()}, noteEpoch(state.epochs, b)
			continue
		}
		first := w.offset
		if w.skipDamage(); w.offset == math.MaxUint64 {
			return
		}
		l.noteDamage(seg, first, w.offset)
		state.end.size, state.end.next = w.at, w.offset
	}
}

// walkUnsynced keeps the batches that are whole, and writes them again.
func (l *recovering) walkUnsynced(seg *segment, w *walker, state *logState) error {
	start := w.at
	for {
		b, ok := w.batch()
		if !ok || !b.BodyIntact() {
			break
		}
		w.pass(b)
		state.end, state.epochs = tail{seg.base, w.at, w.offset, b.Time()}, noteEpoch(state.epochs, b)
	}
	if start == w.at {
		return nil
	}
	l.doubtFolders()
	buf := make([]byte, min(w.at-start, usualChunk))
	for at := start; at < w.at; at += int64(len(buf)) {
		if err := l.writeAt(seg, buf[:copy(buf, w.data[at:w.at])], at); err != nil {
			return err
		}
	}
	return nil
}

func (l *recovering) withBytes(seg *segment, use func([]byte) error) error {
	return withMapped(l.store.fs, l.SegmentPath(seg.base, segmentSuffix), seg.size.Load(), use)
}

// cut ends the log at a position in segment i, which with the later ones is a torn tail. Position 0
// of a segment that does not continue the log removes that segment too.
func (l *recovering) cut(i int, at int64, next uint64) error {
	if err := l.store.unsettle(); err != nil {
		return err
	}
	for j, seg := range l.segments[i:] {
		from := int64(0)
		if j == 0 {
			from = at
		}
		if err := l.keepAside(seg, from, next); err != nil {
			return err
		}
	}
	if at == 0 && l.segments[i].base != next {
		i--
		at = l.segments[i].size.Load()
	}
	if err := l.endWith(i, at); err != nil {
		return err
	}
	return l.forgetOldCuts()
}

// endWith drops all that follows a position in segment i.
func (l *recovering) endWith(i int, at int64) error {
	closeSegments(l.segments[i+1:])
	l.segments = l.segments[:i+1]
	l.segments[i].size.Store(at)
	return l.endFilesWith(l.segments[i])
}

const (
	cutPrefix = "cut-"
	// keptCuts bounds a log's files of cut bytes, which a disk that keeps failing makes without end.
	keptCuts = 8
)

func (l *recovering) forgetOldCuts() error {
	entries, err := l.store.fs.List(l.Dir())
	cuts := slices.DeleteFunc(entries, func(entry disk.Entry) bool { return !strings.HasPrefix(entry.Name, cutPrefix) })
	for ; len(cuts) > keptCuts && err == nil; cuts = cuts[1:] {
		err = l.store.fs.Remove(path.Join(l.Dir(), cuts[0].Name))
	}
	return err
}

func (l *recovering) keepAside(seg *segment, from int64, next uint64) error {
	size := seg.size.Load() - from
	if size == 0 {
		return nil
	}
	s := l.store
	name := path.Join(l.Dir(), fmt.Sprintf("%s%013d-%d", cutPrefix, s.options.Now().UnixMilli(), max(next, seg.base)))
	err := l.withBytes(seg, func(data []byte) error { return disk.WriteFile(s.fs, name, data[from:]) })
	if disk.IsFull(err) {
		name, err = "nowhere, as the disk is full", nil
	}
	if err == nil {
		s.options.Logger.Warn("cut a torn tail that was never acknowledged", "log", l.Dir(), "offset", next, "bytes", size, "kept_in", name)
	}
	return err
}

// install shows readers the recovered log.
func (l *recovering) install(state logState) {
	for _, seg := range l.segments {
		seg.indexed.Store(seg.size.Load()) // until a reader finds otherwise
	}
	var replaced []*segment
	l.flush.lastTime = state.end.lastTime
	tell(l.advance(nil, func() {
		replaced, l.Log.segments = l.Log.segments, slices.Clone(l.segments)
		l.setHeld(held{})             // the journal has put it in the file
		if l.first > state.end.next { // a Rewind past the end has failed
			l.endAt(0)
		}
		l.first = max(l.first, state.first) // a Trim since the checkpoint stands
		l.lastTime, l.epochs = state.end.lastTime, state.epochs
		l.commitLimit = max(l.commitLimit, state.committed)
		l.endAt(state.end.next)
	}))
	closeSegments(replaced)
}
