package imago

import (
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// lane is the queue of batches for one log: a partition, or its delayed messages.
//
// Batches are sent in order, each chained to the one before while that is unanswered, so the broker
// stores none after one that it refused. A failure stalls the lane until every batch in flight is
// answered, and sending then starts again from the oldest.
type lane struct {
	partition int
	delayed   bool

	queue      []*batch
	open       *batch // the last of the queue, while it takes messages
	unanswered int    // unless stalled, these are the first of the queue
	// sequence never restarts, not even in a recreated topic: batches may have reached that before
	// the producer knew, and a lower number would then be dropped as a retry.
	sequence uint64

	link   *link
	listed bool // in link.ready

	stalled bool
	retryAt time.Time
	pauses  backoff
	failure error     // the latest, until a batch is stored
	since   time.Time // of the first failure
}

// lane returns one of the two lanes of a partition.
func (p *Producer) lane(partition int, delayed bool) *lane {
	i := 2 * partition
	if delayed {
		i++
	}
	if i >= len(p.lanes) {
		p.lanes = append(p.lanes, make([]*lane, i+1-len(p.lanes))...)
	}
	if p.lanes[i] == nil {
		p.lanes[i] = &lane{partition: partition, delayed: delayed}
	}
	return p.lanes[i]
}

// takes reports whether the lane's open batch has room for m.
func (l *lane) takes(m *Message, by placedBy) bool {
	const clash = byHash | despiteKey // placing a batch again could not tell the two apart
	return l.open != nil && l.open.builder.Fits(m, batchBytes) && (l.open.placed|by)&clash != clash
}

// add copies a message into a lane, and returns its batch.
func (p *Producer) add(l *lane, m *Message, by placedBy) *batch {
	if !l.takes(m, by) {
		p.enqueue(l, p.newBatch(l))
		l.open = l.queue[len(l.queue)-1]
	}
	b := l.open
	if by == byHash && b.placed&byHash == 0 {
		b.origin.KeyVersion = p.keys.KeyVersion
		p.hashed++
	}
	b.placed |= by
	b.builder.Add(m)
	size := m.Size()
	b.size, p.buffered, p.unsealed = b.size+size, p.buffered+size, p.unsealed+size
	if full := p.fullRound(); p.unsealed >= full && p.unsealed-size < full {
		for _, k := range p.links {
			k.wake.ring()
		}
	}
	return b
}

func (p *Producer) enqueue(l *lane, b *batch) {
	p.sealFull(l)
	b.lane = l
	l.queue = append(l.queue, b)
	p.schedule(l)
}

// sealFull closes a lane's open batch, which then leaves without waiting for a round.
func (p *Producer) sealFull(l *lane) {
	if l.open == nil {
		return
	}
	p.seal(l)
	if l.listed {
		l.link.wake.ring()
	}
}

func (p *Producer) seal(l *lane) {
	l.open.origin.Producer, l.open.origin.Serial = p.id, p.serial+1
	p.serial += uint64(l.open.builder.Count())
	p.unsealed -= l.open.size - batchOverhead
	l.open = nil
}

// schedule lists a lane with its master's link, if it has anything to send.
func (p *Producer) schedule(l *lane) {
	if l.listed || l.stalled || l.unanswered == len(l.queue) || p.ctx.Err() != nil {
		return
	}
	if l.unanswered == 0 {
		addr, err := p.route.master(l.partition)
		if err != nil {
			p.stall(l, err)
			return
		}
		l.link = p.linkTo(addr)
	}
	l.listed = true
	l.link.ready = append(l.link.ready, l)
	if l.queue[l.unanswered].origin.Serial != 0 {
		l.link.wake.ring()
	}
}

// nextToSend returns the batch that may be sent now, if any.
func (l *lane) nextToSend() *batch {
	if l.stalled || l.unanswered == len(l.queue) || l.unanswered == protocol.MaxInFlight {
		return nil
	}
	b := l.queue[l.unanswered]
	if b.writing {
		return nil
	}
	// A batch cannot be chained across the gap that a moved or expired one has left.
	if l.unanswered > 0 {
		previous := l.queue[l.unanswered-1].origin.Sequence
		if b.origin.Sequence != previous+1 && (b.origin.Sequence != 0 || previous != l.sequence) {
			return nil
		}
	}
	return b
}

// launch numbers the batch that nextToSend returned.
func (l *lane) launch(b *batch) {
	if b.origin.Sequence == 0 {
		l.sequence++
		b.origin.Sequence = l.sequence
	}
	b.origin.Chained = l.unanswered > 0
	b.state, b.writing = inFlight, true
	l.unanswered++
}

// answered handles the reply to a batch, or the loss of its connection.
func (p *Producer) answered(b *batch, receipt protocol.Receipt, err error) {
	l := b.lane
	l.unanswered--
	b.state = queued
	switch {
	case l.stalled:
		// It is sent again behind the one that failed; if it is stored, the broker will say where.
		b.maybeStored = b.maybeStored || err == nil
		b.unhold()
	case err == nil:
		l.failure, l.pauses, b.receipt = nil, backoff{}, receipt
		p.dequeueFirst(l)
		p.finish(b)
	case retriable(err) || errors.Is(err, ErrNoTopic) || errors.Is(err, ErrNoPartition):
		b.unhold()
		p.stall(l, err)
	default:
		p.dequeueFirst(l)
		p.fail(b, err)
	}
	p.schedule(l)
	if l.listed && l.link.holds == 0 {
		l.link.wake.ring()
	}
}

func (p *Producer) dequeueFirst(l *lane) {
	if l.queue[0].placed&byHash != 0 {
		p.hashed--
	}
	l.queue = shift(l.queue)
}

// dequeueIf removes the wanted batches that are not in flight, and gives them to take, oldest
// first.
func (p *Producer) dequeueIf(l *lane, wanted func(*batch) bool, take func(*batch)) {
	l.queue = slices.DeleteFunc(l.queue, func(b *batch) bool {
		if b.state == inFlight || b.writing || !wanted(b) {
			return false
		}
		if b == l.open {
			p.seal(l)
		}
		if b.placed&byHash != 0 {
			p.hashed--
		}
		take(b)
		return true
	})
}

// stall stops a lane until the steward lets it try again.
func (p *Producer) stall(l *lane, cause error) {
	now := time.Now()
	if l.failure == nil {
		l.since = now
		p.client.log.Warn("publish failed; retrying", "topic", p.topic, "partition", l.partition, "error", cause)
	}
	l.stalled, l.failure, l.retryAt = true, cause, now.Add(l.pauses.next())
	if errors.Is(cause, protocol.Sequence) {
		return
	}
	if !errors.Is(cause, protocol.StaleKeys) && p.route.has(l.partition) {
		p.shun(p.route.Shards[l.partition], now)
	}
	p.route.expire()
	p.wakeRouter.ring()
}
