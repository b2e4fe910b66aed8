package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

func (c *Cluster) answerRetire(ctx context.Context, r *engine.Request) error {
	name, err := c.findShard(r)
	if err != nil {
		return err
	}
	if !c.leads(name) {
		return c.askOnce(ctx, r, name)
	}
	o := r.Operands()
	consumed, cancel := o.Flag("consumed"), o.Flag("cancel")
	if err := o.Err(); err != nil {
		return err
	}
	if cancel {
		return c.markShard(ctx, "")
	}
	if !slices.ContainsFunc(c.Shards(), func(other string) bool { return other != name }) {
		return protocol.Conflict.Errorf("%s is the only shard in service", name)
	}
	if err := c.markShard(ctx, shard.Draining); err != nil {
		return err
	}
	for _, t := range c.broker.Topics() {
		if err := c.checkDrained(ctx, t, consumed); err != nil {
			return protocol.Conflict.Errorf("the shard now takes nothing new, and is not yet drained: %v; then repeat this", err)
		}
	}
	for _, t := range c.broker.Topics() {
		_, _, err := c.broker.ChangeTopic(ctx, t.Name, func(definition *protocol.Topic) error {
			if definition.ID != t.ID {
				return protocol.Unavailable.Errorf("%s was deleted meanwhile; repeat this", t.Name)
			}
			for number, holder := range definition.Shards {
				if holder == name {
					definition.Shards[number] = protocol.Retired
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return c.markShard(ctx, shard.Retired)
}

// markShard marks this broker's shard, and returns once the routes here show it.
func (c *Cluster) markShard(ctx context.Context, mark shard.Mark) error {
	err := c.amendShard(ctx, c.options.Shard, func(node shard.Node) (shard.Node, error) {
		node.Mark = mark
		return node, nil
	})
	if err != nil {
		return err
	}
	return c.viewChanged.Wait(ctx, func() bool {
		route, serving := c.Brokers()[c.options.Shard]
		return !serving || mark != shard.Retired && route.Draining == (mark == shard.Draining)
	})
}

// checkDrained says what this shard still has of a topic that anyone may want.
func (c *Cluster) checkDrained(ctx context.Context, t *engine.Topic, consumed bool) error {
	for _, p := range t.Local() {
		if slices.Contains(t.Definition().Keyed, p.Number) {
			return fmt.Errorf("keys of %s still go to it, so send TOPIC RESPREAD %[1]s", t.Name)
		}
	}
	term, err := c.broker.Term()
	if err != nil {
		return err
	}
	for _, l := range c.broker.Store().Logs() { // so that what was on its way in is counted
		if l.ID().Topic == t.ID {
			if err := term.Settle(ctx, l); err != nil {
				return err
			}
		}
	}
	switch report := t.Report(); {
	case report.Delayed > 0:
		return fmt.Errorf("%d delayed messages of %s are not yet due, so wait for them", report.Delayed, t.Name)
	case report.Messages == 0:
		return nil
	case !consumed:
		return fmt.Errorf("it holds messages of %s, so wait for them to expire, or add consumed=true to drop what all groups have acknowledged", t.Name)
	}
	return c.checkConsumed(ctx, term, t)
}

// checkConsumed says who may still want this shard's messages of a topic.
func (c *Cluster) checkConsumed(ctx context.Context, term *engine.Term, t *engine.Topic) error {
	names := c.view.GroupNames(t.ID)
	if len(names) == 0 {
		return fmt.Errorf("no group has read its messages of %s, so wait for them to expire", t.Name)
	}
	for _, name := range names {
		g, err := term.Group(ctx, t, name)
		if err != nil {
			return err
		}
		if report, err := g.Report(); err != nil {
			return err
		} else if report.Lag > 0 || len(report.Cursors) == 0 {
			return fmt.Errorf("the group %s has not finished its messages of %s, so wait for it", name, t.Name)
		}
	}
	return nil
}
