package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Ack finishes messages. The member must hold the first and last of s, and all between them that are
// not finished already. In ordered and broadcast modes only the last matters, and all before it are
// acknowledged too. The member is nil for a connection that never joined. An error changes nothing.
func (g *Group) Ack(now time.Duration, m *Member, partition int, s Span) error {
	if g.def.Mode != Shared && !s.empty() {
		s.From = s.To - 1
	}
	c, err := g.checkHeld(now, m, partition, s)
	if err != nil {
		return err
	}
	if !c.shared() {
		s.From, c.lastAck = 0, now
	}
	c.dropHolds(s)
	c.finish(s)
	return nil
}

// Nak spends an attempt of each message in s, which is tried again after delay, or Backoff. In
// ordered and broadcast modes only the first pays, and all after it are taken back; the member
// keeps those before it.
func (g *Group) Nak(now time.Duration, m *Member, partition int, s Span, delay time.Duration) error {
	c, err := g.checkHeld(now, m, partition, s)
	if err == nil {
		c.fail(now, s, min(delay, protocol.MaxDelay))
	}
	return err
}

// Release is Nak for messages that were never tried: it spends nothing and there is no delay.
func (g *Group) Release(now time.Duration, m *Member, partition int, s Span) error {
	c, err := g.checkHeld(now, m, partition, s)
	if err == nil {
		c.giveBack(s)
	}
	return err
}

// Extend starts the lease afresh on some of what the member holds.
func (g *Group) Extend(now time.Duration, m *Member, partition int, s Span) error {
	c, err := g.checkHeld(now, m, partition, s)
	if err != nil {
		return err
	}
	holds := slices.Clone(c.holdsWithin(s))
	c.dropHolds(s)
	for _, h := range holds {
		c.addHold(hold{h.clip(s), m, now})
	}
	return nil
}

// Finish acknowledges stored messages of a shared group, whoever holds them and even if nobody does.
func (g *Group) Finish(partition int, s Span) error {
	c := g.common.byPartition[partition]
	switch {
	case c == nil:
		return notLocal(partition)
	case !c.shared():
		return protocol.Conflict.Errorf("the group %s is %s, so only a message's holder can answer it", g.def.Name, g.def.Mode)
	}
	if s = s.clip(Span{0, g.bounds(partition).To}); !s.empty() {
		c.dropHolds(s)
		c.finish(s)
	}
	return nil
}

func (g *Group) checkHeld(now time.Duration, m *Member, partition int, s Span) (*cursor, error) {
	switch {
	case g.common.byPartition[partition] == nil:
		return nil, notLocal(partition)
	case m == nil:
		return nil, protocol.NotHeld.Errorf("this connection is not a member of %s; answer a message on the connection that pulled it", g.def.Name)
	case m.gone:
		return nil, g.errGone()
	}
	g.touch(now, m)
	c := m.reader.byPartition[partition]
	holds, held := c.holdsWithin(s), uint64(0)
	for _, h := range holds {
		if h.member != m {
			return nil, protocol.Fenced.Errorf("offset %d of partition %d is now with the member %s; drop it and pull again",
				max(h.From, s.From), partition, h.member.name)
		}
		held += h.clip(s).Len()
	}
	if held > 0 && holds[0].From <= s.From && s.To <= holds[len(holds)-1].To && held == c.open.count(s) {
		return c, nil
	}
	if g.ensureAssigned(); c.owner != nil && c.owner != m && (len(c.holds) == 0 || c.holds[0].member != m) {
		return nil, protocol.Fenced.Errorf("partition %d now belongs to the member %s; drop its messages and pull again", partition, c.owner.name)
	}
	if s.Len() > 1 {
		return nil, protocol.NotHeld.Errorf("this member does not hold all of offsets %d to %d of partition %d; answer only what it holds",
			s.From, s.To-1, partition)
	}
	return nil, protocol.NotHeld.Errorf("this member does not hold offset %d of partition %d: it was answered already, taken back or never delivered",
		s.From, partition)
}

// fail takes back held messages that were tried in vain.
func (c *cursor) fail(now time.Duration, s Span, delay time.Duration) {
	if !c.shared() {
		c.giveBack(s)
		c.spendAttempt(now, s.From, delay)
		return
	}
	holds := slices.Clone(c.holdsWithin(s))
	c.dropHolds(s)
	for _, h := range holds {
		for part := h.clip(s); !part.empty(); part.From++ {
			c.spendAttempt(now, part.From, delay)
		}
	}
}

func (c *cursor) spendAttempt(now time.Duration, offset uint64, delay time.Duration) {
	r := retry{offset: offset, attempts: 1, state: retryWaiting}
	if earlier := c.retriesWithin(One(offset)); len(earlier) > 0 {
		r.attempts += earlier[0].attempts
	}
	policy := &c.group.def.Policy
	spent := delay == GiveUp || int(r.attempts) >= cmp.Or(policy.MaxAttempts, c.group.topic.MaxAttempts)
	switch {
	case spent && policy.Discard:
		c.finish(One(offset))
		return
	case spent:
		r.state = retryDying
		c.group.intendMove(c, r)
	case delay == 0, delay < 0 && policy.NoBackoff:
		r.state = retryDue
	case delay < 0:
		r.due = now + backoff(int(r.attempts))
	default:
		r.due = now + delay
	}
	c.setRetry(r)
	c.makeReady(offset)
	c.failed.add(One(offset))
	c.noteChange()
}
