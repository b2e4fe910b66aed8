package engine

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// verdict is an ACK, NAK or RELEASE.
type verdict struct {
	verb      *protocol.Verb
	partition int
	span      group.Span
	delay     time.Duration
}

func readVerdict(f *protocol.Frame) (verdict, error) {
	o := f.Operands()
	v := verdict{verb: f.Verb, partition: o.Partition(2), delay: o.Duration("delay", group.Backoff, protocol.MaxDelay)}
	v.span.From = o.Arg(3, math.MaxInt64)
	v.span.To = v.span.From + uint64(o.Int("count", 1, 1, math.MaxInt32))
	return v, o.Err()
}

func (v verdict) give(m *Member) error {
	switch v.verb {
	case protocol.Nak:
		return m.Nak(v.partition, v.span, v.delay)
	case protocol.Release:
		return m.Release(v.partition, v.span)
	default:
		return m.Ack(v.partition, v.span)
	}
}

// answerRun is the answers to one group that arrived together. They share a record and a reply slot.
type answerRun struct {
	group *Group
	conn  protocol.Conn
	tags  []uint64
	slot  protocol.Slot
}

// tryAnswer answers on the loop for a member of this connection. It leaves to answer whatever another
// broker might know better.
func tryAnswer(s *Session, f *protocol.Frame) bool {
	ms := &s.members
	m := ms.member(f)
	if m == nil {
		return false
	}
	v, err := readVerdict(f)
	if err == nil {
		err = v.give(m)
	}
	switch {
	case err == nil:
	case errors.Is(err, protocol.NoPartition) || m.Group.Err() != nil:
		return false
	default:
		s.refuse(f, err)
		return true
	}
	if ms.answers == nil || ms.answers.group != m.Group {
		ms.flush()
		ms.answers = &answerRun{group: m.Group, conn: s.Conn}
	}
	ms.answers.tags = append(ms.answers.tags, f.Tag)
	return true
}

// flush reserves the place in the order of replies of any answers that have gathered, and stores them.
// The session calls it before any other reply.
func (ms *memberships) flush() {
	if run := ms.answers; run != nil {
		const weight = 16
		ms.answers, run.slot = nil, run.conn.Reserve(weight*len(run.tags))
		run.group.Store(run)
	}
}

// Stored implements log.Waiter.
func (run *answerRun) Stored(err error) {
	buf := borrowBuffer()
	defer returnBuffer(buf)
	for _, tag := range run.tags {
		if err != nil {
			*buf = protocol.AppendError(*buf, tag, refusal(err))
		} else {
			*buf = protocol.NewLine(*buf, tag, protocol.OK).End()
		}
	}
	run.slot.Fill(*buf)
}

func answer(ctx context.Context, r *Request) error {
	v, err := readVerdict(r.Frame)
	if err != nil {
		return err
	}
	if t, err := r.Topic(); err == nil {
		if p, err := t.GroupSource(string(r.Args[1]), v.partition); err != nil {
			return err
		} else if !p.IsLocal() {
			return errNotMaster
		}
	}
	m, err := r.member(ctx)
	if err == nil {
		err = v.give(m)
	}
	if err != nil {
		return err
	}
	return m.Group.Sync()
}

// member finds the connection's member of the group that the request names.
func (r *Request) member(ctx context.Context) (*Member, error) {
	m := r.Session.members.member(r.Frame)
	if m != nil && m.Group.Err() == nil {
		return m, nil
	}
	g, err := r.group(ctx)
	switch {
	case err != nil:
		return nil, err
	case m != nil:
		return nil, protocol.Fenced.Errorf("the group %s was made or loaded anew, and took its messages back; drop them and pull again", g.Name)
	}
	return nil, protocol.NotHeld.Errorf("this connection is not a member of %s; answer a message on the connection that pulled it", g.Name)
}

func renew(ctx context.Context, r *Request) error {
	m, err := r.member(ctx)
	if err != nil {
		return err
	}
	return m.Renew()
}

func leave(ctx context.Context, r *Request) error {
	if r.Session.members.leave(r.groupName()) {
		return nil
	}
	_, err := r.group(ctx)
	return err
}
