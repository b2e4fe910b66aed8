// Package dedupe owns what a partition remembers in order to store nothing twice: each producer's
// last batches, and the message ids of the topic's window. It does no I/O and has no clock.
//
// It imports only protocol.
package dedupe

import (
	"time"

	"github.com/imagomq/imago/protocol"
)

// State is the memory of one partition. Its methods must not be called concurrently. Times are Unix
// milliseconds.
//
// The ids of a mover's batch are neither checked nor remembered: a redriven message has the id of its
// original, and must not be taken for a repeat of it.
type State struct {
	budget    *Budget
	window    int64
	producers producers
	ids       *ids // nil until the first id
}

// Verdict says what to do with a batch.
type Verdict struct {
	// Store is the batch to append: the one given, a new one without its repeats, or nil.
	Store protocol.Batch
	// Receipt is the answer, once the log is stored as far as it now reaches. It lacks the
	// partition, and its Repeats must not be changed.
	Receipt protocol.Receipt
}

// New returns an empty State. With a window of zero, ids are not checked.
func New(window time.Duration, budget *Budget) *State {
	s := &State{budget: budget}
	s.SetWindow(window)
	return s
}

// SetWindow changes how long ids are remembered.
func (s *State) SetWindow(window time.Duration) {
	s.window = max(window.Milliseconds(), 0)
	if window > 0 && window%time.Millisecond != 0 {
		s.window++
	}
	if s.ids != nil {
		s.ids.setWindow(s.window)
	}
}

// Admit judges a validated batch that would get the offset next, and remembers it as stored: the
// caller appends Verdict.Store or else drops the State. records are needed only if b has ids.
// An error leaves the State as it was.
func (s *State) Admit(b protocol.Batch, records protocol.Records, next uint64, now int64) (Verdict, error) {
	origin := b.Origin()
	if origin.Producer != 0 {
		switch last := s.LastSequence(origin.Producer); {
		case origin.Sequence == 0:
			return Verdict{}, protocol.Syntax.Errorf("the batch names a producer and has sequence 0; number batches from 1")
		case origin.Sequence <= last && isMover(origin.Producer):
			return Verdict{Receipt: protocol.Receipt{Offset: next}}, nil
		case origin.Sequence <= last:
			receipt, err := s.answerRetry(b, records)
			return Verdict{Receipt: receipt}, err
		case origin.Chained && origin.Sequence != last+1:
			return Verdict{}, protocol.Sequence.Errorf(
				"the producer's batch %d is not stored; send again from the oldest unanswered one", origin.Sequence-1)
		}
	}
	a := admission{sequence: origin.Sequence, offset: next, time: now}
	if s.checksIDs(b) {
		a.repeats = s.openIDs().admit(records, next, now)
		s.budget.enforce(now)
	}
	a.count = b.Count() - len(a.repeats)
	s.producers.record(origin.Producer, a)
	return Verdict{Store: without(b, records, a.repeats), Receipt: a.receipt(b)}, nil
}

// Replay remembers a batch that is already in the log. records are needed only if b has ids.
func (s *State) Replay(b protocol.Batch, records protocol.Records) {
	if s.checksIDs(b) {
		s.openIDs().replay(records, b.Offset(), b.Time())
		s.budget.enforce(b.Time())
	}
	if origin := b.Origin(); origin.Sequence > s.LastSequence(origin.Producer) {
		s.producers.record(origin.Producer, admission{sequence: origin.Sequence, offset: b.Offset(), time: b.Time(), count: b.Count()})
	}
}

// Expire gives back the memory of ids that have left the window, and of idle producers.
func (s *State) Expire(now int64) {
	s.producers.expire(now)
	if s.ids != nil {
		s.ids.expire(now)
	}
}

// Close gives the State's share back to the Budget. The State is not used again.
func (s *State) Close() { s.SetWindow(0) }

// CutShort is how many ids were forgotten inside their window, for MaxIDs or the Budget.
func (s *State) CutShort() uint64 {
	if s.ids == nil {
		return 0
	}
	return s.ids.cutShort.Load()
}

// LastSequence is the sequence of a producer's or mover's last batch, or 0 if it is not known.
func (s *State) LastSequence(producer uint64) uint64 { return s.producers.last(producer) }

func (s *State) checksIDs(b protocol.Batch) bool {
	return s.window > 0 && b.Has(protocol.HasIDs) && !isMover(b.Origin().Producer)
}

func (s *State) openIDs() *ids {
	if s.ids == nil {
		s.ids = &ids{budget: s.budget, window: s.window}
	}
	return s.ids
}

func (s *State) answerRetry(b protocol.Batch, records protocol.Records) (protocol.Receipt, error) {
	origin := b.Origin()
	a, ok := s.producers.find(origin.Producer, origin.Sequence)
	if ok && a.count+len(a.repeats) != b.Count() {
		// The log shows what was stored of the batch, but not what was left out.
		if ok = s.ids != nil && b.Has(protocol.HasIDs); ok {
			a.repeats, ok = s.ids.retrace(records, a.offset, a.offset+uint64(a.count))
		}
	}
	if !ok {
		err := protocol.Conflict.Errorf("the producer's batch %d is not after its last, %d, and its outcome is no longer known; "+
			"keep at most %d batches unanswered, and give each a new number",
			origin.Sequence, s.LastSequence(origin.Producer), protocol.MaxInFlight)
		err.MaybeStored = true
		return protocol.Receipt{}, err
	}
	return a.receipt(b), nil
}

// without returns b less its repeats, or nil if that leaves nothing.
func without(b protocol.Batch, records protocol.Records, repeats []protocol.Repeat) protocol.Batch {
	switch len(repeats) {
	case 0:
		return b
	case b.Count():
		return nil
	}
	var (
		builder protocol.Builder
		m       protocol.Message
	)
	origin := b.Origin()
	for i := 0; records.Next(&m); i++ {
		if len(repeats) > 0 && repeats[0].Index == i {
			repeats = repeats[1:]
			continue
		}
		if len(m.ID) == 0 && builder.Count() != i {
			origin.Serial = 0 // this message is known by its serial, and would get another's
		}
		builder.Add(&m)
	}
	rest := builder.Finish(b.Codec())
	rest.SetOrigin(origin)
	return rest
}
