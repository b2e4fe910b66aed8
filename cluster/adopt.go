package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

var errAdopting = protocol.Unavailable.Errorf("the broker is restoring its topics and groups to ZooKeeper; try again")

// checkAdoptedShard refuses a folder that has lost its membership, and would found another shard than
// the one whose messages it holds.
func (c *Cluster) checkAdoptedShard() error {
	if !c.adopting.Load() {
		return nil
	}
	for _, l := range c.broker.Store().Logs() {
		t := c.broker.TopicByID(l.ID().Topic)
		if t == nil || l.ID().Kind != log.Messages {
			continue
		}
		if p, err := t.Partition(int(l.ID().Partition)); err == nil && !p.IsLocal() && p.Shard != "" {
			return fmt.Errorf("it holds messages of shard %s, not %s; correct cluster.shard", p.Shard, c.options.Shard)
		}
	}
	return nil
}

// adopt gives ZooKeeper the topics and groups of a folder that has founded its shard anew. Until it is
// done, nothing here follows ZooKeeper's lack of them.
func (c *Cluster) adopt() {
	for failures := 0; c.adopting.Load() && pause(c.ctx, retryAfter(failures)); failures++ {
		term, err := c.broker.Term()
		switch {
		case err == nil:
			err = c.adoptAll(term)
		case c.currentPlan().Role == shard.Follow: // another has taken over, and its word stands
			err = nil
		default:
			continue
		}
		if err == nil {
			err = c.folder.update(func(m *membership) { m.Adopting = false })
		}
		if err != nil {
			c.logger.Error("cannot restore topics and groups to ZooKeeper", "error", err)
			pause(c.ctx, c.lag())
			continue
		}
		c.adoptingTopics.Store(false)
		c.adopting.Store(false)
		c.catalog.markAll()
		c.logger.Info("restored the folder's topics and groups to ZooKeeper", "shard", c.options.Shard)
	}
}

// adoptAll takes all the topics first. Groups are read once their logs commit, which may need a replica,
// and a replica follows only topics that ZooKeeper has.
func (c *Cluster) adoptAll(term *engine.Term) error {
	if c.adoptingTopics.Load() {
		if err := c.adoptEach(c.adoptTopic); err != nil {
			return err
		}
		c.adoptingTopics.Store(false)
		c.catalog.markAll()
	}
	return c.adoptEach(func(ctx context.Context, t *engine.Topic) error { return c.adoptGroups(ctx, term, t) })
}

func (c *Cluster) adoptEach(adopt func(context.Context, *engine.Topic) error) error {
	for _, t := range c.broker.Topics() {
		if isUnadopted(t.Definition()) {
			continue // the catalog sees to it
		}
		ctx, cancel := context.WithTimeout(c.ctx, registryPatience)
		err := adopt(ctx, t)
		if cancel(); err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
	}
	return nil
}

func (c *Cluster) adoptTopic(ctx context.Context, t *engine.Topic) error {
	local := t.Definition()
	shared, exists := c.view.Topic(local.Name)
	if !exists {
		if err := c.registry.CreateTopic(ctx, *local); !errors.Is(err, protocol.Conflict) {
			return err
		}
		shared, _ = c.view.Topic(local.Name)
	}
	// Another shard's folder may have missed the last change, and partitions only grow.
	if shared.ID == local.ID && (len(local.Shards) > len(shared.Shards) || local.KeyVersion > shared.KeyVersion && len(local.Shards) == len(shared.Shards)) {
		return c.registry.UpdateTopic(ctx, registry.Topic{Topic: *local, Version: shared.Version})
	}
	return nil
}

func (c *Cluster) adoptGroups(ctx context.Context, term *engine.Term, t *engine.Topic) error {
	if shared, _ := c.view.Topic(t.Name); shared.ID != t.ID || !c.hasGroups(t) {
		return nil
	}
	groups, err := term.Groups(ctx, t)
	if err != nil {
		return err
	}
	for _, g := range groups {
		definition := g.Definition()
		definition.Registered = true
		data, err := json.Marshal(definition)
		if err == nil {
			_, _, err = c.registry.CreateGroup(ctx, registry.GroupKey{Topic: t.ID, Name: g.Name}, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
