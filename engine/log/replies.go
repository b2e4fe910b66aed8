package log

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// Answering a waiter may be a write to a socket. The flusher answers a few itself, which is quickest for
	// them, and otherwise shares them out and gets on with the next round.
	fewWaiters, waitersPerShare = 2, 64

	// A round is brisk if it answers a crowd, and yet takes little longer than waking threads for it would.
	// So many rounds after one are expected to be the same.
	crowd, briskRound, briskSpell = 8, 500 * time.Microsecond, 4
	// turnPatience bounds the wait for a round that turns out not to be brisk.
	turnPatience = time.Millisecond
)

// turns lets one event loop take turns with the flusher while rounds are brisk: the loop reads all that is
// ready, and waits while the flusher stores and answers it. Were it to go back to its sockets, each request
// that came during the sync would wake it, though none of them can join that round.
type turns struct {
	spell     atomic.Int32 // rounds left that are expected to be brisk
	gathering atomic.Bool  // it is the loop's turn, so appends do not wake the flusher
	waiting   atomic.Bool  // it is the flusher's
	ended     Signal
}

// BeginTurn reports whether the caller has begun to gather a round. If so it must soon call EndTurn.
func (s *Store) BeginTurn() bool {
	return s.turns.spell.Load() > 0 && s.turns.gathering.CompareAndSwap(false, true)
}

// EndTurn starts the round that has gathered, and waits for it for up to a millisecond.
func (s *Store) EndTurn() {
	t := &s.turns
	ended := t.ended.Next()
	if !t.gathering.Swap(false) || s.queue.Load() == nil {
		t.spell.Add(-1)
		return
	}
	t.waiting.Store(true)
	defer t.waiting.Store(false)
	patience := time.NewTimer(turnPatience)
	defer patience.Stop()
	nudge(s.wakeFlush)
	select {
	case <-ended:
	case <-patience.C:
		t.spell.Store(0)
	}
}

// endRound answers the last waiters of a round that took so long.
func (s *Store) endRound(took time.Duration) {
	if t := &s.turns; len(s.flusher.ready) >= crowd && took < briskRound {
		t.spell.Store(briskSpell)
	} else if t.spell.Load() > 0 {
		t.spell.Add(-1)
	}
	s.tellWaiters()
	s.turns.ended.Raise()
}

// tellWaiters answers those whom the round has satisfied so far.
func (s *Store) tellWaiters() {
	ready, own := s.flusher.ready, 0
	if len(ready) <= fewWaiters || s.stop == nil {
		own = len(ready)
	} else if s.turns.waiting.Load() { // so there is no next round to get on with
		own = min(len(ready), waitersPerShare)
	}
	for share := range slices.Chunk(slices.Clone(ready[own:]), waitersPerShare) {
		s.running.Go(func() { tell(share) })
	}
	tell(ready[:own])
	clear(ready)
	s.flusher.ready = ready[:0]
}

func tell(ready []Waiter) {
	for _, w := range ready {
		w.Stored(nil)
	}
}
