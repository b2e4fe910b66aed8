package log

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
)

// Checkpoint syncs every log's own files and records where they end. Afterwards no journal record
// from before it is replayed. Appends go on meanwhile, into the journal's other file.
func (s *Store) Checkpoint() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	return s.checkpoint()
}

func (s *Store) checkpoint() error {
	s.flushMu.Lock()
	begun, err := s.beginCheckpoint()
	s.flushMu.Unlock()
	if err != nil {
		return err
	}
	return s.finishCheckpoint(begun)
}

// checkpointIsDue lets the journal grow with the number of files that a checkpoint must sync, up to half
// of its size. The other half is for the time that the last checkpoint may still need.
func (s *Store) checkpointIsDue() bool {
	f, size := &s.flusher, s.options.JournalSize
	worthIt := min(max(f.logsWritten*2*int64(s.options.DirectSize), size/8), size/2)
	return f.sinceCheckpoint >= s.options.CheckpointBytes || f.journal.Size() >= worthIt
}

type pendingCheckpoint struct {
	checkpoint
	owners []*Log // of each of checkpoint.logs
	dirty  []*Log
}

// beginCheckpoint is the quick part. The caller holds checkpointMu and flushMu.
func (s *Store) beginCheckpoint() (*pendingCheckpoint, error) {
	if err := s.flush(true); err != nil {
		return nil, err
	}
	begun := s.capture(s.flusher.journal.Generation() + 1)
	if err := s.flusher.journal.Start(begun.generation); err != nil {
		return nil, s.fail(err)
	}
	return begun, nil
}

func (s *Store) capture(generation uint64) *pendingCheckpoint {
	s.flusher.sinceCheckpoint, s.flusher.logsWritten = 0, 0
	c := &pendingCheckpoint{checkpoint: checkpoint{generation: generation}}
	for _, l := range s.Logs() {
		l.mu.Lock()
		if len(l.segments) > 0 {
			c.logs, c.owners = append(c.logs, l.state()), append(c.owners, l)
		}
		if l.dirty.any() || l.held.cost() > 0 {
			c.dirty = append(c.dirty, l)
		}
		l.mu.Unlock()
	}
	return c
}

// state describes what the log has written. The caller holds flushMu and l.mu.
func (l *Log) state() logState {
	return logState{l.id, l.writtenTail(), l.first, l.committed.Load(), epochsBefore(l.epochs, l.written)}
}

// finishCheckpoint is the slow part. The caller holds checkpointMu.
func (s *Store) finishCheckpoint(c *pendingCheckpoint) error {
	err := inParallel(c.dirty, s.options.Parallelism, func(l *Log) error {
		if err := l.writeHeld(false); err != nil {
			return s.fail(err)
		}
		return l.syncFiles()
	})
	if err != nil {
		return err
	}
	if err := s.failed(); err != nil {
		return err // the flusher's sync may have taken an error that was this checkpoint's too
	}
	if err := s.saveCheckpoint(c); err != nil {
		return s.fail(err)
	}
	return nil
}

func (s *Store) saveCheckpoint(c *pendingCheckpoint) error {
	if err := disk.WriteFile(s.fs, checkpointName, disk.Seal(c.encode())); err != nil {
		return err
	}
	for i, l := range c.owners {
		l.checkpointed = c.logs[i]
	}
	return nil
}

// readCheckpoint reads the checkpoint. If that is missing or damaged, it returns one that knows of
// no log and begins at the journal's newest generation, and says why in lost.
func readCheckpoint(fsys disk.FS, journal *disk.Journal) (c *checkpoint, err error) {
	data, err := disk.ReadSealed(fsys, checkpointName)
	if isMissing(err) || errors.Is(err, disk.ErrDamaged) {
		c = &checkpoint{lost: err}
		c.generation, err = journal.NewestGeneration()
	} else if err == nil {
		c, err = decodeCheckpoint(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", checkpointName, err)
	}
	return c, nil
}

// replay gives apply the journal's records that follow the checkpoint, and returns the damage among them.
//
// If the checkpoint is lost, the generation before the newest may be needed too. If it is not, retention may
// have removed segments since, so it fills only those that are there. A Rewind or a DropTopic leaves it empty.
func (c *checkpoint) replay(fsys disk.FS, journal *disk.Journal, apply func(id ID, end tail, data []byte) error) (holes []disk.Hole, err error) {
	listed := map[ID][]segmentFile{}
	fill := func(id ID, end tail, data []byte) (err error) {
		if _, ok := listed[id]; !ok {
			listed[id], err = listSegments(fsys, path.Join(topicsDir, id.String()))
		}
		if err != nil || !slices.ContainsFunc(listed[id], func(file segmentFile) bool { return file.base == end.base }) {
			return err
		}
		return apply(id, end, data)
	}
	if c.lost != nil && c.generation > 0 {
		_, err = journal.Replay(c.generation-1, func(body []byte) error { return eachRecord(body, fill) })
	}
	for g := c.generation; g <= c.generation+1 && err == nil; g++ {
		var found []disk.Hole
		found, err = journal.Replay(g, func(body []byte) error { return eachRecord(body, apply) })
		holes = append(holes, found...)
	}
	if err != nil {
		return nil, fmt.Errorf("replaying the journal: %w", err)
	}
	return holes, nil
}
