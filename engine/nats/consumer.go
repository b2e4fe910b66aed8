package nats

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// consumer serves the pulls of all of a JetStream consumer's clients, as one member of its group, so
// that an ack may come from any connection. Leases, attempts and progress are the group's. It has one
// goroutine, which ends with the group or the term.
type consumer struct {
	server *Server
	term   *engine.Term
	stream *stream // as of the start
	names  string  // "<stream>.<consumer>"
	member *engine.Member
	record atomic.Pointer[consumerRecord]
	began  time.Time

	// ackable is the offset below which acks count, so that a late one for a deleted consumer cannot
	// finish a message that its namesake has yet to deliver.
	ackable atomic.Uint64
	active  atomic.Int64 // the time of the last pull or ack
	pulls   atomic.Int64 // arrived or waiting
	stirred log.Signal

	arrivalMu sync.Mutex
	arrived   []*pull
	farewell  string // once it has ended

	progressMu sync.Mutex // held across reads
	progress

	// These are the goroutine's.
	waiting    []*pull
	impatient  bool          // some pull may be
	nextReview time.Duration // of the waiting pulls
	outbox     outbox
	ackStem    string
	ackSubject []byte
	header     []byte
}

func newConsumer(s *Server, term *engine.Term, st *stream, g *engine.Group, isNew bool) (*consumer, error) {
	record := recordOf(g)
	if record == nil {
		return nil, errNoConsumer
	}
	c := &consumer{server: s, term: term, stream: st, names: st.name + "." + g.Name, began: time.Now(), outbox: outbox{router: &s.router}}
	c.record.Store(record)
	c.ackStem = ackPrefix + c.names
	cursor, err := cursorOf(g)
	if err != nil {
		return nil, err
	}
	definition := g.Definition()
	if c.filter, err = filter.Compile("", definition.Filter.Where); err != nil {
		return nil, err
	}
	c.restartAt(cursor.Offset)
	if c.delivered = cursor.Offset; !isNew {
		c.sequence = cursor.Offset - min(cursor.Offset, definition.Starts[0])
		c.ackable.Store(math.MaxUint64)
	}
	c.member, err = g.Join("", nil)
	return c, err
}

func cursorOf(g *engine.Group) (protocol.CursorReport, error) {
	report, err := g.Report()
	if i := slices.IndexFunc(report.Cursors, func(c protocol.CursorReport) bool { return c.Partition == 0 }); i >= 0 {
		return report.Cursors[i], err
	}
	return protocol.CursorReport{}, errors.Join(err, errUnavailable)
}

func (c *consumer) now() time.Duration { return time.Since(c.began) }

func (c *consumer) noteActivity() { c.active.Store(int64(c.now())) }

// admit returns the status that refuses a pull, if one does.
func (c *consumer) admit(p *pull) (refusal string) {
	c.noteActivity()
	now := c.now()
	if p.expiry = never; p.Expires > 0 {
		p.expiry = now + min(p.Expires, never-now)
	}
	p.restartHeartbeat(now)
	defer c.stirred.Raise()
	c.arrivalMu.Lock()
	defer c.arrivalMu.Unlock()
	if c.farewell != "" {
		return c.farewell
	}
	if c.pulls.Load() >= int64(c.record.Load().Config.MaxWaiting) {
		return tooManyWaiting
	}
	c.pulls.Add(1)
	c.arrived = append(c.arrived, p)
	return ""
}

func (c *consumer) takeArrivals() {
	c.arrivalMu.Lock()
	defer c.arrivalMu.Unlock()
	for _, p := range c.arrived {
		c.nextReview, c.impatient = min(c.nextReview, p.expiry, p.nextBeat), c.impatient || p.NoWait
	}
	c.waiting = append(c.waiting, c.arrived...)
	clear(c.arrived)
	c.arrived = c.arrived[:0]
}

func (c *consumer) run(ctx context.Context) {
	g := c.member.Group
	for g.Err() == nil && ctx.Err() == nil {
		stirred := c.stirred.Next()
		if c.takeArrivals(); c.now() >= c.nextReview {
			c.review(ctx)
		}
		if err := c.serve(ctx, stirred); err != nil && g.Err() == nil && ctx.Err() == nil {
			c.server.broker.Logger().Warn("a NATS consumer cannot read", "consumer", c.names, "error", err)
			c.sleep(ctx, nil, upkeepInterval)
		}
	}
	farewell := leaderChanged
	if err := g.Err(); errors.Is(err, protocol.NoGroup) || errors.Is(err, protocol.NoTopic) {
		farewell = consumerDeleted
	}
	c.arrivalMu.Lock()
	c.farewell = farewell
	c.arrivalMu.Unlock()
	c.takeArrivals()
	for _, p := range c.waiting {
		c.end(p, statusHeader(farewell))
	}
	c.outbox.flush()
}

func (c *consumer) sleep(ctx context.Context, stirred <-chan struct{}, d time.Duration) {
	c.outbox.flush()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-stirred:
	case <-ctx.Done():
	}
}

// end is done with a pull, which the caller takes off the list. The header may be nil.
func (c *consumer) end(p *pull, header []byte) {
	c.pulls.Add(-1)
	c.noteActivity()
	if header != nil {
		c.outbox.respond(p.reply, header, nil)
	}
}

func (c *consumer) listenerOf(p *pull) receiver {
	return c.outbox.listener(p.reply, c.stream.topic.Name)
}

// review ends the pulls that have expired or been abandoned, sends heartbeats, and deletes a consumer
// that has been idle for too long.
func (c *consumer) review(ctx context.Context) {
	now := c.now()
	c.nextReview = now + upkeepInterval
	c.waiting = slices.DeleteFunc(c.waiting, func(p *pull) bool {
		if now >= p.expiry || c.listenerOf(p) == nil {
			c.end(p, p.unserved(requestTimeout))
			return true
		}
		if now >= p.nextBeat {
			p.restartHeartbeat(now)
			c.outbox.respond(p.reply, c.heartbeat(), nil)
		}
		c.nextReview = min(c.nextReview, p.expiry, p.nextBeat)
		return false
	})
	limit := c.record.Load().Config.Inactive
	if limit == 0 || c.pulls.Load() > 0 || c.member.Held() > 0 {
		return
	}
	if left := limit - max(0, now-time.Duration(c.active.Load())); left > 0 {
		c.nextReview = now + min(left, upkeepInterval)
	} else if err := c.term.DeleteGroup(ctx, c.stream.topic, c.member.Group.Name); err != nil && c.member.Group.Err() == nil {
		c.server.broker.Logger().Warn("an idle NATS consumer cannot be deleted yet", "consumer", c.names, "error", err)
	}
}

func (c *consumer) heartbeat() []byte {
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	return statusHeader(fmt.Sprintf("%s\r\nNats-Last-Consumer: %d\r\nNats-Last-Stream: %d", idleHeartbeat, c.sequence, c.delivered))
}
