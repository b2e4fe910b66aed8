package log

import (
	"context"
	"errors"

	"github.com/imagomq/imago/protocol"
)

// Tenure is the right to append to a store's logs. It ends when storage fails or another begins, and
// whatever its holder kept in memory about the logs' unsynced ends is void from then on.
type Tenure struct {
	store *Store
	epoch uint32
	ctx   context.Context
	end   context.CancelCauseFunc
}

// Begin ends the present tenure and starts one that stamps batches with epoch. If the store has
// failed, it first waits for recovery.
func (s *Store) Begin(ctx context.Context, epoch uint32) (*Tenure, error) {
	t := &Tenure{store: s, epoch: epoch}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	s.mu.Lock()
	previous := s.tenure
	s.mu.Unlock()
	if previous != nil {
		previous.End(protocol.NotMaster.Errorf("the broker's role has changed"))
	}
	err := s.progress.Wait(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.failure.Load() == nil {
			s.tenure = t
		}
		return s.tenure == t
	})
	if err != nil {
		return nil, err
	}
	// The new holder rebuilds its state from the logs, so all that the last one appended must be there.
	if err := s.Sync(); err != nil {
		return nil, err
	}
	return t, nil
}

// Epoch is stamped on the tenure's batches.
func (t *Tenure) Epoch() uint32 { return t.epoch }

// Context ends with the tenure.
func (t *Tenure) Context() context.Context { return t.ctx }

// Err is nil while the tenure lasts, and then the *protocol.Error that ended it.
func (t *Tenure) Err() error {
	if t.ctx.Err() == nil {
		return nil
	}
	return context.Cause(t.ctx)
}

// End refuses further appends, and fails all who wait in Await.
func (t *Tenure) End(cause *protocol.Error) {
	t.end(cause)
	for _, l := range t.store.Logs() {
		l.failWaiters(t, t.Err())
	}
}

// Append stamps a sound batch in place and queues it for the flusher. A batch larger than
// protocol.MaxReused is kept, not copied, so the caller must leave it alone.
func (t *Tenure) Append(l *Log, b protocol.Batch) error {
	now := t.store.options.Now().UnixMilli()
	b.SetMark(l.mark)

	l.mu.Lock()
	defer l.mu.Unlock()
	b.Stamp(l.next, max(now, l.lastTime), t.epoch)
	return t.enqueue(l, b)
}

// ErrNotNext means that a batch from another broker does not continue the log.
var ErrNotNext = errors.New("the batch does not continue the log")

// Copy is Append for a sound batch that the master has stamped.
func (t *Tenure) Copy(l *Log, b protocol.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b.Offset() != l.next || b.Mark() != l.mark {
		return ErrNotNext
	}
	return t.enqueue(l, b)
}

func (t *Tenure) enqueue(l *Log, b protocol.Batch) error {
	if err := t.Err(); err != nil {
		return err
	}
	if l.dropped {
		return l.errDropped()
	}
	l.pending.add(b)
	l.pendingCount += b.Count()
	l.next, l.lastTime, l.epochs = b.Next(), b.Time(), noteEpoch(l.epochs, b)

	s := t.store
	s.pending.Add(int64(len(b)))
	wakes := s.regrouping.appended()
	if !l.queued {
		l.queued, wakes = true, true
		for l.queueNext = s.queue.Load(); !s.queue.CompareAndSwap(l.queueNext, l); {
			l.queueNext = s.queue.Load()
		}
	}
	if wakes && !s.turns.gathering.Load() {
		nudge(s.wakeFlush)
	}
	return nil
}

// Waiter hears the outcome of an append, exactly once, on any goroutine. It must not wait. An error
// is a *protocol.Error with MaybeStored set, unless the topic was deleted.
type Waiter interface {
	Stored(err error)
}

// WaiterFunc is a function as a Waiter.
type WaiterFunc func(err error)

// Stored implements Waiter.
func (f WaiterFunc) Stored(err error) { f(err) }

type waiter struct {
	Waiter
	tenure *Tenure
	next   uint64
	early  bool // satisfied by the write alone
}

// Await tells w once all below the offset next is committed.
func (t *Tenure) Await(l *Log, next uint64, w Waiter) { l.await(waiter{w, t, next, false}) }

// AwaitPublished is Await for a publisher's reply, which under SyncPolicy.Batch follows the write.
func (t *Tenure) AwaitPublished(l *Log, next uint64, w Waiter) {
	l.await(waiter{w, t, next, t.store.policy.Load().Batch})
}

// Wait is Await for a caller that can block.
func (t *Tenure) Wait(ctx context.Context, l *Log, next uint64) error {
	outcome := make(chan error, 1)
	t.Await(l, next, WaiterFunc(func(err error) { outcome <- err }))
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Log) await(w waiter) {
	l.mu.Lock()
	// Once the tenure is over, the offset may have gone to another message.
	err := w.tenure.Err()
	if err != nil {
		err = uncertain(err)
	} else if l.dropped {
		err = l.errDropped()
	}
	settled := err != nil || l.satisfies(w)
	if !settled {
		l.waiters = append(l.waiters, w)
	}
	l.mu.Unlock()
	if settled {
		w.Stored(err)
	}
}

func (l *Log) satisfies(w waiter) bool {
	return w.next <= l.committed.Load() || w.early && w.next <= l.written && len(l.held.bytes) == 0
}

// takeWaiters moves the waiters that match to the end of taken. The caller holds l.mu.
func (l *Log) takeWaiters(taken []Waiter, match func(waiter) bool) []Waiter {
	kept := l.waiters[:0]
	for _, w := range l.waiters {
		if match(w) {
			taken = append(taken, w.Waiter)
		} else {
			kept = append(kept, w)
		}
	}
	clear(l.waiters[len(kept):])
	l.waiters = kept
	return taken
}

func (l *Log) failWaiters(t *Tenure, cause error) {
	l.mu.Lock()
	failed := l.takeWaiters(nil, func(w waiter) bool { return w.tenure == t })
	l.mu.Unlock()
	for _, w := range failed {
		w.Stored(uncertain(cause))
	}
}

func uncertain(cause error) error {
	e := *protocol.AsError(cause, protocol.Unavailable)
	e.MaybeStored = true
	return &e
}

// advance changes the log's watermarks by move, wakes the readers that this serves, and appends the
// waiters that it satisfies to ready.
func (l *Log) advance(ready []Waiter, move func()) []Waiter {
	l.mu.Lock()
	move()
	committed := min(l.synced, l.commitLimit)
	moved, onCommit := committed > l.committed.Load(), l.policy.OnCommit
	if moved {
		l.committed.Store(committed)
	}
	ready = l.takeWaiters(ready, func(w waiter) bool { return l.satisfies(w) && w.tenure.Err() == nil })
	l.mu.Unlock()
	if moved {
		l.advanced.Raise()
		if onCommit != nil {
			onCommit()
		}
	}
	return ready
}
