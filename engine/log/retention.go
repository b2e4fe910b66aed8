package log

import (
	"errors"
	"path"
	"slices"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Expired returns the offset below which messages are past the limits. Age is exact; size goes by
// whole segments, and spares the last.
func (l *Log) Expired(limits protocol.Retention) (uint64, error) {
	l.mu.Lock()
	first, oldestTime, expired := l.first, l.oldestTime, l.first
	for i, total := len(l.segments)-1, int64(0); limits.Bytes > 0 && i >= 0; i-- {
		if total += l.segments[i].size.Load(); total > limits.Bytes && i < len(l.segments)-1 {
			expired = max(first, l.endOf(i))
			break
		}
	}
	l.mu.Unlock()

	cutoff := l.store.options.Now().Add(-time.Duration(limits.Age)).UnixMilli()
	if limits.Age > 0 && first < l.Committed() && oldestTime < cutoff {
		byAge, err := l.OffsetAt(cutoff)
		if err != nil {
			return first, err
		}
		if expired = max(expired, byAge); expired == first {
			return first, l.noteOldestTime(first)
		}
	}
	return min(expired, l.Committed()), nil
}

// noteOldestTime spares later calls of Expired a look at the disk.
func (l *Log) noteOldestTime(first uint64) error {
	oldest, err := l.timeAt(first)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.first == first {
		l.oldestTime = min(oldest, l.lastTime)
	}
	return err
}

// Trim expires the committed messages below an offset. The next checkpoint makes that durable, and
// Sweep frees the segments.
func (l *Log) Trim(offset uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = min(offset, l.committed.Load()); offset <= l.first {
		return
	}
	l.first, l.oldestTime = offset, 0
	for len(l.epochs) > 1 && l.epochs[1].Offset < offset {
		l.epochs = l.epochs[1:]
	}
}

// Sweep removes or archives the segments that are wholly expired. Upkeep calls it every second.
// It leaves them to a running backup, unless the disk is full.
func (s *Store) Sweep() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	if s.backups.Load() > 0 && s.space.HasRoom(0) {
		return nil
	}
	var due []*Log
	for _, l := range s.Logs() {
		if err := l.sealExpired(); err != nil {
			return err
		}
		l.mu.Lock()
		if l.policy.SegmentSize > 0 && l.segmentAt(l.first) > 0 {
			due = append(due, l)
		}
		l.mu.Unlock()
	}
	if len(due) == 0 {
		return nil
	}
	// Recovery must neither miss these segments nor make them again from the journal.
	if err := s.checkpoint(); err != nil {
		return err
	}
	var failures error
	for _, l := range due {
		failures = errors.Join(failures, l.sweep())
	}
	return errors.Join(failures, s.space.Refresh())
}

// sealExpired closes a last segment that has begun to expire, so that a quiet log gives its space
// back too. The empty segment after it keeps the log's next offset.
func (l *Log) sealExpired() error {
	expiring := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.active() != nil && l.active().base < l.first
	}
	if !expiring() {
		return nil
	}
	s := l.store
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if err := s.flush(true); err != nil || !expiring() {
		return err
	}
	if err := l.roll(); err != nil {
		return s.fail(err)
	}
	return nil
}

func (l *Log) sweep() error {
	l.mu.Lock()
	n := max(0, l.segmentAt(min(l.checkpointed.first, l.checkpointed.end.base)))
	expired, archive := slices.Clone(l.segments[:n]), l.policy.Archive
	l.mu.Unlock()
	if n == 0 {
		return nil
	}
	if archive {
		if err := l.archive(expired); err != nil {
			return err
		}
	}
	kept := l.checkpointed.end.base
	l.mu.Lock()
	kept = min(kept, l.segments[n].base)
	l.mu.Unlock()
	if err := l.removeFiles(func(base uint64, _ string) bool { return base < kept }); err != nil {
		return err
	}
	l.mu.Lock()
	l.segments = slices.Clone(l.segments[n:])
	l.mu.Unlock()
	closeSegments(expired)
	return nil
}

func (l *Log) archive(expired []*segment) error {
	fsys, dir := l.store.fs, path.Join(archiveDir, l.id.String())
	if err := disk.MkdirAll(fsys, dir); err != nil {
		return err
	}
	for _, seg := range expired {
		err := fsys.Rename(l.SegmentPath(seg.base, segmentSuffix), path.Join(dir, segmentName(seg.base, segmentSuffix)))
		if err != nil && !isMissing(err) {
			return err
		}
	}
	return fsys.SyncDir(dir)
}

// removeFiles removes the segments and derived files that match, newest first.
func (l *Log) removeFiles(match func(base uint64, suffix string) bool) error {
	entries, err := listIfPresent(l.store.fs, l.Dir())
	if err != nil {
		return err
	}
	for _, entry := range slices.Backward(entries) {
		if base, suffix, ok := parseSegmentName(entry.Name); ok && match(base, suffix) {
			if err := l.store.fs.Remove(path.Join(l.Dir(), entry.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func closeSegments(segments []*segment) {
	for _, seg := range segments {
		seg.file.Drop()
		seg.view.Drop()
	}
}

// DropTopic removes a topic's logs and their folders. Whoever still holds one gets NoTopic. After an
// error or a crash, all of the logs are there or none is.
func (s *Store) DropTopic(topic protocol.TopicID) error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	begun, err := s.beginDrop(topic)
	if err != nil {
		return err
	}
	// From this checkpoint on, the journal cannot bring the logs back, and recovery finishes the removal.
	if err := s.finishCheckpoint(begun); err != nil {
		return err
	}
	if err := s.removeLogs(topic); err != nil {
		return s.fail(err)
	}
	// From this one on, the id may be used again.
	if err := s.checkpoint(); err != nil {
		return err
	}
	return s.space.Refresh()
}

func (s *Store) beginDrop(topic protocol.TopicID) (*pendingCheckpoint, error) {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if err := s.flush(true); err != nil {
		return nil, err
	}
	for _, l := range s.Logs() {
		if l.id.Topic == topic {
			l.drop()
		}
	}
	begun, err := s.beginCheckpoint()
	if err == nil {
		begun.dropped = []protocol.TopicID{topic}
	}
	return begun, err
}

func (s *Store) removeLogs(topic protocol.TopicID) error {
	entries, err := s.fs.List(TopicDir(topic))
	if isMissing(err) {
		return nil
	}
	for _, entry := range entries {
		if _, isLog := parseLogName(topic, entry.Name); isLog && err == nil {
			err = s.fs.Remove(path.Join(TopicDir(topic), entry.Name))
		}
	}
	if err != nil {
		return err
	}
	return s.fs.SyncDir(TopicDir(topic))
}

func (l *Log) drop() {
	s := l.store
	s.mu.Lock()
	delete(s.logs, l.id)
	s.mu.Unlock()

	l.mu.Lock()
	l.dropped = true
	l.discardPending()
	l.setHeld(held{})
	segments, waiters := l.segments, l.takeWaiters(nil, func(waiter) bool { return true })
	l.mu.Unlock()
	closeSegments(segments)
	l.advanced.Raise()
	for _, w := range waiters {
		w.Stored(l.errDropped())
	}
}

// discardPending forgets what is appended and not written. The caller holds l.mu.
func (l *Log) discardPending() {
	l.store.pending.Add(-int64(l.pending.size))
	l.pending.reset()
	l.pendingCount, l.next, l.epochs = 0, l.written, epochsBefore(l.epochs, l.written)
}
