package log

import (
	"fmt"
	"slices"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Epochs returns where each epoch of the log began, oldest first. The caller must not change it.
func (l *Log) Epochs() []EpochStart {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs
}

// Commit lets a Replicated log commit up to the offset next, as soon as it has synced that far.
func (l *Log) Commit(next uint64) {
	tell(l.advance(nil, func() { l.commitLimit = max(l.commitLimit, next) }))
}

// Rewind makes each log end at the offset given, for a replica that differs from its master. An
// offset inside a batch or damage ends the log before that. One past the end leaves the log empty, to
// go on from there. Nothing may be appended meanwhile.
func (s *Store) Rewind(ends map[*Log]uint64) error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if err := s.flush(true); err != nil {
		return err
	}
	var moved []*Log
	for _, l := range s.Logs() {
		if end, ok := ends[l]; ok && end != l.Bounds().Next {
			if err := l.moveEnd(end); err != nil {
				return s.fail(err)
			}
			moved = append(moved, l)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	// The checkpoint goes first: a file shorter than it says is damage, and a longer one only a tail.
	begun, err := s.beginCheckpoint()
	if err != nil {
		return err
	}
	if err := s.finishCheckpoint(begun); err != nil {
		return err
	}
	for _, l := range moved {
		if err := l.dropBeyondEnd(); err != nil {
			return s.fail(err)
		}
	}
	return s.syncLogs(moved)
}

// moveEnd moves the log's end in memory.
func (l *Log) moveEnd(end uint64) error {
	bounds := l.Bounds()
	at := tail{base: end, next: end}
	inside := bounds.First <= end && end < bounds.Next
	if inside {
		err := l.withExtent(end, func(e *extent) error {
			w := e.seek(end, 0)
			at = tail{base: e.segment.base, size: w.at, next: w.offset}
			return nil
		})
		if err != nil {
			return err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	keep := l.segmentAt(at.base)
	if keep >= 0 && l.segments[keep].base == at.base {
		keep--
	}
	closeSegments(l.segments[keep+1:])
	last := &segment{base: at.base}
	last.size.Store(at.size)
	l.segments = append(slices.Clone(l.segments[:keep+1]), last)
	if l.epochs = epochsBefore(l.epochs, at.next); !inside {
		l.first, l.epochs = end, nil
	}
	l.first, l.oldestTime = min(l.first, at.next), 0
	l.next, l.written, l.synced = at.next, at.next, at.next
	l.lastTime, l.flush.lastTime = 0, 0
	l.commitLimit = max(l.first, min(l.commitLimit, at.next))
	l.committed.Store(max(l.first, min(l.committed.Load(), at.next)))
	l.dirty.segments = slices.DeleteFunc(l.dirty.segments, func(seg *segment) bool { return seg.base >= at.base })
	if at.size > 0 {
		l.dirty.add(last)
	}
	return nil
}

// dropBeyondEnd makes the files agree with moveEnd.
func (l *Log) dropBeyondEnd() error {
	l.mu.Lock()
	last := l.active()
	l.dirty.folder, l.dirty.parents = true, true
	l.mu.Unlock()
	if err := l.makeFolders(); err != nil {
		return err
	}
	err := l.removeFiles(func(base uint64, suffix string) bool {
		return base > last.base || base == last.base && suffix != segmentSuffix
	})
	if err != nil {
		return err
	}
	return l.change(last, func(f disk.File) error { return f.Truncate(last.size.Load()) })
}

// Repair writes another broker's copy of a batch over the damage where that batch belongs. A damaged
// range is repaired from its first batch on. Repairing a sound batch does nothing.
func (l *Log) Repair(b protocol.Batch) error {
	s := l.store
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()

	e, size, err := l.locate(max(b.Offset(), l.Bounds().First))
	if e.segment == nil {
		return err
	}
	at, room, sound := int64(0), size, false
	if size > 0 {
		err = l.withExtent(max(b.Offset(), l.Bounds().First), func(e *extent) error {
			w := e.seek(b.Offset(), 0)
			if w.offset != b.Offset() {
				return fmt.Errorf("%w: the damage begins at offset %d", ErrNotNext, w.offset)
			}
			found, ok := w.batch()
			if at = w.at; ok {
				sound = found.BodyIntact()
				w.pass(found)
			} else {
				w.skipDamage()
			}
			room = w.at - at
			return nil
		})
	}
	if err != nil || sound {
		return err
	}
	// Only a sealed segment grows, as when the one after it is missing.
	growth := at + int64(len(b)) - size
	if fits := int64(len(b)) <= room || at+room == size && e.end < l.Bounds().Written; !fits || b.Next() > e.end || b.Origin().KeyVersion != l.mark {
		return fmt.Errorf("%w: it is not what the damage held", ErrNotNext)
	}
	if err := l.writeAt(e.segment, b, at); err != nil {
		return s.fail(err)
	}
	e.segment.size.Add(max(growth, 0))
	return l.syncFiles()
}
