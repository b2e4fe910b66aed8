package cluster

import (
	"context"
	"encoding/hex"
	"errors"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// runRepairs mends damaged ranges with the copies of the shard's other brokers.
func (c *Cluster) runRepairs() {
	for c.ctx.Err() == nil {
		pending := c.repairs.pendingRanges()
		for _, d := range pending {
			c.repair(d)
		}
		if len(pending) > 0 {
			pause(c.ctx, c.lag()/4)
			continue
		}
		select {
		case <-c.repairs.found:
		case <-c.ctx.Done():
		}
	}
}

func (c *Cluster) repair(d damage) {
	l, from, allAnswered := c.broker.Store().Find(d.Log), d.First, true
	if l != nil {
		from = max(from, l.Bounds().First)
	}
	repaired := func() bool { return l == nil || from >= min(d.Next, l.Bounds().Written) }
	for _, member := range c.view.Shard(c.options.Shard).InSync {
		if member == c.self || repaired() {
			continue
		}
		var err error
		from, err = c.fetch(c.addressOf(member), l, from, d.Next)
		lacksIt := errors.Is(err, protocol.Corrupt) || errors.Is(err, protocol.OutOfRange) || errors.Is(err, log.ErrNotNext)
		allAnswered = allAnswered && (err == nil || lacksIt)
	}
	switch {
	case repaired():
		c.logger.Info("repaired damage from another broker", "log", d.Log.String(), "first", d.First, "next", d.Next)
		c.repairs.settle(d, true)
	case allAnswered:
		c.logger.Error("no broker has a sound copy of the damage", "log", d.Log.String(), "first", from, "next", d.Next)
		c.repairs.settle(d, false)
	}
}

// fetch repairs from one broker as much as it can, and returns how far it got.
func (c *Cluster) fetch(address string, l *log.Log, from, until uint64) (uint64, error) {
	p, err := c.dial(c.ctx, address)
	if err != nil {
		return from, err
	}
	defer p.close()
	defer context.AfterFunc(c.ctx, p.close)()
	p.silence = c.patience()
	for err == nil && from < until {
		request := protocol.NewLine(nil, 0, protocol.Fetch).Arg(hex.EncodeToString(l.ID().Append(nil))).Number(from).End()
		_, err = p.ask(request, func(f *protocol.Frame) error {
			for data := f.Payload; len(data) > 0 && from < until; {
				b, ok := protocol.FirstBatch(data)
				if !ok || !b.BodyIntact() || b.Next() <= from {
					return errBadStream
				}
				if !holdsEpoch(l, b) {
					return log.ErrNotNext
				}
				if err := l.Repair(b); err != nil {
					return err
				}
				from, data = b.Next(), data[len(b):]
			}
			return nil
		})
	}
	return from, err
}

// holdsEpoch reports whether another broker's batch can be the one that this log had at that offset.
// Damage may have hidden the start of an epoch, so any will do for an offset that is committed.
func holdsEpoch(l *log.Log, b protocol.Batch) bool {
	return b.Next() <= l.Committed() || epochAt(l, b.Offset()) == b.Epoch()
}

// answerFetch sends another broker some of a log.
func (c *Cluster) answerFetch(_ context.Context, r *engine.Request, _ *peerSession) error {
	o := r.Operands()
	from := o.Arg(1, 1<<63)
	encoded, _ := hex.DecodeString(string(r.Args[0]))
	id, ok := log.DecodeID(encoded)
	if !ok || o.Err() != nil {
		return protocol.Syntax.Errorf("write it as %s", r.Verb.Usage())
	}
	l := c.broker.Store().Find(id)
	if l == nil || from >= l.Bounds().Written {
		return protocol.OutOfRange.Errorf("this broker does not have offset %d", from)
	}
	return l.ReadWritten(from, l.Bounds().Written, sendStep, func(run log.Run) error {
		r.Out = protocol.NewLine(r.Out, r.Tag, protocol.Stream).Size(len(run))
		r.Send(run, []byte(protocol.LineEnd))
		return nil
	})
}
