package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/imagomq/imago/protocol"
)

func topicCreate(ctx context.Context, r *Request) error {
	created := false
	_, _, err := r.broker.ChangeTopic(ctx, r.TopicName(), func(definition *protocol.Topic) error {
		settings, err := definition.Settings.With(r.Frame)
		if created = definition.ID == 0; err == nil && !created && settings != definition.Settings {
			return protocol.Conflict.Errorf("%s exists with other settings; TOPIC INFO shows them, and TOPIC UPDATE changes them", definition.Name)
		}
		definition.Settings = settings
		return err
	})
	r.OK = r.OK.Flag("created", created)
	return err
}

func topicUpdate(ctx context.Context, r *Request) error {
	if r.broker.Settings().Listed[r.TopicName()] {
		return protocol.Conflict.Errorf("%s is in the configuration, which would undo this at the next start; change it there and reload", r.TopicName())
	}
	return r.changeExisting(ctx, func(definition *protocol.Topic) (err error) {
		definition.Settings, err = definition.Settings.With(r.Frame)
		return err
	})
}

func topicRespread(ctx context.Context, r *Request) error {
	return r.changeExisting(ctx, func(definition *protocol.Topic) error {
		r.broker.respread(definition)
		return nil
	})
}

func (r *Request) changeExisting(ctx context.Context, change func(*protocol.Topic) error) error {
	_, _, err := r.broker.ChangeTopic(ctx, r.TopicName(), func(definition *protocol.Topic) error {
		if definition.ID == 0 {
			return errNoTopic(definition.Name)
		}
		return change(definition)
	})
	return err
}

func topicDelete(ctx context.Context, r *Request) error {
	return r.broker.DeleteTopic(ctx, r.TopicName())
}

func topicList(ctx context.Context, r *Request) error {
	r.broker.preferCurrent(ctx)
	topics := r.Session.VisibleTopics()
	for _, t := range topics {
		report := t.Report()
		report.Partitions = nil
		if err := SendRow(r, report); err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("count", uint64(len(topics)))
	return nil
}

// VisibleTopics returns those on which the user has any right, by name.
func (s *Session) VisibleTopics() []*Topic {
	user := s.User()
	return slices.DeleteFunc(s.broker.Topics(), func(t *Topic) bool { return !user.May(protocol.RightAny, t.Name) })
}

func topicInfo(ctx context.Context, r *Request) error {
	t, err := r.Topic()
	if err != nil {
		return err
	}
	r.broker.preferCurrent(ctx)
	return SendRow(r, t.Report())
}

func topicRoute(ctx context.Context, r *Request) error {
	o := r.Operands()
	create := o.Flag("create")
	if err := o.Err(); err != nil {
		return err
	}
	t, err := r.Topic()
	if create && errors.Is(err, protocol.NoTopic) {
		t, err = r.openTopic(ctx)
	}
	if err != nil {
		return err
	}
	return SendRow(r, protocol.Route{Topic: *t.Definition(), Brokers: r.broker.cluster.Brokers()})
}
