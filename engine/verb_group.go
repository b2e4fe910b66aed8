package engine

import (
	"context"

	"github.com/imagomq/imago/protocol"
)

// ledTopic finds the topic that the request names, on a broker that is a master.
func (r *Request) ledTopic() (*Term, *Topic, error) {
	t, err := r.Topic()
	if err != nil {
		return nil, nil, err
	}
	term, err := r.broker.Term()
	return term, t, err
}

// group finds the group that the request names.
func (r *Request) group(ctx context.Context) (*Group, error) {
	term, t, err := r.ledTopic()
	if err != nil {
		return nil, err
	}
	return term.Group(ctx, t, string(r.Args[1]))
}

func groupList(ctx context.Context, r *Request) error {
	term, err := r.broker.Term()
	if err != nil {
		return err
	}
	topics := r.broker.Topics()
	if len(r.Args) > 0 {
		t, err := r.Topic()
		if err != nil {
			return err
		}
		topics = []*Topic{t}
	}
	user, count := r.Session.User(), uint64(0)
	for _, t := range topics {
		if !user.May(protocol.RightAny, t.Name) {
			continue
		}
		list, err := term.Groups(ctx, t)
		if err != nil && t.Err() == nil {
			return err
		}
		for _, g := range list {
			report, err := g.Report()
			if err != nil {
				continue // it has just been deleted, or the term has ended
			}
			report.Cursors, count = nil, count+1
			if err := SendRow(r, report); err != nil {
				return err
			}
		}
	}
	r.OK = r.OK.Uint("count", count)
	return term.Err()
}

func groupInfo(ctx context.Context, r *Request) error {
	g, err := r.group(ctx)
	if err != nil {
		return err
	}
	report, err := g.Report()
	if err != nil {
		return err
	}
	return SendRow(r, report)
}

// groupSeek answers with the count of partitions on this shard whose cursors it moved.
func groupSeek(ctx context.Context, r *Request) error {
	o := r.Operands()
	number := o.Int("partition", anyPartition, 0, protocol.MaxPartitions)
	to, err := protocol.ParsePosition(string(r.Args[2]))
	if o.Fail("the position", err); o.Err() != nil {
		return o.Err()
	}
	g, err := r.group(ctx)
	if err != nil {
		return err
	}
	partitions := g.Topic.Local()
	if number != anyPartition {
		p, err := g.Topic.Partition(number)
		if err != nil {
			return err
		}
		if partitions = nil; p.IsLocal() {
			partitions = []*Partition{p}
		}
	}
	r.OK = r.OK.Uint("count", uint64(len(partitions)))
	return g.seek(ctx, o.Text("member"), partitions, to)
}

func groupDelete(ctx context.Context, r *Request) error {
	if name, ok := r.Option("member"); ok {
		g, err := r.group(ctx)
		if err != nil {
			return err
		}
		return g.forget(string(name))
	}
	term, t, err := r.ledTopic()
	if err != nil {
		return err
	}
	return term.DeleteGroup(ctx, t, string(r.Args[1]))
}

func groupRedrive(ctx context.Context, r *Request) error {
	g, err := r.group(ctx)
	if err != nil {
		return err
	}
	count, err := g.redrive()
	r.OK = r.OK.Uint("count", count)
	return err
}
