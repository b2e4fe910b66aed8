package dedupe

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/protocol"
)

// MaxIDs is how many ids a partition is sure to remember, if the window and the Budget allow.
const MaxIDs = 1 << 20

// generationsPerWindow is into how many parts the window is cut, by count and by time. Memory is
// given back a part at a time, and a new id is tested against the bloom filter of each.
const generationsPerWindow = 8

// ids is a partition's window of ids. It has a lock, taken once a batch, because any partition may
// take memory from it through the Budget.
type ids struct {
	budget   *Budget
	cutShort atomic.Uint64

	mu          sync.Mutex
	window      int64
	generations []*generation // oldest first; all but the last are sealed
	count       int
}

// admit remembers the new ids among records, which would start at offset, and returns the others.
func (w *ids) admit(records protocol.Records, offset uint64, now int64) (repeats []protocol.Repeat) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var m protocol.Message
	for i := 0; records.Next(&m); i++ {
		if len(m.ID) > 0 {
			hash := w.budget.hash(m.ID)
			if first, ok := w.find(m.ID, hash, math.MaxUint64); ok && w.holds(first.time, now) {
				repeats = append(repeats, protocol.Repeat{Index: i, Offset: first.offset})
				continue
			}
			w.add(entry{m.ID, offset, now}, hash)
		}
		offset++
	}
	w.trim(now)
	return repeats
}

func (w *ids) replay(records protocol.Records, offset uint64, stored int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for m := new(protocol.Message); records.Next(m); offset++ {
		if len(m.ID) > 0 {
			w.add(entry{m.ID, offset, stored}, w.budget.hash(m.ID))
		}
	}
	w.trim(stored)
}

// retrace works out which of records were left out when the rest were stored from offset to end.
// It fails if any of their ids has been forgotten.
func (w *ids) retrace(records protocol.Records, offset, end uint64) (repeats []protocol.Repeat, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var m protocol.Message
	for i := 0; records.Next(&m); i++ {
		if len(m.ID) > 0 {
			first, ok := w.find(m.ID, w.budget.hash(m.ID), min(offset+1, end))
			if !ok {
				return nil, false
			}
			if first.offset < offset {
				repeats = append(repeats, protocol.Repeat{Index: i, Offset: first.offset})
				continue
			}
		}
		offset++
	}
	return repeats, offset == end
}

func (w *ids) holds(stored, now int64) bool { return now-stored <= w.window }

// find returns the newest copy of id whose offset is below limit.
func (w *ids) find(id []byte, hash, limit uint64) (entry, bool) {
	bits := bloomBits(hash)
	for _, g := range slices.Backward(w.generations) {
		if g.bloom != nil && !g.bloom.TestLocations(bits[:]) {
			continue
		}
		if slot := *g.slot(id, hash); slot != 0 {
			if e := g.entry(slotPosition(slot)); e.offset < limit {
				return e, true
			}
		}
	}
	return entry{}, false
}

func (w *ids) add(e entry, hash uint64) {
	var g *generation
	if n := len(w.generations); n > 0 {
		g = w.generations[n-1]
	}
	if g == nil || !g.takes(e, w.window/generationsPerWindow) {
		if g != nil {
			g.seal()
		}
		g = newGeneration(w, e, g)
		w.generations = append(w.generations, g)
	}
	g.add(e, hash)
	w.count++
}

// trim drops the generations that have expired, or without which there are still MaxIDs.
func (w *ids) trim(now int64) {
	for len(w.generations) > 0 {
		if g := w.generations[0]; w.holds(g.lastTime, now) && w.count-g.count < MaxIDs {
			return
		}
		w.cutOldest(now)
	}
}

func (w *ids) cutOldest(now int64) {
	g := w.generations[0]
	if w.holds(g.firstTime, now) {
		w.cutShort.Add(uint64(g.count))
	} else if w.holds(g.lastTime, now) {
		for _, e := range g.all() {
			if w.holds(e.time, now) {
				w.cutShort.Add(1)
			}
		}
	}
	w.dropOldest()
}

func (w *ids) dropOldest() {
	g := w.generations[0]
	w.generations = slices.Delete(w.generations, 0, 1)
	w.count -= g.count
	w.budget.release(g)
}

// evict drops g, unless it has gone already, and any older generation.
func (w *ids) evict(g *generation, now int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for range slices.Index(w.generations, g) + 1 {
		w.cutOldest(now)
	}
}

func (w *ids) expire(now int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trim(now)
}

func (w *ids) setWindow(window int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.window = window
	for window == 0 && len(w.generations) > 0 {
		w.dropOldest()
	}
}
