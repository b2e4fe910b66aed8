package engine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// lookPatience is how long a group that is known here waits for the cluster's word on it.
const lookPatience = 500 * time.Millisecond

// findGroup returns no group if there is none. One that is known here is used even if the cluster is
// silent.
func (t *Term) findGroup(ctx context.Context, topic *Topic, name string) (*topicGroups, *Group, error) {
	if err := protocol.CheckName("group", name); err != nil {
		return nil, nil, err
	}
	tg, err := t.groups.of(ctx, topic)
	if err != nil {
		return nil, nil, err
	}
	known := tg.known(name)
	if known != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookPatience)
		defer cancel()
	}
	g, err := tg.reconcile(ctx, name, known)
	if err != nil && known != nil && known.Err() == nil {
		return tg, known, nil
	}
	return tg, g, err
}

// CheckGroups asks the cluster about each of a topic's groups, and drops those whose definition has gone
// or been replaced. One that was made before the broker joined the cluster is defined there instead.
func (t *Term) CheckGroups(ctx context.Context, topic *Topic) error {
	list, err := t.Groups(ctx, topic)
	for _, g := range list {
		if _, err := g.set.reconcile(ctx, g.Name, g); err != nil {
			return err
		}
	}
	return err
}

// reconcile returns the group, if any, that the cluster defines under a name. The caller found known
// before this look, so a group that is made meanwhile is never taken for a deleted one.
func (tg *topicGroups) reconcile(ctx context.Context, name string, known *Group) (*Group, error) {
	if !tg.term.broker.clustered() {
		return known, nil
	}
	var proposal *group.Definition
	if known != nil && !known.Definition().Registered {
		proposal = new(known.Definition())
	}
	standing, err := tg.define(ctx, name, proposal)
	if err != nil {
		return nil, err
	}
	if known != nil && standing != nil && standing.ID == known.Definition().ID {
		if proposal == nil {
			return known, nil
		}
		return known, known.commit(func() error {
			known.machine.Amend(known.machine.Definition().Policy, true)
			return nil
		})
	}
	if known != nil {
		if _, err := tg.drop(known); err != nil {
			return nil, err
		}
	}
	if standing == nil {
		return nil, nil
	}
	return tg.install(*standing)
}

// define is Cluster.DefineGroup, with definitions as JSON.
func (tg *topicGroups) define(ctx context.Context, name string, proposal *group.Definition) (standing *group.Definition, err error) {
	var data []byte
	if proposal != nil {
		proposal.Registered = tg.term.broker.clustered()
		if data, err = json.Marshal(proposal); err != nil {
			return nil, err
		}
	}
	if data, err = tg.term.broker.cluster.DefineGroup(ctx, tg.topic.ID, name, data); err == nil && data != nil {
		err = json.Unmarshal(data, &standing)
	}
	return standing, err
}
