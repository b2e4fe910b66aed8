package engine

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Publication is what a Publisher gathered between two flushes.
type Publication struct {
	broker          *Broker
	entries         []entry
	batches         []*stagedBatch              // those beyond its length are spare
	prompt, delayed map[*Partition]*stagedBatch // those that are being built
	last            *stagedBatch
	size            int
	started         time.Time
	remaining       atomic.Int32
	listener        Listener
}

// Listener hears, on any goroutine, that all of a publication has its outcome. It must not wait or
// keep the publication.
type Listener interface {
	Published(*Publication)
}

// lane is a log into which a connection's messages go in order.
type lane struct {
	partition *Partition
	delayed   bool
}

type stagedBatch struct {
	lane
	publication *Publication
	builder     *protocol.Builder // nil once it is stored, and for a client's own batch
	movable     bool              // no message needs this partition
	receipt     protocol.Receipt
	err         error
}

type entry struct {
	batch *stagedBatch
	index int // in the batch, or wholeBatch
	due   protocol.Due
	note  uint64
}

const (
	wholeBatch = -1
	// stagedBatchSize keeps a batch small enough to be read for the sake of one message.
	stagedBatchSize = 256 << 10
)

var publications = sync.Pool{New: func() any {
	return &Publication{prompt: map[*Partition]*stagedBatch{}, delayed: map[*Partition]*stagedBatch{}}
}}

// building returns the map that has a lane's unfinished batch. There are two, as a key that is a lone
// pointer hashes twice as fast.
func (pub *Publication) building(to lane) map[*Partition]*stagedBatch {
	if to.delayed {
		return pub.delayed
	}
	return pub.prompt
}

func (pub *Publication) find(to lane) *stagedBatch {
	if pub.last == nil || pub.last.lane != to {
		pub.last = pub.building(to)[to.partition]
	}
	return pub.last
}

func (pub *Publication) stage(to lane) *stagedBatch {
	n := len(pub.batches)
	if n < cap(pub.batches) && pub.batches[:n+1][n] != nil {
		pub.batches = pub.batches[:n+1]
	} else {
		pub.batches = append(pub.batches, new(stagedBatch))
	}
	pub.remaining.Add(1)
	staged := pub.batches[n]
	staged.lane, staged.publication = to, pub
	return staged
}

// isReady is false if the term began after the first message was added.
func (s *stagedBatch) isReady(term *Term) bool {
	in, err := s.partition.intake(s.delayed)
	return err != nil || in.ready(term)
}

// store returns the error of a batch that was not appended. Any other's outcome comes by Stored.
func (s *stagedBatch) store(term *Term, b protocol.Batch) error {
	in, err := s.partition.intake(s.delayed)
	var next uint64
	if err == nil {
		s.receipt, next, err = in.store(term, b)
	}
	if err != nil {
		return err
	}
	if s.delayed {
		term.delays.stored(s.partition)
	}
	term.AwaitPublished(in.log, next, s)
	return nil
}

// Stored implements log.Waiter.
func (s *stagedBatch) Stored(err error) {
	s.err = err
	s.publication.settle()
}

func (pub *Publication) settle() {
	if pub.remaining.Add(-1) > 0 {
		return
	}
	pub.listener.Published(pub)
	if observe := pub.broker.options.OnPublish; observe != nil {
		observe(time.Since(pub.started))
	}
	for _, staged := range pub.batches {
		*staged = stagedBatch{}
	}
	pub.entries, pub.batches, pub.size, pub.listener, pub.broker = pub.entries[:0], pub.batches[:0], 0, nil, nil
	publications.Put(pub)
}

// Outcome is what became of one message.
type Outcome struct {
	Note      uint64
	Err       *protocol.Error
	Partition int
	Offset    uint64
	Duplicate bool
	Due       int64 // Unix milliseconds, if the message is delayed

	receipt *protocol.Receipt // of a client's own batch
}

// Outcomes yields the outcome of each message, in the order in which they were added. Each is valid
// until the next.
func (pub *Publication) Outcomes() iter.Seq[*Outcome] {
	return func(yield func(*Outcome) bool) {
		var o Outcome
		for _, e := range pub.entries {
			receipt := &e.batch.receipt
			o = Outcome{Note: e.note, Partition: receipt.Partition}
			switch {
			case e.batch.err != nil:
				o.Err = refusal(e.batch.err)
			case e.index == wholeBatch:
				o.receipt = receipt
			default:
				o.Offset, o.Duplicate = receipt.Position(e.index)
				o.Due = e.due.Resolve(receipt.Time)
			}
			if !yield(&o) {
				return
			}
		}
	}
}
