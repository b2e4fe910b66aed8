package log

import (
	"errors"
	"fmt"
	"slices"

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
// go on from there. Nothing may be appended meanwhile. After an error or a crash, all of the logs are
// rewound or none is.
func (s *Store) Rewind(ends map[*Log]uint64) error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if err := s.settle(); err != nil {
		return err
	}
	var moved []*Log
	for _, l := range s.Logs() {
		if end, ok := ends[l]; ok && end != l.Bounds().Next {
			s.rewinds.Add(1)
			if err := l.moveEnd(end); err != nil {
				return s.fail(err)
			}
			moved = append(moved, l)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	// From this checkpoint on, recovery finishes the cuts.
	if err := s.checkpointAtRest(true); err != nil {
		return err
	}
	for _, l := range moved {
		if err := l.dropBeyondEnd(); err != nil {
			return s.fail(err)
		}
	}
	// This one syncs them, and lets the logs grow again.
	return s.checkpointAtRest(false)
}

// checkpointAtRest makes a checkpoint with nothing written meanwhile. The caller holds checkpointMu
// and flushMu.
func (s *Store) checkpointAtRest(rewinding bool) error {
	begun, err := s.beginCheckpoint()
	if err != nil {
		return err
	}
	begun.rewinding = rewinding
	return s.finishCheckpoint(begun)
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
		if missing, ok := errors.AsType[*protocol.Error](err); ok && missing.Code == protocol.Corrupt {
			at = tail{base: missing.First, next: missing.First}
		} else if err != nil {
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
	l.endAt(at.next)
	l.committed.Store(max(l.first, l.committed.Load()))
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
	l.mu.Unlock()
	return l.endFilesWith(last)
}

// endFilesWith cuts a segment's file to the segment's size, and removes those after it.
func (l *Log) endFilesWith(last *segment) error {
	err := l.removeFiles(func(base uint64, suffix string) bool {
		return base > last.base || base == last.base && suffix != segmentSuffix && suffix != indexSuffix // which is only a hint
	})
	if err != nil {
		return err
	}
	return l.resize(last, last.size.Load())
}

// Repair writes another broker's copy of a batch over the damage where that batch belongs. A damaged
// range is repaired from its first batch on. Repairing a sound batch does nothing.
func (l *Log) Repair(b protocol.Batch) error {
	s := l.store
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()

	if err := s.failed(); err != nil {
		return err
	}
	if err := l.writeHeld(false); err != nil {
		return s.fail(err)
	}
	hole, err := l.findHole(b)
	if hole.segment == nil {
		return err
	}
	if err := l.writeAt(hole.segment, b, hole.at); err != nil {
		return s.fail(err)
	}
	hole.segment.size.Store(max(hole.segment.size.Load(), hole.at+int64(len(b))))
	return l.syncFiles()
}

// hole is where a batch should be and is not.
type hole struct {
	segment *segment
	at      int64
}

// findHole returns the zero hole if the log does not lack the batch. The caller holds flushMu.
func (l *Log) findHole(b protocol.Batch) (hole, error) {
	first := l.Bounds().First
	offset := max(b.Offset(), min(first, b.Next()-1))
	e, size, err := l.locate(offset)
	if e.segment == nil {
		return hole{}, err
	}
	misfit := fmt.Errorf("%w: it is not what the damage held", ErrNotNext)
	if b.Next() > e.end || b.Mark() != l.mark {
		return hole{}, misfit
	}
	if size == 0 && (b.Offset() == e.segment.base || b.Offset() < first) {
		return hole{l.replaceMissing(e.segment, b.Offset()), 0}, nil
	}
	l.mu.Lock()
	sealed := e.segment != l.active()
	l.mu.Unlock()
	var found hole
	err = l.withExtent(offset, func(e *extent) error {
		w := e.seek(b.Offset(), 0)
		at := w.at
		if w.offset != b.Offset() {
			return fmt.Errorf("%w: the damage begins at offset %d", ErrNotNext, w.offset)
		}
		if w.step() {
			return nil
		}
		// Only a sealed segment grows, as when the one after it is missing.
		if grows := sealed && w.at == size; b.Next() > w.offset || at+int64(len(b)) > w.at && !grows {
			return misfit
		}
		found = hole{e.segment, at}
		return nil
	})
	return found, err
}

// replaceMissing puts an empty segment in the place of one whose file is lost. The lost one may have
// been known only by the log's first offset, which can lie inside a batch.
func (l *Log) replaceMissing(lost *segment, base uint64) *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	seg := &segment{base: base}
	l.segments[l.segmentAt(lost.base)] = seg
	return seg
}

// CopyGap is Copy for offsets, up to next, that are damaged on the master beyond repair. It appends a
// batch that fails its checksum, so that they read as damaged here too and the log can go on.
func (t *Tenure) CopyGap(l *Log, next uint64, epoch uint32) error {
	var builder protocol.Builder
	builder.Add(&protocol.Message{})
	model, bounds := builder.Finish(protocol.Uncompressed), l.Bounds()
	model.SetMark(l.mark)
	model.Stamp(bounds.Next, bounds.LastTime, epoch)
	gap := model.AppendPart(nil, bounds.Next, int(next-bounds.Next), protocol.Records{0})
	gap[len(gap)-1]++
	return t.Copy(l, gap)
}
