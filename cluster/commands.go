package cluster

import (
	"context"
	"math"
	"slices"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

func (c *Cluster) findShard(r *engine.Request) (string, error) {
	name := string(r.Args[0])
	if _, ok := c.Brokers()[name]; !ok {
		return "", protocol.Conflict.Errorf("there is no shard %s in service; CLUSTER STATUS lists them", protocol.Excerpt(name))
	}
	return name, nil
}

// amendShard changes a shard's node by a versioned write.
func (c *Cluster) amendShard(ctx context.Context, name string, change func(shard.Node) (shard.Node, error)) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	for {
		node, err := change(c.view.Shard(name))
		if err != nil {
			return err
		}
		if outcome, err := c.registry.SwapShard(ctx, name, node); outcome != shard.Lost {
			return err
		}
	}
}

func (c *Cluster) answerRemove(ctx context.Context, r *engine.Request) error {
	o := r.Operands()
	id := int(o.Arg(0, math.MaxInt32))
	if err := o.Err(); err != nil {
		return err
	}
	for _, name := range c.view.ShardNames() {
		if node := c.view.Shard(name); node.Mark != shard.Retired && slices.Contains(brokerIDs(node.Roster), id) {
			return c.amendShard(ctx, name, func(node shard.Node) (shard.Node, error) { return node.Remove(id, c.liveMembers()) })
		}
	}
	return protocol.Conflict.Errorf("broker %d is on no shard's roster; CLUSTER STATUS lists them", id)
}

func (c *Cluster) answerElect(ctx context.Context, r *engine.Request) error {
	o := r.Operands()
	id, accepted := int(o.Arg(0, math.MaxInt32)), o.Flag("lose_messages")
	if err := o.Err(); err != nil {
		return err
	}
	live := c.view.Brokers()
	i := slices.IndexFunc(live, func(b registry.Broker) bool { return b.Broker == id })
	if i < 0 {
		return protocol.Conflict.Errorf("broker %d is not running; start it first", id)
	}
	chosen := live[i]
	return c.amendShard(ctx, chosen.Shard, func(node shard.Node) (shard.Node, error) {
		if c.addressOf(node.Master) != "" {
			return node, protocol.Conflict.Errorf("the shard %s has a master; use CLUSTER HANDOVER", chosen.Shard)
		}
		if !accepted {
			return node, protocol.Conflict.Errorf("every acknowledged message that broker %d lacks will be lost for good, on all brokers, and "+
				"its offset used again. Brokers %v have them all; if none of those can be started, repeat with lose_messages=true", id, brokerIDs(node.InSync))
		}
		c.logger.Warn("forcing an election, by an operator's command", "shard", chosen.Shard, "master", id)
		return node.Force(chosen.Member), nil
	})
}
