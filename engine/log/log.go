package log

import (
	"context"
	"math"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Log is one sequence of offsets. It is safe for concurrent use.
type Log struct {
	store *Store
	id    ID
	mark  uint32

	committed atomic.Uint64 // written under mu
	advanced  Signal        // committed has moved, or the log was dropped

	mu                    sync.Mutex
	policy                Policy
	segments              []*segment // by offset; empty until the first write
	first                 uint64
	next, written, synced uint64
	commitLimit           uint64 // how far the replicas allow committed to go
	lastTime              int64  // of the last batch appended
	oldestTime            int64  // of the batch at first, or 0 if it is not known
	epochs                []EpochStart
	pending               chunks
	pendingCount          int // messages
	held                  held
	waiters               []waiter
	dropped               bool
	queued                bool
	queueNext             *Log

	syncMu sync.Mutex
	dirty  dirtyFiles // guarded by mu; emptied only under syncMu

	flush        logFlush // guarded by Store.flushMu
	checkpointed logState // guarded by Store.checkpointMu
}

// Policy is what a log's owner decides for it.
type Policy struct {
	// SegmentSize is where the log moves on to a new file. Until it is set, no segment is removed.
	SegmentSize int64
	// Archive keeps expired segments in the archive folder.
	Archive bool
	// OnCommit, if set, is called when more can be read. It must not wait.
	OnCommit func()
}

// EpochStart says where an epoch's batches begin.
type EpochStart struct {
	Epoch  uint32
	Offset uint64
}

type segment struct {
	base uint64       // the first offset
	size atomic.Int64 // bytes written or held; only grows, except in recovery and Rewind
	// indexed is how many bytes the index file is thought to cover.
	indexed atomic.Int64

	file disk.Slot[disk.File]
	view disk.Slot[*view]
}

func newLog(s *Store, id ID) *Log {
	l := &Log{store: s, id: id, mark: id.mark()}
	if !s.options.Replicated {
		l.commitLimit = math.MaxUint64
	}
	return l
}

// ID names the log.
func (l *Log) ID() ID { return l.id }

// Dir is the log's folder, which exists once the log has been written.
func (l *Log) Dir() string { return path.Join(topicsDir, l.id.String()) }

// SegmentPath is the path of a segment's file with this suffix. Any such file goes with its segment.
func (l *Log) SegmentPath(base uint64, suffix string) string {
	return path.Join(l.Dir(), segmentName(base, suffix))
}

// SetPolicy replaces the log's policy.
func (l *Log) SetPolicy(policy Policy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policy = policy
}

// Bounds are a log's watermarks. Each but First is the offset after the last message so far along.
type Bounds struct {
	First, Committed, Synced, Written, Next uint64
	LastTime                                int64
}

// Bounds returns the watermarks.
func (l *Log) Bounds() Bounds {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Bounds{l.first, l.committed.Load(), l.synced, l.written, l.next, l.lastTime}
}

// Committed is the offset after the last message that may be read.
func (l *Log) Committed() uint64 { return l.committed.Load() }

// Wait waits until the message at offset may be read, or the log is dropped.
func (l *Log) Wait(ctx context.Context, offset uint64) error {
	return l.advanced.Wait(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.committed.Load() > offset || l.dropped
	})
}

// Span describes a segment.
type Span struct {
	Base, Next uint64 // its offsets, expired and uncommitted ones included
	Size       int64
	Sealed     bool // a later segment exists
}

// Segments describes the segments that are not wholly expired, oldest first.
func (l *Log) Segments() []Span {
	l.mu.Lock()
	defer l.mu.Unlock()
	var spans []Span
	for i, seg := range l.segments {
		if next := l.endOf(i); next > l.first {
			spans = append(spans, Span{seg.base, next, seg.size.Load(), i < len(l.segments)-1})
		}
	}
	return spans
}

// endOf is the offset after segment i.
func (l *Log) endOf(i int) uint64 {
	if i+1 < len(l.segments) {
		return l.segments[i+1].base
	}
	return l.written
}

// segmentAt is the index of the last segment that begins at or before offset, or -1.
func (l *Log) segmentAt(offset uint64) int {
	i, _ := slices.BinarySearchFunc(l.segments, offset, func(seg *segment, offset uint64) int {
		if seg.base <= offset {
			return -1
		}
		return 1
	})
	return i - 1
}

func (l *Log) active() *segment {
	if len(l.segments) == 0 {
		return nil
	}
	return l.segments[len(l.segments)-1]
}

// endAt makes the log end at next, with all before that synced. The caller holds l.mu.
func (l *Log) endAt(next uint64) {
	l.next, l.written, l.synced = next, next, next
	l.first, l.oldestTime = min(l.first, next), 0
	if l.store.options.Replicated {
		// What the replicas had beyond this is not what will be stored there.
		l.commitLimit = max(l.first, min(l.commitLimit, next))
	}
	l.committed.Store(min(l.committed.Load(), next))
}

func (l *Log) errDropped() *protocol.Error {
	return protocol.NoTopic.Errorf("the topic has been deleted")
}

// noteEpoch extends an epoch history by a batch.
func noteEpoch(epochs []EpochStart, b protocol.Batch) []EpochStart {
	if n := len(epochs); n > 0 && epochs[n-1].Epoch == b.Epoch() {
		return epochs
	}
	// Checkpoints share the old slice.
	return append(slices.Clip(epochs), EpochStart{b.Epoch(), b.Offset()})
}

// epochsBefore cuts an epoch history off at an offset.
func epochsBefore(epochs []EpochStart, offset uint64) []EpochStart {
	for len(epochs) > 0 && epochs[len(epochs)-1].Offset >= offset {
		epochs = epochs[:len(epochs)-1]
	}
	return slices.Clip(epochs)
}
