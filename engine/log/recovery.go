package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/imagomq/imago/engine/disk"
)

// recover makes the logs agree with the disk, at start and after a failure alike. It reads only what
// follows the last checkpoint, and can be interrupted at any point and run again.
//
//	found                                        done
//	-------------------------------------------  ---------------------------------------------------
//	journal records                              written to their segments again
//	whole batches past the last known sync       kept; written and synced again, as the page cache
//	                                             may show bytes that the disk lacks
//	anything else past it (a torn tail)          cut off and kept aside; it was never acknowledged
//	damage before it, a short or missing file    reported and left in place; both sides still read,
//	                                             and its offsets are never used again
//	damage in the journal                        reported; what the segments lack is damage as above
//	no sound checkpoint                          reported; the journal fills the segments that are
//	                                             there, all are walked, and only what follows the
//	                                             last sound batch is cut
//	an unfinished DropTopic or Rewind            finished
//	an index that is missing or wrong            nothing here; readers rebuild it
//	a newer format                               refused by name, before anything is written
func (s *Store) recover() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.flushMu.Lock()
	defer s.flushMu.Unlock()

	wasFailed := s.failure.Load()
	if wasFailed == errDiskFull {
		if err := s.space.Release(); err != nil {
			return err
		}
	}
	err := s.recoverLogs()
	if disk.IsFull(err) {
		if err = s.space.Release(); err == nil {
			err = s.recoverLogs()
		}
	}
	if err == nil {
		err = s.space.Refresh()
	}
	if err != nil {
		return err
	}
	if wasFailed != nil {
		s.options.Logger.Info("storage has recovered")
	}
	s.failure.Store(nil)
	s.progress.Raise()
	return nil
}

// recovering is a log while it is recovered. Readers see none of it until install.
type recovering struct {
	*Log
	start    logState // by the checkpoint
	vouched  tail     // how far it is known to have been synced
	unsure   bool     // nothing says how far
	segments []*segment
}

type recovery struct {
	store     *Store
	logs      map[ID]*recovering
	unsure    bool
	unsettled bool // a cut was interrupted
}

func (s *Store) recoverLogs() error {
	s.abandonUnsynced()
	r := &recovery{store: s, logs: map[ID]*recovering{}}
	defer r.closeFiles()
	damage := s.damage.Load()
	last, err := r.readCheckpoint()
	if err != nil {
		return err
	}
	holes, err := last.replay(s.fs, s.flusher.journal, r.replay)
	if err != nil {
		return err
	}
	for _, hole := range holes {
		s.damage.Add(1)
		s.options.Logger.Error("the journal is damaged; messages that only it held are lost", "file", hole.File, "at", hole.At, "bytes", hole.Size)
	}

	c, err := r.findEnds(last)
	if err != nil {
		return err
	}
	if keep := s.options.KeepDamage; keep != nil && s.damage.Load() > damage {
		if err := keep(r.unsure || len(holes) > 0); err != nil {
			return fmt.Errorf("recording the damage: %w", err)
		}
	}
	if err := s.syncLogs(c.owners); err != nil {
		return err
	}
	if err := s.fs.Remove(unsettledName); err != nil {
		return err
	}
	if err := s.saveCheckpoint(c); err != nil {
		return err
	}
	for _, state := range c.logs {
		r.logs[state.id].install(state)
	}
	return s.flusher.journal.Start(c.generation)
}

func (r *recovery) findEnds(last *checkpoint) (*pendingCheckpoint, error) {
	c := &pendingCheckpoint{checkpoint: checkpoint{generation: last.generation + 2}}
	for _, id := range slices.SortedFunc(maps.Keys(r.logs), ID.Compare) {
		l := r.logs[id]
		state, err := l.findEnd(last.rewinding)
		if seg := l.segments[len(l.segments)-1]; err == nil && r.unsettled {
			err = l.resize(seg, seg.size.Load())
		}
		if err != nil {
			return nil, fmt.Errorf("recovering %s: %w", l.Dir(), err)
		}
		c.logs, c.owners = append(c.logs, state), append(c.owners, l.Log)
	}
	return c, nil
}

