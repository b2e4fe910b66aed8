package log

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/engine/disk"
)

// flusher is the state of group commit. A round writes all that is pending and then syncs it; while
// it does, the next round gathers.
type flusher struct {
	journal *disk.Journal
	round   []*Log
	direct  []*Log
	ready   []Waiter

	// Of this round.
	holding   bool
	batches   uint64
	syncTime  time.Duration // if it is small
	regroupAt uint64

	// Written since the last sync. Only SyncPolicy.Batch carries these from round to round.
	unsynced         []*Log
	unsyncedMessages int
	unsyncedBytes    int64
	unsyncedSince    time.Time

	sinceCheckpoint int64 // bytes
	logsWritten     int64 // likewise
	wroteLately     bool  // since the last upkeep
}

// logFlush is the flusher's state for one log.
type logFlush struct {
	unsynced   bool
	direct     bool // some unsynced bytes are not in the journal
	lastTime   int64
	generation uint64 // of the journal at its last write

	taken   chunks   // for this round
	records []record // of those, once written, for the journal
}

type record struct {
	end  tail
	data []byte
}

const (
	// maxFrame bounds the memory of a round's journal frame.
	maxFrame = 16 << 20
	// A round's writes are shared out when there is enough for each worker, counted in bytes.
	worthAWorker, costOfAWrite = 1 << 20, 8 << 10
)

// Observer follows the flusher, as replication does. Its methods must not wait or keep the slice.
type Observer interface {
	Written(logs []*Log)
	Synced(logs []*Log)
}

// Observe sets the store's one observer.
func (s *Store) Observe(o Observer) { s.observer.Store(&o) }

func (s *Store) runFlusher(ctx context.Context) {
	interval := time.NewTimer(0)
	defer interval.Stop()
	for {
		select {
		case <-s.wakeFlush:
		case <-interval.C:
		case <-ctx.Done():
			return
		}
		s.flushMu.Lock()
		_ = s.flush(false) // a failure has reached the waiters, and upkeep recovers from it
		goal, took := s.flusher.regroupAt, s.flusher.syncTime
		if f := &s.flusher; len(f.unsynced) > 0 && s.failed() == nil {
			interval.Reset(s.policy.Load().Interval - time.Since(f.unsyncedSince))
		}
		s.flushMu.Unlock()
		s.regroup(goal, took)
	}
}

// Sync returns once all that was appended is synced.
func (s *Store) Sync() error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	return s.flush(true)
}

// flush runs one round. The caller holds flushMu.
func (s *Store) flush(mustSync bool) error {
	f, start := &s.flusher, time.Now()
	f.batches, f.syncTime = 0, 0
	if err := s.failed(); err != nil {
		return err
	}
	err := s.writeRound()
	if err == nil && len(f.unsynced) > 0 && (mustSync || s.syncIsDue()) {
		err = s.syncRound()
	}
	f.regroupAt = s.regrouping.appends.Load() + f.batches
	s.endRound(time.Since(start))
	if err != nil {
		return s.fail(err)
	}
	if s.checkpointIsDue() {
		nudge(s.wakeUpkeep)
	}
	return nil
}

func (s *Store) syncIsDue() bool {
	f, policy := &s.flusher, s.policy.Load()
	return !policy.Batch || f.unsyncedMessages >= policy.Messages || f.unsyncedBytes >= policy.Bytes ||
		time.Since(f.unsyncedSince) >= policy.Interval
}

func (s *Store) writeRound() error {
	f := &s.flusher
	f.round = f.round[:0]
	for l := s.queue.Swap(nil); l != nil; l = l.queueNext { // no append touches queueNext while l is queued
		f.round = append(f.round, l)
	}
	if len(f.round) == 0 {
		return nil
	}
	if len(f.unsynced) == 0 {
		f.unsyncedSince = time.Now()
	}
	size, journalled, huge := 0, f.journal.Gathered(), false
	for _, l := range f.round {
		taken := s.takePending(l, journalled)
		if size, huge = size+taken.size, huge || taken.huge; !l.flush.direct {
			journalled += taken.size
		}
	}
	cost := size
	if f.holding = s.mayHold(size); !f.holding {
		cost += len(f.round) * costOfAWrite
	}
	workers := min(runtime.GOMAXPROCS(0), s.options.Parallelism, 1+cost/worthAWorker)
	err := inParallel(f.round, workers, (*Log).writeTaken)
	for _, l := range f.round {
		s.finishWrite(l)
	}
	s.pending.Add(-int64(size))
	if err != nil {
		return err
	}
	if huge {
		debug.FreeOSMemory() // the collector would keep the batch's dead copies until its first reader had made more
	}
	s.progress.Raise()
	if observer := s.observer.Load(); observer != nil {
		(*observer).Written(f.round)
	}
	s.tellWaiters()
	f.wroteLately = true
	f.unsyncedBytes += int64(size)
	f.sinceCheckpoint += int64(size)
	return s.space.Wrote(int64(size))
}

