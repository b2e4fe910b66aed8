package group

import (
	"slices"
	"time"
)

// NextTick is when Tick is next needed, or Never. The tick may find that nothing is due after all.
func (g *Group) NextTick() time.Duration { return g.wake }

// Tick lets leases lapse, retries fall due and silent members leave. Nothing else does.
func (g *Group) Tick(now time.Duration) {
	if now < g.wake {
		return
	}
	g.wake = Never
	for c := range g.cursors {
		if c.wake <= now {
			c.wake = Never
			c.lapseLeases(now)
			c.wakeRetries(now)
			c.shrink()
		}
		g.wake = min(g.wake, c.wake)
	}
	for _, m := range g.members {
		switch deadline := m.seen + m.lease; {
		case m.pulls > 0 || m.held > 0:
		case deadline <= now:
			g.Leave(m)
		default:
			g.wake = min(g.wake, deadline)
		}
	}
}

func (c *cursor) schedule(at time.Duration) {
	c.wake, c.group.wake = min(c.wake, at), min(c.group.wake, at)
}

func (c *cursor) lapseLeases(now time.Duration) {
	holds := c.holds
	if !c.shared() {
		holds = holds[:min(1, len(holds))] // the rest wait their turn behind the oldest
	}
	for _, h := range slices.Clone(holds) {
		m := h.member
		if deadline := max(h.since, m.renewed, c.lastAck) + m.lease; deadline > now {
			c.schedule(deadline)
			continue
		}
		c.fail(now, h.Span, Backoff)
		if m.seen+m.lease <= now {
			c.group.setStuck(m, true)
		}
	}
}

func (c *cursor) wakeRetries(now time.Duration) {
	for i := range c.retries {
		switch r := &c.retries[i]; {
		case r.state != retryWaiting:
		case r.due <= now:
			r.state = retryDue
			c.makeReady(r.offset)
		default:
			c.schedule(r.due)
		}
	}
}

// shrink lets go of the memory that a burst left behind.
func (c *cursor) shrink() {
	if c.outstanding == 0 && len(c.retries) == 0 {
		c.open, c.holds, c.ready, c.retries, c.keys = slices.Clone(c.open), nil, nil, nil, keyChains{}
	}
}
