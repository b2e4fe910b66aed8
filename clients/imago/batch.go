package imago

import (
	"cmp"
	"sync"
	"time"

	"github.com/imagomq/imago/protocol"
)

// batchOverhead is charged to the buffer for each batch, so that tiny ones are bounded too.
const batchOverhead = 512

type batchState uint8

const (
	queued   batchState = iota // in a lane, or set aside to be placed again
	inFlight                   // sent and unanswered
	finished                   // its outcome is known
	reported                   // and its callbacks have run
)

// batch is some messages for one lane, and those who wait for them. The producer's lock guards it,
// except that a link encodes it while writing is set.
type batch struct {
	builder protocol.Builder
	encoded protocol.Batch
	origin  protocol.Origin // Sequence is 0 until it is first sent in its lane
	lane    *lane
	placed  placedBy // all the ways in which its messages were
	state   batchState
	writing bool
	holds   *link // the link whose next round waits for this batch

	number     uint64
	prev, next *batch // in Producer.pending
	size       int
	deadline   time.Time
	moves      int

	callbacks []callback
	waiters   int           // calls of Publish
	done      chan struct{} // wakes them all
	flushed   bool          // Flush reports its failure

	maybeStored bool
	receipt     protocol.Receipt
	err         error
	scattered   []outcome // each message's own, once they have been placed again
}

type callback struct {
	call  func(Receipt, error)
	index int
	due   protocol.Due
}

type outcome struct {
	receipt Receipt
	err     error
}

var spareBatches = sync.Pool{New: func() any { return new(batch) }}

// addCallback is for the message added last.
func (b *batch) addCallback(call func(Receipt, error), due protocol.Due) {
	b.callbacks = append(b.callbacks, callback{call, b.builder.Count() - 1, due})
}

// encode finishes the batch, once.
func (b *batch) encode(codec protocol.Codec) protocol.Batch {
	if b.encoded == nil {
		b.encoded = b.builder.Finish(codec)
	}
	return b.encoded
}

// outcome is the fate of one message of a finished batch.
func (b *batch) outcome(index int, due protocol.Due) (Receipt, error) {
	switch {
	case b.scattered != nil:
		return b.scattered[index].receipt, b.scattered[index].err
	case b.err != nil:
		return Receipt{}, b.err
	}
	r := Receipt{Partition: b.receipt.Partition}
	if r.Offset, r.Duplicate = b.receipt.Position(index); due != 0 {
		r.Offset, r.Due = 0, time.UnixMilli(due.Resolve(b.receipt.Time))
	}
	return r, nil
}

// newBatch opens a batch in a lane.
func (p *Producer) newBatch(l *lane) *batch {
	b := spareBatches.Get().(*batch)
	p.batches++
	b.lane, b.number, b.size = l, p.batches, batchOverhead
	b.deadline = time.Now().Add(p.config.DeliveryTimeout)
	p.buffered += batchOverhead
	p.pending.push(b)
	if p.resting {
		p.resting = false
		p.wakeSteward.ring()
	}
	return b
}

// fail finishes a batch that is in no lane's queue any more.
func (p *Producer) fail(b *batch, cause error) {
	b.err = &PublishError{Topic: p.topic, Partition: b.lane.partition, MaybeStored: b.maybeStored, Err: cause}
	p.finish(b)
}

// finish reports a batch's outcome to all who wait for it.
func (p *Producer) finish(b *batch) {
	b.state = finished
	if b.flushed {
		p.failure = cmp.Or(p.failure, b.err)
	}
	if b.done != nil {
		close(b.done)
	}
	if b.waiters == 0 {
		b.unhold()
	}
	if len(b.callbacks) == 0 {
		p.retire(b)
		return
	}
	p.called = append(p.called, b)
	p.wakeCallbacks.ring()
}

func (p *Producer) runCallbacks() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.called) > 0 {
		b := p.called[0]
		p.called = shift(p.called)
		p.mu.Unlock()
		for _, c := range b.callbacks {
			c.call(b.outcome(c.index, c.due))
		}
		p.mu.Lock()
		p.retire(b)
	}
}

func (p *Producer) retire(b *batch) {
	b.state = reported
	p.buffered -= b.size
	p.pending.remove(b)
	p.progress.raise()
	b.recycle()
}

// leave ends one Publish's wait. The next round leaves only when the last of them has woken, by
// which time the others have added their next messages to it.
func (p *Producer) leave(b *batch) {
	if b.waiters--; b.waiters == 0 && b.state >= finished {
		b.unhold()
		b.recycle()
	}
}

func (b *batch) unhold() {
	if k := b.holds; k != nil {
		b.holds = nil
		if k.holds--; k.holds == 0 && len(k.ready) > 0 {
			k.wake.ring()
		}
	}
}

// recycle lets the batch be used again, if nothing needs it any more.
func (b *batch) recycle() {
	if b.state != reported || b.waiters > 0 || b.writing {
		return
	}
	b.builder.Reset()
	clear(b.callbacks)
	*b = batch{builder: b.builder, callbacks: b.callbacks[:0]}
	spareBatches.Put(b)
}

// batchList is a linked list that allocates nothing.
type batchList struct{ first, last *batch }

func (l *batchList) push(b *batch) {
	if b.prev = l.last; b.prev == nil {
		l.first = b
	} else {
		b.prev.next = b
	}
	l.last = b
}

func (l *batchList) remove(b *batch) {
	if b.prev == nil {
		l.first = b.next
	} else {
		b.prev.next = b.next
	}
	if b.next == nil {
		l.last = b.prev
	} else {
		b.next.prev = b.prev
	}
}

// shift drops the first batch of a queue. A queue of one keeps its memory.
func shift(queue []*batch) []*batch {
	if queue[0] = nil; len(queue) == 1 {
		return queue[:0]
	}
	return queue[1:]
}
