package log

import (
	"cmp"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// dirtyFiles is what a log has changed and not synced by itself.
type dirtyFiles struct {
	segments []*segment
	folder   bool // a file was made or removed
	parents  bool // the folder itself may be new
}

func (d *dirtyFiles) any() bool { return len(d.segments) > 0 || d.folder }

func (d *dirtyFiles) add(seg *segment) {
	if !slices.Contains(d.segments, seg) {
		d.segments = append(d.segments, seg)
	}
}

// writeTaken appends the round's batches to the log's files. The flusher holds flushMu meanwhile.
func (l *Log) writeTaken() error {
	for _, chunk := range l.flush.taken.list {
		if err := l.write(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) write(batches Run) error {
	for len(batches) > 0 {
		l.mu.Lock()
		seg, segmentSize := l.active(), cmp.Or(l.policy.SegmentSize, protocol.MaxSegment)
		l.mu.Unlock()
		var run Run
		var last protocol.Batch
		if seg != nil {
			run, last = batches.fitting(seg.size.Load(), segmentSize)
		}
		if last == nil {
			if err := l.roll(); err != nil {
				return err
			}
			continue
		}
		if err := l.extend(seg, run, last); err != nil {
			return err
		}
		batches = batches[len(run):]
	}
	return nil
}

// extend adds a run, of which this is the last batch, to the last segment.
func (l *Log) extend(seg *segment, run Run, last protocol.Batch) error {
	s := l.store
	l.mu.Lock()
	held := len(l.held.bytes)
	l.mu.Unlock()
	holds := !l.flush.direct && (s.flusher.holding || held > 0)
	if !holds {
		if err := l.writeThrough(seg, run); err != nil {
			return err
		}
	}
	l.mu.Lock()
	if holds {
		l.hold(run)
	}
	seg.size.Add(int64(len(run)))
	if l.written, l.flush.lastTime = last.Next(), last.Time(); !l.flush.direct {
		l.flush.records = append(l.flush.records, record{l.writtenTail(), run})
	}
	l.mu.Unlock()
	if holds && (!s.flusher.holding || held+len(run) >= s.worthAWrite()) {
		return l.writeHeld(s.flusher.holding)
	}
	return nil
}

func (l *Log) writeThrough(seg *segment, run Run) error {
	if err := l.writeHeld(false); err != nil {
		return err
	}
	at := seg.size.Load()
	return l.change(seg, func(f disk.File) error {
		_, err := f.WriteAt(run, at)
		if err == nil && l.flush.direct {
			f.StartSync(at, int64(len(run))) // the disk works while the rest is written
		}
		return err
	})
}

// fitting returns the batches that fit in a segment of which some is used, and the last of them. An
// empty segment takes one batch of any size.
func (r Run) fitting(used, size int64) (run Run, last protocol.Batch) {
	for b := range r.All() {
		if used > 0 && used+int64(len(b)) > size {
			break
		}
		used += int64(len(b))
		run, last = r[:len(run)+len(b)], b
	}
	return run, last
}

// roll starts a segment at the end of what is written. The caller holds flushMu.
func (l *Log) roll() error {
	if err := l.writeHeld(false); err != nil {
		return err
	}
	seg := &segment{base: l.Bounds().Written}
	if err := l.withFile(seg, func(disk.File) error { return nil }); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, seg)
	return nil
}

func (l *Log) writeAt(seg *segment, data []byte, at int64) error {
	return l.change(seg, func(f disk.File) error {
		_, err := f.WriteAt(data, at)
		return err
	})
}

func (l *Log) resize(seg *segment, size int64) error {
	l.doubtFolders()
	err := l.change(seg, func(f disk.File) error { return f.Truncate(size) })
	seg.size.Store(size)
	return err
}

// doubtFolders has the log's folders synced with its files: after a kill they may be there and yet
// not be durable.
func (l *Log) doubtFolders() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dirty.folder, l.dirty.parents = true, true
}

// change alters a segment's file, and notes that it needs a sync.
func (l *Log) change(seg *segment, alter func(disk.File) error) error {
	err := l.withFile(seg, alter)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dirty.add(seg)
	return err
}

func (l *Log) withFile(seg *segment, use func(disk.File) error) error {
	held, err := l.store.files.Acquire(&seg.file, func() (disk.File, error) { return l.openFile(seg) })
	if err != nil {
		return err
	}
	defer held.Release()
	return use(held.Value)
}

// openFile opens a segment's file, and makes it if the segment has nothing there. Nothing is synced yet: if
// the power goes first, replaying the journal makes it again.
func (l *Log) openFile(seg *segment) (disk.File, error) {
	fsys, name := l.store.fs, l.SegmentPath(seg.base, segmentSuffix)
	l.mu.Lock()
	filed, only := l.filed(seg), len(l.segments) == 0 || l.segments[0] == seg
	l.mu.Unlock()
	if filed > 0 {
		return fsys.Open(name)
	}
	file, err := fsys.Create(name)
	if isMissing(err) {
		if only, err = true, l.makeFolders(); err == nil {
			file, err = fsys.Create(name)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dirty.folder, l.dirty.parents = true, l.dirty.parents || only
	return file, err
}

func (l *Log) makeFolders() error {
	for _, dir := range []string{topicsDir, TopicDir(l.id.Topic), l.Dir()} {
		if err := l.store.fs.Mkdir(dir); err != nil {
			return err
		}
	}
	return nil
}

// syncFiles makes all that the log has written durable without the journal.
func (l *Log) syncFiles() error {
	// The kernel reports a failed write-back to only one sync. So syncs take turns, and one that
	// fails marks the store as failed before the next can seem to succeed.
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	dirty := l.dirty
	l.dirty = dirtyFiles{}
	l.mu.Unlock()
	if err := l.syncDirty(dirty); err != nil {
		return l.store.fail(err)
	}
	return nil
}

func (l *Log) syncDirty(dirty dirtyFiles) error {
	for _, seg := range dirty.segments {
		if err := l.withFile(seg, disk.File.Sync); err != nil {
			return err
		}
	}
	if !dirty.folder {
		return nil
	}
	for dir := l.Dir(); ; dir = path.Dir(dir) {
		if err := l.store.fs.SyncDir(dir); err != nil || !dirty.parents || dir == "." {
			return err
		}
	}
}
