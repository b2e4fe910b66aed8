package engine

import (
	"context"
	"math"
	"time"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/protocol"
)

func get(ctx context.Context, r *Request) error {
	o := r.Operands()
	number, wait := o.Partition(1), o.Duration("wait", 0, protocol.MaxWait)
	at, err := protocol.ParsePosition(string(r.Args[2]))
	o.Fail("the position", err)
	out := r.NewOutput(&o)
	if err := o.Err(); err != nil {
		return err
	}
	selected, err := filter.Compile(o.Text("tag"), o.Text("where"))
	if err != nil {
		return err
	}
	t, err := r.Topic()
	if err != nil {
		return err
	}
	p, err := t.Partition(number)
	if err != nil {
		return err
	}
	r.broker.preferCurrent(ctx)
	next, err := p.Locate(ctx, at)
	if err != nil {
		return err
	}
	if err := p.checkReachable(ctx, next); err != nil {
		return err
	}

	for deadline := time.Now().Add(wait); ; {
		next, err = out.Copy(ctx, p, Selection{From: next, Until: math.MaxUint64, Filter: selected})
		if at.Kind != protocol.AtOffset && out.Count == 0 && next < p.Log.Bounds().First {
			next = p.Log.Bounds().First // retention got there first, and no offset was asked for
			continue
		}
		if out.Count > 0 {
			break // after an error too, which the next request will meet
		}
		if err != nil {
			return err
		}
		if !p.waitFor(ctx, next, deadline) {
			break
		}
		if err := r.Session.authorize(r.Frame); err != nil {
			return err
		}
	}

	r.OK = r.OK.Uint("count", uint64(out.Count)).Uint("next", next)
	if out.Batches {
		r.OK = r.OK.Text("topic", t.ID.String())
		r.OK = r.OK.Text("replica", r.broker.cluster.ReplicaFor(func() int64 { return p.Backlog(next) }))
	}
	r.OK = r.OK.Uint("end", max(next, p.Log.Committed()))
	return nil
}

// waitFor reports whether the message at offset came before the deadline.
func (p *Partition) waitFor(ctx context.Context, offset uint64, deadline time.Time) bool {
	if !time.Now().Before(deadline) {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return p.Log.Wait(ctx, offset) == nil && ctx.Err() == nil
}
