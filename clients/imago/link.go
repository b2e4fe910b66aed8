package imago

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// smallWrite is a size that an idle socket takes without blocking.
	smallWrite = 16 << 10
	// smallBatch is a size that is cheaper to copy than to give a slice of its own.
	smallBatch = 2 << 10
)

// link is a producer's connection to one broker, for as long as that lasts. It is not shared, so the
// broker's back-pressure slows nothing else.
//
// Full batches leave at once. Open ones leave together in a round, and the next round waits until
// that one is answered or is itself full. So an idle link sends a message at once, and a busy one makes
// batches as large as it needs, however many partitions and goroutines there are.
type link struct {
	addr  string
	conn  *conn // nil while dialling
	abort context.CancelCauseFunc
	wake  bell

	ready    []*lane  // those with something to send
	inFlight []*batch // in the order of their replies
	holds    int      // batches of the last round that are unanswered, or whose callers are waking

	heard      bool // a reply came since the steward last looked
	quietSince time.Time

	// One goroutine writes at a time, and owns what follows.
	writing, missed bool
	written         chan struct{} // if run waits, closed when the write ends
	round           []*batch
	lines           []byte
	parts, unsent   net.Buffers
}

// linkTo returns the link to a broker, starting one if there is none.
func (p *Producer) linkTo(addr string) *link {
	k := p.links[addr]
	if k == nil {
		k = &link{addr: addr, wake: newBell(), quietSince: time.Now()}
		var ctx context.Context
		ctx, k.abort = context.WithCancelCause(p.ctx)
		p.links[addr] = k
		p.linked.Go(func() { p.unlink(k, p.runLink(ctx, k)) })
	}
	return k
}

// runLink dials, and then writes whenever it is woken. It returns why the connection ended.
func (p *Producer) runLink(ctx context.Context, k *link) error {
	defer k.abort(nil)
	cn, err := p.client.dial(ctx, k.addr, func(f *protocol.Frame) error { return p.receive(k, f) })
	if err != nil && ctx.Err() != nil {
		return connectionError(k.addr, context.Cause(ctx))
	}
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { cn.drop(context.Cause(ctx)) })()
	p.mu.Lock()
	k.conn = cn
	p.mu.Unlock()
	for {
		p.mu.Lock()
		p.writeAndUnlock(k)
		select {
		case <-k.wake:
		case <-cn.done:
			return cn.err()
		}
	}
}

// dispatchAndUnlock sends the batch that a message has just opened, if its link is idle. The caller
// writes it itself when that cannot block, which saves a hand-off.
func (p *Producer) dispatchAndUnlock(b *batch) {
	l := b.lane
	if k := l.link; b.builder.Count() == 1 && l.listed && k.holds == 0 {
		if len(k.inFlight) == 0 && len(k.ready) == 1 && len(l.queue) == 1 && b.size < smallWrite {
			p.writeAndUnlock(k)
			return
		}
		k.wake.ring()
	}
	p.mu.Unlock()
}

// writeAndUnlock sends all that may leave now, in one system call.
func (p *Producer) writeAndUnlock(k *link) {
	defer p.mu.Unlock()
	if k.writing || k.conn == nil {
		k.missed = true
		return
	}
	if p.gather(k); len(k.round) == 0 {
		return
	}
	k.writing, k.missed = true, false
	p.mu.Unlock()
	k.write(p.topic, p.config.Compression)
	p.mu.Lock()
	k.writing = false

	for _, b := range k.round {
		if b.writing = false; b.state == queued {
			p.schedule(b.lane)
		}
		b.recycle()
	}
	clear(k.round)
	k.round = k.round[:0]
	if k.missed {
		k.wake.ring()
	}
	if k.written != nil {
		close(k.written)
	}
}

// fullRound is small enough that the producer fills one round while the broker works on others.
func (p *Producer) fullRound() int { return max(p.config.BufferBytes/4, batchBytes+1) }

// gather fills k.round from the ready lanes.
func (p *Producer) gather(k *link) {
	newRound := k.holds == 0 || p.unsealed >= p.fullRound()
	k.ready = slices.DeleteFunc(k.ready, func(l *lane) bool {
		for b := l.nextToSend(); b != nil; b = l.nextToSend() {
			if b == l.open {
				if !newRound {
					return false
				}
				p.seal(l)
				b.holds = k
				k.holds++
			}
			l.launch(b)
			k.round = append(k.round, b)
		}
		l.listed = false
		return true
	})
	k.inFlight = append(k.inFlight, k.round...)
}

// write sends k.round. It runs without the producer's lock.
func (k *link) write(topic string, codec protocol.Codec) {
	lines, start := protocol.Reuse(k.lines), 0
	for _, b := range k.round {
		encoded := b.encode(codec)
		encoded.SetOrigin(b.origin)
		lines = protocol.NewLine(lines, 0, protocol.BatchPub).Arg(topic).Number(uint64(b.lane.partition)).Size(len(encoded))
		if len(encoded) < smallBatch {
			lines = append(lines, encoded...)
		} else {
			k.parts, start = append(k.parts, lines[start:], encoded), len(lines)
		}
		lines = append(lines, protocol.LineEnd...)
	}
	k.parts = append(k.parts, lines[start:])
	k.unsent = k.parts
	if _, err := k.unsent.WriteTo(k.conn.socket); err != nil {
		k.conn.drop(err)
	}
	clear(k.parts)
	k.lines, k.parts = lines, k.parts[:0]
}

// receive handles the reply to the oldest batch in flight.
func (p *Producer) receive(k *link, f *protocol.Frame) error {
	var receipt protocol.Receipt
	var err error
	switch {
	case f.Err != nil:
		err = f.Err
	case f.Verb != protocol.OK:
		return unexpected(f)
	default:
		if receipt, err = protocol.ParseReceipt(f); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(k.inFlight) == 0 {
		return unexpected(f)
	}
	b := k.inFlight[0]
	k.inFlight, k.heard = shift(k.inFlight), true
	b.maybeStored = b.maybeStored || f.Err != nil && f.Err.MaybeStored
	p.answered(b, receipt, err)
	return nil
}

// unlink takes back the batches and lanes of a link that has ended.
func (p *Producer) unlink(k *link, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for k.writing {
		written := make(chan struct{})
		k.written = written
		p.mu.Unlock()
		<-written
		p.mu.Lock()
		k.written = nil
	}
	delete(p.links, k.addr)
	for _, b := range k.inFlight {
		b.state, b.maybeStored = queued, true
		b.unhold()
	}
	for _, l := range p.lanes {
		if l == nil || l.link != k {
			continue
		}
		l.link, l.listed, l.unanswered = nil, false, 0
		switch {
		case len(l.queue) == 0 || p.ctx.Err() != nil:
		case retriable(cause):
			p.stall(l, cause)
			if errors.Is(cause, errSilent) && k.quietSince.Before(l.since) {
				l.since = k.quietSince
			}
		default:
			p.failQueued(l, cause)
		}
	}
}
