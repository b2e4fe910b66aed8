package nats

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/engine"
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

// nextPull brings to the front a pull whose client is there and keeps up, or returns nil.
func (c *consumer) nextPull() *pull {
	for range len(c.waiting) {
		p := c.waiting[0]
		to := c.listenerOf(p)
		if to != nil && to.unsent() < haulSize {
			return p
		}
		if c.waiting = c.waiting[1:]; to == nil {
			c.end(p, nil)
		} else {
			c.waiting = append(c.waiting, p)
		}
	}
	return nil
}

// serve gives one pull its share of the messages, or waits for some until something else is due.
func (c *consumer) serve(ctx context.Context, stirred <-chan struct{}) error {
	wait := c.nextReview - c.now()
	p := c.nextPull()
	if p == nil {
		if len(c.waiting) > 0 {
			wait = min(wait, time.Millisecond) // for a client to take what it has been sent
		}
		c.sleep(ctx, stirred, wait)
		return nil
	}
	if c.outbox.flush(); c.impatient {
		wait = 0
	}
	config, end := &c.record.Load().Config, c.stream.partition.Log.Committed()
	haul, err := c.member.Take(ctx, engine.Want{
		Max: min(p.Batch, c.share(end)), MaxBytes: p.haulBytes(), Lease: config.AckWait, Wait: wait, Interrupt: stirred,
	})
	if haul.Count > 0 {
		return c.deliver(p, haul, config.AckPolicy == ackNone)
	}
	if err != nil || haul.Expired > 0 || haul.Damaged > 0 {
		return err
	}
	if haul.Reason == "" {
		c.caughtUp(end)
	}
	if c.impatient {
		c.impatient = false
		c.waiting = slices.DeleteFunc(c.waiting, func(p *pull) bool {
			if p.impatient() {
				c.end(p, statusHeader(noMessages))
			}
			return p.impatient()
		})
	}
	return nil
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
