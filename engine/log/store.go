package log

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Store is an open data folder.
type Store struct {
	fs       disk.FS
	options  Options
	identity identity
	lock     io.Closer
	space    *disk.Space
	files    *disk.Cache[disk.File]
	views    *disk.Cache[*view]

	policy   atomic.Pointer[SyncPolicy]
	observer atomic.Pointer[Observer]
	failure  atomic.Pointer[protocol.Error] // set from an I/O error until recovery
	pending  atomic.Int64                   // bytes appended and not yet written
	held     atomic.Int64                   // the cost of all that the logs hold
	syncs    atomic.Uint64
	failures atomic.Uint64
	damage   atomic.Uint64
	backups  atomic.Int32  // running
	rewinds  atomic.Uint64 // begun
	progress Signal        // a round has written, or the store has failed or recovered

	checkpointMu sync.Mutex // one checkpoint, removal or recovery at a time
	flushMu      sync.Mutex // guards flusher, and the ends of the segment files
	flusher      flusher
	turns        turns
	regrouping   regrouping

	mu     sync.Mutex
	logs   map[ID]*Log
	tenure *Tenure

	queue      atomic.Pointer[Log] // a stack of the logs with something pending
	wakeFlush  chan struct{}
	wakeUpkeep chan struct{}
	stop       context.CancelFunc // nil if nothing runs in the background, as in a simulation
	running    sync.WaitGroup
}

// Open locks a data folder and recovers its logs.
func Open(fsys disk.FS, options Options) (*Store, error) {
	s, err := open(fsys, options)
	if err != nil {
		return nil, err
	}
	if s.space.HasRoom(s.options.JournalSize / 4) {
		if err := s.flusher.journal.Preallocate(s.options.JournalSize / 64); err != nil {
			_ = s.fail(err) // upkeep recovers, as from any write
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.runFlusher(ctx) })
	s.running.Go(func() { s.runUpkeep(ctx) })
	return s, nil
}

func open(fsys disk.FS, options Options) (*Store, error) {
	options = options.withDefaults()
	lock, err := fsys.Lock()
	if err != nil {
		return nil, err
	}
	s := &Store{
		fs: fsys, options: options, lock: lock,
		space:      disk.NewSpace(fsys, options.Reserve),
		files:      disk.NewCache[disk.File](options.MaxFiles),
		views:      disk.NewCache[*view](options.MaxMappings),
		logs:       map[ID]*Log{},
		wakeFlush:  make(chan struct{}, 1),
		wakeUpkeep: make(chan struct{}, 1),
	}
	s.policy.Store(&options.Sync)
	if s.identity, err = establishIdentity(fsys); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s.flusher.journal = disk.NewJournal(fsys, s.identity.salt())
	if err := s.recover(); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

// Close syncs what was appended, ends the tenure and unlocks the folder.
func (s *Store) Close() error {
	if s.stop != nil {
		s.stop()
	}
	s.running.Wait()
	err := s.Checkpoint()
	s.refuse(protocol.Unavailable.Errorf("the broker is stopping"))
	s.running.Wait()
	return errors.Join(err, s.release())
}

func (s *Store) release() error {
	s.files.CloseAll()
	s.views.CloseAll()
	return errors.Join(s.flusher.journal.Close(), s.lock.Close())
}

// FS is the data folder.
func (s *Store) FS() disk.FS { return s.fs }

// StorageID tells this data folder from every other, its backups included.
func (s *Store) StorageID() string { return s.identity.StorageID }

// SetSyncPolicy takes effect from the next round.
func (s *Store) SetSyncPolicy(policy SyncPolicy) {
	s.policy.Store(&policy)
	nudge(s.wakeFlush)
}

// Log returns the log with this id. One that was never written has no file.
func (s *Store) Log(id ID) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[id]
	if l == nil {
		l = newLog(s, id)
		s.logs[id] = l
	}
	return l
}

// Find returns the log with this id, or nil if nobody has asked for it and it has no file.
func (s *Store) Find(id ID) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logs[id]
}

// Logs returns every log, in order of id.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	logs := slices.Collect(maps.Values(s.logs))
	s.mu.Unlock()
	slices.SortFunc(logs, func(a, b *Log) int { return a.id.Compare(b.id) })
	return logs
}

// Stats is a store's state.
type Stats struct {
	Sync     SyncPolicy
	Syncs    uint64
	Damage   uint64 // times that a read or a recovery met damage
	DiskFree int64
	Refusal  error // why publishes are refused, if they are
	Failed   bool  // and not yet recovered
	Failures uint64
}

// Stats describes the store.
func (s *Store) Stats() Stats {
	return Stats{*s.policy.Load(), s.syncs.Load(), s.damage.Load(), s.space.Free(), s.Admit(0), s.failed() != nil, s.failures.Load()}
}

var errDiskFull = protocol.DiskFull.Errorf("the disk is full; publishing resumes when retention or an operator frees space")

// Admit says whether size bytes of new messages may be appended. The broker's own records skip this
// check, so that groups go on when the disk is full.
func (s *Store) Admit(size int) error {
	if failure := s.failure.Load(); failure != nil {
		return failure
	}
	if !s.space.HasRoom(s.pending.Load() + s.held.Load() + int64(size)) {
		return errDiskFull
	}
	return nil
}

// Busy reports whether publishers are ahead of the disk, and should WaitForRoom.
func (s *Store) Busy() bool { return s.pending.Load() >= s.options.MaxPending }

// WaitForRoom waits until the store is not Busy.
func (s *Store) WaitForRoom(ctx context.Context) error {
	return s.progress.Wait(ctx, func() bool { return !s.Busy() })
}

// fail stops all writing until the logs have been recovered from the disk. After a failed write or
// sync, neither memory nor the page cache can be trusted to match it.
func (s *Store) fail(cause error) error {
	refusal := protocol.Storage.Errorf("the disk failed and the broker is recovering: %v", cause)
	if disk.IsFull(cause) {
		refusal = errDiskFull
	}
	s.failures.Add(1)
	if s.refuse(refusal) {
		s.options.Logger.Error("storage failed; recovering from the disk", "error", cause)
		nudge(s.wakeUpkeep)
	}
	return cause
}

func (s *Store) refuse(refusal *protocol.Error) (first bool) {
	s.mu.Lock()
	first = s.failure.CompareAndSwap(nil, refusal)
	tenure := s.tenure
	s.mu.Unlock()
	if tenure != nil {
		tenure.End(refusal)
	}
	return first
}

func (s *Store) failed() error {
	if failure := s.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
