package dedupe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/imagomq/imago/protocol"
)

// A snapshot is made of uvarints, and a list is its length followed by its items:
//
//	version
//	list of clients, least recent first: producer, and a list of batches:
//	    sequence, offset, time, count stored, and a list of repeats: index, offset
//	list of movers, least recent first: producer, sequence
//	count of ids cut short
//	list of runs, oldest first: first offset, first time, and a list of bytes (see run)
const snapshotVersion = 1

var errMalformed = errors.New("the snapshot of producers and ids is malformed")

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// Snapshot appends all that Restore needs to dst. It has no checksum.
func (s *State) Snapshot(dst []byte) []byte {
	dst = s.producers.appendMovers(s.producers.appendClients(appendNumbers(dst, snapshotVersion)))
	var runs []run
	if s.ids != nil {
		runs = s.ids.runs()
	}
	dst = appendNumbers(dst, s.CutShort(), uint64(len(runs)))
	for _, r := range runs {
		dst = append(appendNumbers(dst, r.firstOffset, uint64(r.firstTime), uint64(len(r.packed))), r.packed...)
	}
	return dst
}

func (p *producers) appendClients(dst []byte) []byte {
	if p.clients == nil {
		return appendNumbers(dst, 0)
	}
	dst = appendNumbers(dst, uint64(p.clients.Len()))
	for _, producer := range p.clients.Keys() {
		h := *p.history(producer)
		dst = appendNumbers(dst, producer, uint64(len(h)))
		for _, a := range h {
			dst = appendNumbers(dst, a.sequence, a.offset, uint64(a.time), uint64(a.count), uint64(len(a.repeats)))
			for _, repeat := range a.repeats {
				dst = appendNumbers(dst, uint64(repeat.Index), repeat.Offset)
			}
		}
	}
	return dst
}

func (p *producers) appendMovers(dst []byte) []byte {
	if p.movers == nil {
		return appendNumbers(dst, 0)
	}
	dst = appendNumbers(dst, uint64(p.movers.Len()))
	for _, mover := range p.movers.Keys() {
		dst = appendNumbers(dst, mover, p.last(mover))
	}
	return dst
}

// runs stay valid without the lock, so a snapshot holds up no other partition's eviction.
func (w *ids) runs() []run {
	w.mu.Lock()
	defer w.mu.Unlock()
	runs := make([]run, len(w.generations))
	for i, g := range w.generations {
		runs[i] = g.run
	}
	return runs
}

// Restore returns the State of which data is a Snapshot. It keeps no reference to data.
func Restore(data []byte, window time.Duration, budget *Budget) (*State, error) {
	r := &reader{rest: data}
	if version := r.number(); version != snapshotVersion && !r.failed {
		return nil, fmt.Errorf("the snapshot of producers and ids has format %d, and this imago reads format %d", version, snapshotVersion)
	}
	s := New(window, budget)
	s.producers.readClients(r)
	s.producers.readMovers(r)
	if cutShort := r.number(); cutShort > 0 {
		s.openIDs().cutShort.Store(cutShort)
	}
	for range r.length() {
		ids := run{firstOffset: r.number(), firstTime: int64(r.number()), packed: r.bytes()}
		if s.window > 0 && !r.failed {
			r.require(s.openIDs().restore(ids))
			budget.enforce(ids.firstTime)
		}
	}
	if r.failed || len(r.rest) > 0 {
		s.Close()
		return nil, errMalformed
	}
	return s, nil
}

func (p *producers) readClients(r *reader) {
	for range r.length() {
		producer := r.numberBelow(protocol.FirstMover)
		for range r.length() {
			a := admission{sequence: r.number(), offset: r.number(), time: int64(r.number()), count: int(r.numberBelow(math.MaxInt32))}
			for range r.length() {
				a.repeats = append(a.repeats, protocol.Repeat{Index: int(r.numberBelow(protocol.MaxBatchCount)), Offset: r.number()})
			}
			if r.require(a.sequence > p.last(producer)); r.failed {
				return
			}
			p.record(producer, a)
		}
	}
}

func (p *producers) readMovers(r *reader) {
	for range r.length() {
		mover, sequence := r.number(), r.number()
		if r.require(isMover(mover)); r.failed {
			return
		}
		p.record(mover, admission{sequence: sequence})
	}
}

// restore adds a run's entries, and reports whether they were all whole.
func (w *ids) restore(r run) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	size := 0
	for _, e := range r.all() {
		w.add(e, w.budget.hash(e.id))
		size += entryHeader + len(e.id)
	}
	return size == len(r.packed)
}

// reader decodes a snapshot. After a failure it yields zeros, so its caller checks once.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) require(ok bool) {
	if !ok {
		r.rest, r.failed = nil, true
	}
}

func (r *reader) number() uint64 {
	value, size := binary.Uvarint(r.rest)
	r.rest = r.rest[max(size, 0):]
	r.require(size > 0)
	return value
}

func (r *reader) numberBelow(limit uint64) uint64 {
	value := r.number()
	r.require(value < limit)
	return value
}

// length reads the length of a list, whose items take a byte or more each.
func (r *reader) length() int {
	length := r.number()
	if r.require(length <= uint64(len(r.rest))); r.failed {
		return 0
	}
	return int(length)
}

func (r *reader) bytes() []byte {
	size := r.length()
	field := r.rest[:size]
	r.rest = r.rest[size:]
	return field
}
