package imago

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// stewardTick is the grain of retries and timeouts. Nothing that succeeds waits for it.
	stewardTick = 10 * time.Millisecond
	// routerPause is the least time between two requests for the route.
	routerPause = 25 * time.Millisecond
	// suspectAfter is how long a broker may owe a reply before the producer looks for its successor.
	suspectAfter = time.Second
)

// steward looks after the batches that do not simply succeed. It rests while the producer is idle.
func (p *Producer) steward() {
	for {
		select {
		case <-p.wakeSteward:
		case <-p.ctx.Done():
			return
		}
		for p.tend() {
			if !pause(p.ctx, stewardTick) {
				return
			}
		}
	}
}

// tend does what is due, and reports whether there may be more to do.
func (p *Producer) tend() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(p.shunned, func(_ string, until time.Time) bool { return now.After(until) })
	for _, k := range p.links {
		p.watch(k, now)
	}
	overdue := p.pending.first != nil && now.After(p.pending.first.deadline) // none has an earlier one
	for _, l := range p.lanes {
		if l != nil && (overdue || l.stalled) {
			p.expire(l, now)
			p.revive(l, now)
		}
	}
	p.expireMisplaced(now)
	p.respread()
	if !p.route.fresh() {
		p.wakeRouter.ring()
	}
	if p.resting = p.pending.first == nil; p.resting {
		for _, k := range p.links {
			k.heard = true
		}
	}
	return !p.resting
}

// watch drops a link whose broker has been silent for too long, or has been replaced meanwhile.
func (p *Producer) watch(k *link, now time.Time) {
	if k.heard || k.conn != nil && len(k.inFlight) == 0 {
		k.heard, k.quietSince = false, now
	}
	quiet := now.Sub(k.quietSince)
	if quiet > p.config.DeliveryTimeout/2 {
		k.abort(errSilent)
	}
	if quiet < suspectAfter || len(p.route.Brokers) == 0 {
		return
	}
	p.route.expire()
	replaced := true
	for name, shard := range p.route.Brokers {
		if shard.Master == k.addr {
			replaced = false
			p.shun(name, now)
		}
	}
	if replaced {
		k.abort(errSilent)
	}
}

// expire fails a lane's batches that are out of time.
func (p *Producer) expire(l *lane, now time.Time) {
	overdue := func(b *batch) bool { return now.After(b.deadline) }
	if slices.ContainsFunc(l.queue, func(b *batch) bool { return b.state == inFlight && overdue(b) }) {
		l.link.abort(errSilent) // a batch cannot be taken back from a connection that lasts
		return
	}
	p.dequeueIf(l, overdue, func(b *batch) {
		p.fail(b, timeoutError(p.config.DeliveryTimeout, cmp.Or(l.failure, errSilent)))
	})
}

// revive decides what becomes of a stalled lane's batches, once none is in flight.
func (p *Producer) revive(l *lane, now time.Time) {
	if !l.stalled || l.unanswered > 0 || slices.ContainsFunc(l.queue, func(b *batch) bool { return b.writing }) {
		return
	}
	gone := !p.route.has(l.partition)
	switch {
	case errors.Is(l.failure, protocol.StaleKeys):
		// If the route's map is the one refused, the broker may be the one that is behind.
		if p.keysChanged() {
			p.setAside(l)
		}
	case errors.Is(l.failure, protocol.Sequence):
	default:
		if p.keys.ID != p.route.ID || gone && p.keysChanged() {
			p.setAside(l)
		}
		p.divert(l, now)
	}
	if gone {
		p.failQueued(l, p.route.noPartition(l.partition))
	}
	if len(l.queue) == 0 {
		l.stalled, l.failure = false, nil
	} else if !now.Before(l.retryAt) {
		l.stalled = false
		if p.schedule(l); l.listed {
			l.link.wake.ring()
		}
	}
}

// followRoutes fetches the route whenever it is woken.
func (p *Producer) followRoutes() {
	for {
		select {
		case <-p.wakeRouter:
		case <-p.ctx.Done():
			return
		}
		// A producer with nothing to send must not bring a deleted topic back.
		p.mu.Lock()
		create := slices.ContainsFunc(p.lanes, func(l *lane) bool { return l != nil && len(l.queue) > 0 })
		p.mu.Unlock()
		r, err := p.client.fetchRoute(p.ctx, p.topic, create)
		if err == nil {
			p.noteCreated(r)
		}
		p.mu.Lock()
		if err == nil {
			p.reroute(r)
		} else if create && !retriable(err) && p.ctx.Err() == nil {
			p.failUnsent(err)
		}
		p.mu.Unlock()
		pause(p.ctx, routerPause)
	}
}

// reroute adopts a route, and cuts short the pause of each lane that it gives a new master.
func (p *Producer) reroute(r *route) {
	for _, l := range p.lanes {
		if l == nil || !l.stalled {
			continue
		}
		before, _ := p.route.master(l.partition)
		if after, err := r.master(l.partition); err == nil && after != before {
			l.retryAt = time.Time{}
			delete(p.shunned, r.Shards[l.partition])
		}
	}
	p.adopt(r)
}

// failUnsent fails every batch that is not in flight.
func (p *Producer) failUnsent(cause error) {
	for _, l := range p.lanes {
		if l != nil {
			p.failQueued(l, cause)
		}
	}
	for _, b := range p.misplaced {
		p.fail(b, cause)
	}
	p.misplaced = nil
}

func (p *Producer) failQueued(l *lane, cause error) {
	p.dequeueIf(l, func(*batch) bool { return true }, func(b *batch) { p.fail(b, cause) })
}

func (p *Producer) expireMisplaced(now time.Time) {
	p.misplaced = slices.DeleteFunc(p.misplaced, func(b *batch) bool {
		overdue := now.After(b.deadline)
		if overdue {
			p.fail(b, timeoutError(p.config.DeliveryTimeout, protocol.StaleKeys))
		}
		return overdue
	})
}
