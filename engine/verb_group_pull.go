package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// pullRequest is the options of a PULL or SUB.
type pullRequest struct {
	spec   GroupSpec
	member string
	topic  protocol.TopicID // that the client has been reading, if it says
	want   Want
}

// readPull checks all that it can before anything is created.
func readPull(r *Request) (ask pullRequest, err error) {
	o := r.Operands()
	out := r.NewOutput(&o)
	ask.member = o.Text("member")
	ask.spec = GroupSpec{
		Mode:   group.Mode(o.Choice("mode", string(group.Ordered), string(group.Shared), string(group.Broadcast))),
		Filter: group.Filter{Tag: o.Text("tag"), Where: o.Text("where")},
		From:   o.Position("from", protocol.Position{Kind: protocol.Last}),
	}
	ask.want = Want{
		Max: out.MaxCount, MaxBytes: out.MaxBytes, batches: out.Batches, ranges: o.Flag("ranges") && out.Batches,
		Wait: o.Duration("wait", 0, protocol.MaxWait), Lease: o.Duration("lease", 0, group.MaxLease),
		allowed: func() error { return r.Session.authorize(r.Frame) },
	}
	if r.Verb == protocol.Sub {
		ask.want.Window = o.Int("window", defaultWindow, 1, group.MaxHeld)
	}
	if o.Has("topic") {
		o.Fail("topic", ask.topic.UnmarshalText(o.Bytes("topic")))
	}
	if o.Has("lease") && ask.want.Lease < group.MinLease {
		o.Fail("lease", fmt.Errorf("the least is %v", group.MinLease))
	}
	joining := r.Session.members.member(r.Frame) == nil
	switch {
	case o.Err() != nil:
		return ask, o.Err()
	case o.Has("member"):
		err = protocol.CheckName("member", ask.member)
	case ask.spec.Mode == group.Broadcast && joining:
		err = protocol.Syntax.Errorf("a broadcast group needs member=<name>, to say whose cursor to use")
	}
	if err == nil && joining {
		_, err = filter.Compile(ask.spec.Filter.Tag, ask.spec.Filter.Where)
	}
	return ask, errors.Join(protocol.CheckName("group", string(r.Args[1])), err)
}

// beginPull joins the group, and returns a function that ends the pull.
func beginPull(ctx context.Context, r *Request) (m *Member, want Want, end func(), err error) {
	ask, err := readPull(r)
	if err != nil {
		return nil, want, nil, err
	}
	seat, release, err := r.Session.members.claim(r.groupName())
	if err != nil {
		return nil, want, nil, err
	}
	var endPull func()
	if m, err = r.Session.members.join(ctx, r, seat, ask); err == nil {
		endPull, err = m.beginPull(ask.want.Lease)
	}
	if err != nil {
		release()
		return nil, want, nil, err
	}
	return m, ask.want, func() { endPull(); release() }, nil
}

func (r *Request) groupName() groupName { return groupName{r.TopicName(), string(r.Args[1])} }

func pull(ctx context.Context, r *Request) error {
	m, want, end, err := beginPull(ctx, r)
	if err != nil {
		return err
	}
	defer end()
	haul, count, err := r.deliver(ctx, m, want, want.Wait)
	if err != nil && !errors.Is(err, errLeft) {
		return err
	}
	counted := protocol.NewLine(nil, r.Tag, protocol.OK)
	joining := r.OK[len(counted):] // such as skipped=
	r.OK = append(counted.Uint("count", uint64(count)), joining...).Text("reason", string(haul.Reason))
	if haul.Expired > 0 {
		r.OK = r.OK.Uint("expired", haul.Expired)
	}
	if haul.Damaged > 0 {
		r.OK = r.OK.Uint("damaged", haul.Damaged)
	}
	if want.batches {
		r.OK = r.OK.Text("topic", m.Group.Topic.ID.String()).Text("mode", string(m.Group.mode)).Uint("returned", haul.returned)
	}
	return nil
}

// deliver takes messages and sends them. A client that can send nothing more may have gone, so its wait
// ends if it holds messages, which others need, and otherwise lasts until patience has run out.
func (r *Request) deliver(ctx context.Context, m *Member, want Want, patience time.Duration) (haul Haul, count int, err error) {
	s, started := r.Session, time.Now()
	if err := s.Conn.WaitForRoom(); err != nil {
		return haul, 0, err
	}
	want.Interrupt = s.Conn.InputEnded()
	haul, err = m.take(ctx, want)
	if err == nil && haul.empty() && isClosed(want.Interrupt) && patience > 0 && !s.members.holding() {
		want.Interrupt, want.Wait = nil, patience-time.Since(started)
		haul, err = m.take(ctx, want)
	}
	if err != nil || haul.Count == 0 {
		return haul, 0, err
	}
	count, err = r.sendHaul(m, haul, want.batches)
	if count > 0 || errors.Is(err, protocol.OutOfRange) || errors.Is(err, protocol.Corrupt) {
		err = nil // the next pull will meet it
	}
	return haul, count, err
}

// sendHaul sends what was granted, and gives back whatever it could not send.
func (r *Request) sendHaul(m *Member, haul Haul, batches bool) (count int, err error) {
	// The scan has just verified these batches.
	out := &Output{request: r, Batches: batches, ClientVerifies: true, MaxCount: math.MaxInt32, MaxBytes: math.MaxInt}
	for i := range haul.Runs {
		run := &haul.Runs[i]
		for len(run.Grants) > 0 {
			if err := out.sendGrants(run); err != nil {
				m.giveBack(haul.Runs[i:])
				return out.Count, err
			}
		}
	}
	return out.Count, nil
}

// sendGrants sends a run's first grant, with any that lie close behind it, and drops from the run what
// it has sent.
func (out *Output) sendGrants(run *Run) error {
	first := run.Grants[0]
	if run.replica != "" {
		run.Grants, out.Count = run.Grants[1:], out.Count+int(first.Len())
		return SendRow(out.request, protocol.Range{
			Partition: run.Partition.Number, From: first.From, Next: first.To, Attempt: first.Attempt, Replica: run.replica,
		})
	}
	const near = 1024 // so a batch is read once, however many grants lie in it
	sel, n := Selection{From: first.From, Until: first.To, Attempt: first.Attempt}, 1
	for ; n < len(run.Grants) && run.Grants[n].Attempt == first.Attempt && run.Grants[n].From-sel.Until < near; n++ {
		sel.Until = run.Grants[n].To
	}
	if grants, offset := run.Grants, first.From; n > 1 {
		sel.Match = func(*protocol.Message) bool { // with no filter, Copy asks once about each message
			if offset == grants[0].To {
				grants = grants[1:]
			}
			offset++
			return offset > grants[0].From
		}
	}
	// What is granted is sent even in a drain. A broken connection ends the copy with an error.
	next, err := out.Copy(context.Background(), run.Partition, sel)
	for len(run.Grants) > 0 && run.Grants[0].From < next {
		if run.Grants[0].From = next; run.Grants[0].To <= next {
			run.Grants = run.Grants[1:]
		}
	}
	return err
}
