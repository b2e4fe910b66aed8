package cluster

import (
	"context"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// A long poll cannot be taken back, and one on each shard could together bring more than max. So the
// shards are asked in turn, and share this much waiting.
const roundWait = 50 * time.Millisecond

// pulled is what the shards have said to one PULL.
type pulled struct {
	count  uint64
	reason group.Reason
	fields []protocol.Option // any others, such as skipped=
	lost   bool              // messages expired or were damaged, which ends a wait too
}

func (y *relay) pull(ctx context.Context, r *engine.Request, local func() error) error {
	o := r.Operands()
	deadline := time.Now().Add(o.Duration("wait", 0, protocol.MaxWait))
	if o.Err() != nil || wantsBatches(r) {
		return local()
	}
	m, request, err := y.claim(r)
	if err != nil {
		return err
	}
	defer y.release(groupKeyOf(r.Frame), m)

	var got pulled
	for wait := time.Duration(0); ; wait = min(roundWait, time.Until(deadline)) {
		err := y.cluster.persist(ctx, r.TopicName(), func() error { return y.pullRound(r, m, request, wait, &got) })
		if err != nil && got.count == 0 {
			return err
		}
		mayBeGone := m.delivered.Load() && isClosed(r.Session.Conn.InputEnded()) // and others need what it holds
		if got.count > 0 || got.lost || mayBeGone || ctx.Err() != nil || !time.Now().Before(deadline) {
			break
		}
		if err := r.Session.User().Check(r.Verb.Right, r.TopicName()); err != nil {
			return err
		}
	}
	if r.OK = r.OK.Uint("count", got.count).Options(got.fields); got.count == 0 {
		r.OK = r.OK.Text("reason", string(got.reason))
	}
	return nil
}

// pullRound asks each shard until one has messages. It fails if none answers.
func (y *relay) pullRound(r *engine.Request, m *relayedMember, request protocol.Frame, wait time.Duration, got *pulled) (err error) {
	shards, answered := y.shardsFor(r.TopicName()), 0
	request = withWait(&request, wait/time.Duration(len(shards)))
	m.turn++
	for i := 0; i < len(shards) && got.count == 0 && !got.lost; i++ {
		shard := shards[(m.turn+i)%len(shards)]
		var master *link
		var ok *protocol.Frame
		if master, err = y.links.to(shard); err == nil {
			ok, err = master.ask(y.links.ctx, request, func(f *protocol.Frame) error {
				m.delivered.Store(true)
				if got.count++; got.count == 1 {
					y.noteJoined(m, shard, master) // an ACK may come before the reply has ended
				}
				r.Out = appendFrame(r.Out, f, r.Tag)
				return r.Pace()
			})
		}
		if err == nil {
			y.noteJoined(m, shard, master)
			got.add(ok, answered == 0)
			answered++
		} else if !y.cluster.mayPass(err, r.TopicName()) {
			return err
		}
	}
	if answered > 0 || got.count > 0 {
		return nil
	}
	return err
}

func (got *pulled) add(ok *protocol.Frame, first bool) {
	fields := ok.Operands()
	// A member is unassigned only if it is so on every shard.
	if reason := group.Reason(fields.Text("reason")); first || reason == group.Unacked || got.reason == group.Unassigned {
		got.reason = reason
	}
	got.lost = got.lost || fields.Has("expired") || fields.Has("damaged")
	for _, field := range ok.Options {
		if !field.Is("count") && !field.Is("reason") {
			got.fields = append(got.fields, field)
		}
	}
}
