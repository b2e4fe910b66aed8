package nats

import (
	"errors"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// A consumer takes at most so much at once, and waits for a client that has haulSize bytes unsent.
const haulSize, haulCount = 1 << 20, 4096

func (p *pull) haulBytes() int {
	if p.sized {
		return min(p.MaxBytes, haulSize)
	}
	return haulSize
}

// progress is what JetStream shows of a consumer and a group does not keep. It starts afresh, from
// the oldest unfinished message, with each term.
type progress struct {
	sequence  uint64 // counts deliveries
	delivered uint64 // the offset after the newest message that was delivered

	// matching is how many messages in ahead pass the filter. None of them has been delivered.
	filter   *filter.Filter
	ahead    group.Span
	matching uint64
}

func (p *progress) restartAt(offset uint64) {
	p.ahead, p.matching = group.Span{From: offset, To: offset}, 0
}

// recount brings matching up to date, by reading what is new if there is a filter.
func (p *progress) recount(st *stream) {
	bounds := st.partition.Log.Bounds()
	if bounds.First > p.ahead.From {
		p.restartAt(bounds.First)
	}
	fresh := group.Span{From: p.ahead.To, To: max(p.ahead.To, bounds.Committed)}
	if p.ahead.To = fresh.To; p.filter == nil {
		p.matching = p.ahead.Len()
		return
	}
	// The count stops at damage, which the delivery reports.
	matcher := p.filter.Matcher()
	_ = st.each(fresh.From, fresh.To, func(_ uint64, _ int64, m *protocol.Message) {
		if matcher.Match(m) {
			p.matching++
		}
	})
}

// pendingAfter is how many messages will not have been delivered once this one has.
func (p *progress) pendingAfter(offset uint64) uint64 {
	switch {
	case offset < p.ahead.From:
		return p.matching
	case p.filter == nil:
		return group.Span{From: offset + 1, To: p.ahead.To}.Len()
	default:
		return max(p.matching, 1) - 1
	}
}

func (p *progress) noteDelivery(offset uint64) {
	p.matching, p.ahead.From = p.pendingAfter(offset), max(p.ahead.From, offset+1)
	p.sequence, p.delivered = p.sequence+1, max(p.delivered, offset+1)
}

// caughtUp notes that nothing below an offset is left to deliver, whoever took it.
func (c *consumer) caughtUp(offset uint64) {
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	if offset >= c.ahead.To {
		c.restartAt(offset)
	}
}

// share spreads a short backlog over all the waiting pulls.
func (c *consumer) share(end uint64) int {
	if len(c.waiting) == 1 {
		return haulCount
	}
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	backlog := min(group.Span{From: c.ahead.From, To: end}.Len(), uint64(c.record.Load().Config.window()))
	return min(max(1, int(backlog)/len(c.waiting)), haulCount)
}

// deliver sends a haul to the first of the waiting pulls, and gives back what that does not take.
func (c *consumer) deliver(p *pull, haul engine.Haul, finish bool) (failure error) {
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	c.recount(c.stream)
	d := delivery{consumer: c, pull: p}
	for _, run := range haul.Runs {
		for _, grant := range run.Grants {
			sent := group.Span{From: grant.From, To: grant.From}
			if run.Partition.Number != 0 {
				d.over = true // the topic has grown, as the client's next pull will be told
			} else if !d.over && failure == nil {
				sent.To, failure = d.send(grant)
			}
			// These fail only if the group has ended or the lease has lapsed, and then nothing is held.
			if finish {
				_ = c.member.Finish(0, sent)
			}
			if sent.To < grant.To {
				_ = c.member.Release(run.Partition.Number, group.Span{From: sent.To, To: grant.To})
			}
		}
	}
	c.member.Group.Store(nil)

	c.waiting, c.impatient = c.waiting[1:], c.impatient || p.NoWait
	if p.restartHeartbeat(c.now()); d.over {
		c.end(p, d.status)
	} else {
		c.waiting = append(c.waiting, p)
	}
	if errors.Is(failure, protocol.OutOfRange) {
		return nil // the group will notice the expiry
	}
	return failure
}

// delivery is one haul on its way to one pull.
type delivery struct {
	*consumer
	pull   *pull
	over   bool   // the pull takes no more
	status []byte // with which it then ends
}

// send returns the offset after the last message that went out.
func (d *delivery) send(grant group.Grant) (next uint64, err error) {
	if grant.To > d.ackable.Load() {
		d.ackable.Store(grant.To)
	}
	next = grant.From
	err = d.stream.each(grant.From, grant.To, func(offset uint64, unixMilli int64, stored *protocol.Message) {
		if !d.over && d.sendOne(offset, unixMilli, grant.Attempt, stored) {
			next = offset + 1
		}
	})
	return next, err
}

func (d *delivery) sendOne(offset uint64, unixMilli int64, attempt int, stored *protocol.Message) (sent bool) {
	p := d.pull
	d.ackSubject = appendAckSubject(d.ackSubject[:0], d.ackStem,
		[5]uint64{uint64(attempt), offset + 1, d.sequence + 1, uint64(unixMilli) * uint64(time.Millisecond), d.pendingAfter(offset)})
	m := message{subject: p.reply, reply: d.ackSubject, payload: stored.Payload, topic: d.stream.topic.Name}
	m.shown, d.header = d.stream.present(stored, d.header)
	m.header = d.header
	size := len(m.shown) + len(m.reply) + len(m.header) + len(m.payload)
	if p.sized && size > p.MaxBytes {
		d.over, d.status = true, p.unserved(exceedsMaxBytes)
		return false
	}
	if d.over = !d.outbox.send(&m); d.over {
		return false
	}
	d.noteDelivery(offset)
	if p.Batch, p.served = p.Batch-1, true; p.sized {
		p.MaxBytes -= size
	}
	if d.over = p.Batch == 0 || p.sized && p.MaxBytes == 0; d.over && p.MaxBytes > 0 {
		d.status = p.unserved(batchCompleted)
	}
	return true
}