// takePending moves a log's pending batches into the round, and decides whether they are few enough
// for the journal, of whose frame so much is spoken for.
func (s *Store) takePending(l *Log, journalled int) *chunks {
	f, taken := &s.flusher, &l.flush.taken
	l.mu.Lock()
	*taken, l.pending = l.pending, *taken
	f.unsyncedMessages, f.batches = f.unsyncedMessages+l.pendingCount, f.batches+taken.batches
	l.pendingCount, l.queued = 0, false
	l.mu.Unlock()
	if taken.size == 0 {
		return taken // dropped while it was queued
	}
	if !l.flush.unsynced {
		l.flush.unsynced = true
		f.unsynced = append(f.unsynced, l)
	}
	if generation := f.journal.Generation(); l.flush.generation != generation {
		l.flush.generation = generation
		f.logsWritten++
	}
	// A journal record vouches for all before it, so none may follow unsynced direct bytes.
	l.flush.direct = l.flush.direct || taken.size >= s.options.DirectSize ||
		journalled >= maxFrame || f.journal.Size()+int64(journalled) >= s.options.JournalSize
	return taken
}

// finishWrite journals what writeTaken left for that, and finds who waited only for the write.
func (s *Store) finishWrite(l *Log) {
	for _, written := range l.flush.records {
		s.journalRecord(l.id, written.end, written.data)
	}
	clear(l.flush.records)
	l.flush.records = l.flush.records[:0]
	l.flush.taken.reset()
	if s.policy.Load().Batch {
		s.flusher.ready = l.advance(s.flusher.ready, func() {})
	}
}

func (s *Store) syncRound() error {
	f, start := &s.flusher, time.Now()
	f.direct = f.direct[:0]
	for _, l := range f.unsynced {
		if l.flush.direct {
			f.direct = append(f.direct, l)
		}
	}
	if f.journal.Gathered() > 0 {
		if err := f.journal.Write(); err != nil {
			return err
		}
		if err := f.journal.Sync(); err != nil {
			return err
		}
	}
	if err := s.syncLogs(f.direct); err != nil {
		return err
	}
	if err := s.failed(); err != nil {
		return err // a checkpoint's sync may have taken an error that was this round's too
	}
	s.syncs.Add(1)
	took := time.Since(start)
	s.options.OnSync(took)
	if f.unsyncedBytes < smallRound {
		f.syncTime = took
	}

	// Record how far these logs are synced, so that recovery takes no damage there for a torn tail.
	// The statement is true whenever it reaches the disk, so it can wait for the next sync.
	if len(f.direct) > 0 {
		for _, l := range f.direct {
			l.mu.Lock()
			s.journalRecord(l.id, l.writtenTail(), nil)
			l.mu.Unlock()
		}
		if err := f.journal.Write(); err != nil {
			return err
		}
	}

	for _, l := range f.unsynced {
		l.flush.unsynced, l.flush.direct = false, false
		f.ready = l.advance(f.ready, func() { l.synced = l.written })
	}
	if observer := s.observer.Load(); observer != nil {
		(*observer).Synced(f.unsynced)
	}
	f.unsynced, f.unsyncedMessages, f.unsyncedBytes = f.unsynced[:0], 0, 0
	return nil
}

// syncLogs syncs the logs' own files. File systems merge syncs that run together.
func (s *Store) syncLogs(logs []*Log) error {
	return inParallel(logs, s.options.Parallelism, (*Log).syncFiles)
}

// inParallel shares the logs among so many workers, of which the caller is one.
func inParallel(logs []*Log, workers int, do func(*Log) error) error {
	if workers = min(workers, len(logs)); workers <= 1 {
		for _, l := range logs {
			if err := do(l); err != nil {
				return err
			}
		}
		return nil
	}
	var next atomic.Int64
	work := func() (err error) {
		for i := next.Add(1); i <= int64(len(logs)) && err == nil; i = next.Add(1) {
			err = do(logs[i-1])
		}
		return err
	}
	var others errgroup.Group
	for range workers - 1 {
		others.Go(work)
	}
	return cmp.Or(work(), others.Wait())
}
