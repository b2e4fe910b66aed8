package log

import (
	"sync/atomic"
	"time"
)

const (
	// slowRound is the time from which a round costs far more than a wait for its publishers' next messages.
	slowRound = time.Millisecond
	// smallRound is the size below which that time is the disk's latency, and not its rate.
	smallRound = 1 << 20
	// maxRegroupWait is time enough for a round trip on a local network, however long a sync has stalled.
	maxRegroupWait = 3 * time.Millisecond
	// maxRegroupRest bounds how many rounds go by without such a wait, after some that were in vain.
	maxRegroupRest = 64
)

// regrouping keeps publishers that each wait for their reply in one round on a slow disk. Left alone, the
// first to come back would start a round by itself, and from then on each would wait for two syncs.
type regrouping struct {
	appends atomic.Uint64 // batches, in all
	awaited atomic.Uint64 // the append that is to wake the flusher

	rest, nextRest int // in rounds
}

// appended counts a batch, and reports whether it is the one that the flusher waits for.
func (g *regrouping) appended() bool { return g.appends.Add(1) == g.awaited.Load() }

// regroup follows a round that took so long. It waits for the count of appends to reach goal, by which
// all whom the round answered will have come back, but for no more than a quarter of a round.
func (s *Store) regroup(goal uint64, took time.Duration) {
	g := &s.regrouping
	if took < slowRound {
		return
	}
	if g.rest > 0 {
		g.rest--
		return
	}
	patience := time.NewTimer(min(took/4, maxRegroupWait))
	defer patience.Stop()
	defer nudge(s.wakeFlush) // in place of any that the wait has used up
	for g.awaited.Store(goal); g.appends.Load() < goal; {
		select {
		case <-s.wakeFlush:
		case <-patience.C:
			g.nextRest = min(2*g.nextRest+1, maxRegroupRest)
			g.rest = g.nextRest
			return
		}
	}
	g.nextRest = 0
}