// unsettle precedes cutting a log's end. A cut that was made and not synced looks like no cut at all,
// until a power cut undoes it under newer messages. So a recovery that finds this file syncs the end
// of every log. The file needs no sync: what loses it also shows the disk as it is.
func (s *Store) unsettle() error {
	f, err := s.fs.Create(unsettledName)
	if err != nil {
		return err
	}
	return f.Close()
}

// abandonUnsynced forgets what was on its way to the disk when the store failed.
func (s *Store) abandonUnsynced() {
	s.flusher = flusher{journal: s.flusher.journal}
	s.queue.Store(nil)
	for _, l := range s.Logs() {
		l.mu.Lock()
		l.discardPending()
		l.queued, l.dirty = false, dirtyFiles{}
		l.flush.unsynced, l.flush.direct = false, false
		l.mu.Unlock()
	}
	s.files.CloseAll()
	s.progress.Raise()
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// readCheckpoint also finds the logs.
func (r *recovery) readCheckpoint() (*checkpoint, error) {
	s := r.store
	// A checkpoint that a power cut could still take back must not be acted on.
	if err := s.fs.SyncDir("."); err != nil {
		return nil, err
	}
	root, err := s.fs.List(".")
	if err != nil {
		return nil, err
	}
	r.unsettled = slices.ContainsFunc(root, func(entry disk.Entry) bool { return entry.Name == unsettledName })

	c, err := readCheckpoint(s.fs, s.flusher.journal)
	if err != nil {
		return nil, err
	}
	for _, topic := range c.dropped {
		if err := s.removeLogs(topic); err != nil {
			return nil, err
		}
	}
	ids, err := listLogs(s.fs, topicsDir)
	if err != nil {
		return nil, err
	}
	if r.unsure = c.lost != nil && len(ids) > 0; r.unsure {
		s.damage.Add(1)
		s.options.Logger.Error("the checkpoint is unreadable; walking every segment", "error", c.lost)
	}
	for _, l := range s.Logs() {
		if l.Bounds().Written > 0 { // if only by a Rewind that failed
			ids = append(ids, l.id)
		}
	}
	for _, state := range c.logs {
		l, err := r.log(state.id)
		if err != nil {
			return nil, err
		}
		l.start, l.vouched = state, state.end
	}
	for _, id := range ids {
		if _, err := r.log(id); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (r *recovery) log(id ID) (*recovering, error) {
	if l := r.logs[id]; l != nil {
		return l, nil
	}
	l := &recovering{Log: r.store.Log(id), start: logState{id: id}, unsure: r.unsure}
	r.logs[id] = l
	files, err := listSegments(r.store.fs, l.Dir())
	for _, file := range files {
		l.segment(file.base).size.Store(file.size)
	}
	if r.unsure && len(l.segments) > 0 {
		first := l.segments[0].base
		l.start.first, l.start.end = first, tail{base: first, next: first}
		l.vouched = l.start.end
	}
	return l, err
}

func (r *recovery) closeFiles() {
	for _, l := range r.logs {
		for _, seg := range l.segments {
			seg.file.Drop()
		}
	}
}

// segment finds or adds the segment with this base.
func (l *recovering) segment(base uint64) *segment {
	i, found := slices.BinarySearchFunc(l.segments, base, func(seg *segment, base uint64) int { return cmp.Compare(seg.base, base) })
	if !found {
		l.segments = slices.Insert(l.segments, i, &segment{base: base})
	}
	return l.segments[i]
}

func (r *recovery) replay(id ID, end tail, data []byte) error {
	l, err := r.log(id)
	if err != nil {
		return err
	}
	l.vouched = end
	if len(data) == 0 {
		return nil
	}
	seg := l.segment(end.base)
	l.doubtFolders()
	if err := l.writeAt(seg, data, end.size-int64(len(data))); err != nil {
		return err
	}
	seg.size.Store(max(seg.size.Load(), end.size))
	return nil
}
