package dedupe

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/imagomq/imago/protocol"
)

// Limits for one partition. Past a count, the one that stored least recently is forgotten.
const (
	MaxProducers = 1 << 13
	MaxMovers    = 1 << 18

	// ProducerIdle is how long a client's producer is remembered after its last batch.
	ProducerIdle = 24 * time.Hour

	// maxRepeats bounds the repeats kept in receipts. Any others are retraced from the ids.
	maxRepeats = 1 << 18
)

// admission is what became of one batch.
type admission struct {
	sequence, offset uint64
	time             int64
	count            int // of messages stored
	repeats          []protocol.Repeat
}

func (a *admission) receipt(b protocol.Batch) protocol.Receipt {
	r := protocol.Receipt{Offset: a.offset, Repeats: a.repeats}
	if b.Has(protocol.Delayed) {
		r.Time = a.time
	}
	return r
}

// history is a producer's last batches, oldest first. It is never empty.
type history []admission

func (h history) last() *admission { return &h[len(h)-1] }

// producers holds the sequences of clients and movers. Each table is nil while it is empty.
type producers struct {
	clients *simplelru.LRU[uint64, *history]
	movers  *simplelru.LRU[uint64, uint64]
	repeats int
}

func isMover(producer uint64) bool { return producer >= protocol.FirstMover }

func (p *producers) history(producer uint64) *history {
	if p.clients == nil {
		return nil
	}
	h, _ := p.clients.Peek(producer)
	return h
}

func (p *producers) last(producer uint64) (sequence uint64) {
	if isMover(producer) && p.movers != nil {
		sequence, _ = p.movers.Peek(producer)
	} else if h := p.history(producer); h != nil {
		sequence = h.last().sequence
	}
	return sequence
}

// find returns what became of a known client's batch that is not after its last. A recent one that is
// missing stored nothing: it may have been all repeats, which leaves no trace in the log.
func (p *producers) find(producer, sequence uint64) (admission, bool) {
	h := *p.history(producer)
	a := h[slices.IndexFunc(h, func(a admission) bool { return a.sequence >= sequence })]
	if a.sequence == sequence {
		return a, true
	}
	return admission{sequence: sequence, offset: a.offset, time: a.time}, h.last().sequence-sequence < protocol.MaxInFlight
}

func (p *producers) record(producer uint64, a admission) {
	switch {
	case isMover(producer):
		if p.movers == nil {
			p.movers, _ = simplelru.NewLRU[uint64, uint64](MaxMovers, nil) // fails only for a bad size
		}
		p.movers.Add(producer, a.sequence)
	case producer != 0:
		p.recordClient(producer, a)
	}
}

func (p *producers) recordClient(producer uint64, a admission) {
	if p.clients == nil {
		p.clients, _ = simplelru.NewLRU(MaxProducers, func(_ uint64, h *history) { p.release(*h) })
	}
	h, ok := p.clients.Get(producer)
	if !ok {
		h = new(history)
		p.clients.Add(producer, h)
	}
	if len(*h) == protocol.MaxInFlight {
		p.release((*h)[:1])
		*h = slices.Delete(*h, 0, 1)
	}
	if p.repeats+len(a.repeats) > maxRepeats {
		a.repeats = nil
	}
	p.repeats += len(a.repeats)
	*h = append(*h, a)
}

func (p *producers) release(h history) {
	for _, a := range h {
		p.repeats -= len(a.repeats)
	}
}

func (p *producers) expire(now int64) {
	for p.clients != nil {
		_, h, ok := p.clients.GetOldest()
		switch {
		case !ok:
			p.clients = nil
		case now-h.last().time > ProducerIdle.Milliseconds():
			p.clients.RemoveOldest()
		default:
			return
		}
	}
}
