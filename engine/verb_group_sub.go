package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/imagomq/imago/protocol"
)

// defaultWindow is how many messages a SUB may leave unacknowledged.
const defaultWindow = 100

func subscribe(ctx context.Context, r *Request) error {
	m, want, end, err := beginPull(ctx, r)
	if err != nil {
		return err
	}
	s, answered := r.Session, make(chan struct{})
	defer close(answered)
	stream := &Request{Frame: r.Frame, Session: s, broker: r.broker, send: s.Conn.Push}
	if !s.Conn.Go(func(ctx context.Context) {
		defer end()
		<-answered
		stream.feed(ctx, m, want)
	}) {
		end()
		return protocol.Unavailable.Errorf("%d tagged requests and subscriptions are running already; end one", protocol.MaxTagged)
	}
	r.Out = append(r.Out, r.OK.End()...)
	r.Send()
	return ErrAnswered
}

// feed sends a subscription's messages until its member leaves or its client can answer no more.
func (r *Request) feed(ctx context.Context, m *Member, want Want) {
	conn, patience := r.Session.Conn, want.Wait
	for want.Wait = forever; ; r.Out = protocol.Reuse(r.Out) {
		haul, _, err := r.deliver(ctx, m, want, patience)
		r.remark(haul.Expired, "expired before the group read them")
		r.remark(haul.Damaged, "are damaged on disk, and were passed over")
		failed := err != nil && !errors.Is(err, errLeft)
		if failed {
			r.Out = protocol.AppendError(r.Out, r.Tag, refusal(err))
		}
		if r.Send(); failed && r.Tag == 0 {
			conn.Finish() // the error would otherwise pass for the reply to a later request
		}
		if err != nil || haul.empty() {
			return
		}
	}
}

func (r *Request) remark(count uint64, what string) {
	if count > 0 {
		r.Out = protocol.Line(fmt.Appendf(protocol.NewLine(r.Out, r.Tag, protocol.Comment), " %d messages %s", count, what)).End()
	}
}

// forever is a Wait that does not end.
const forever = time.Duration(math.MaxInt64 / 2)
