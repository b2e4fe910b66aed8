package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// catalog keeps the broker's topics as ZooKeeper has them.
type catalog struct {
	cluster *Cluster
	working sync.Mutex // held by syncPending, so that all that was pending is done when it returns
	syncing sync.Mutex // one topic at a time, so that an old definition never follows a new one
	deleted sync.Map   // protocol.TopicID -> struct{}, of those that a master still sent

	mu      sync.Mutex
	pending map[string]struct{}
	wake    chan struct{}
}

func (k *catalog) init(c *Cluster) {
	k.cluster, k.wake = c, make(chan struct{}, 1)
	k.pending = map[string]struct{}{}
}

func (k *catalog) note(changes registry.Changes) {
	for name := range changes.Topics {
		k.mark(name)
	}
	if changes.Shards[k.cluster.options.Shard] {
		k.markAll()
	}
	for key := range changes.Groups {
		// A new group needs nothing until it is used, and that also finds one that was replaced.
		if _, defined := k.cluster.view.Group(key); !defined {
			if t := k.cluster.broker.TopicByID(key.Topic); t != nil {
				k.mark(t.Name)
			}
		}
	}
}

func (k *catalog) mark(name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pending[name] = struct{}{}
	nudge(k.wake)
}

// markAll is for a broker that has started or changed its role, and with it what it must do for each topic.
func (k *catalog) markAll() {
	for _, t := range k.cluster.broker.Topics() {
		k.mark(t.Name)
	}
}

func (k *catalog) run() {
	for c := k.cluster; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-k.wake:
		}
		if !k.syncPending() {
			pause(c.ctx, time.Second)
		}
	}
}

// syncPending reports whether all went well. What did not stays pending.
func (k *catalog) syncPending() (ok bool) {
	c := k.cluster
	k.working.Lock()
	defer k.working.Unlock()
	k.mu.Lock()
	pending := k.pending
	k.pending = map[string]struct{}{}
	k.mu.Unlock()
	ok = true
	for name := range pending {
		ctx, cancel := context.WithTimeout(c.ctx, c.patience())
		err := k.sync(ctx, name)
		if err == nil {
			err = k.spread(ctx, name)
		}
		if cancel(); err != nil && c.ctx.Err() == nil {
			c.logger.Error("cannot bring a topic in line with ZooKeeper", "topic", name, "error", err)
			k.mark(name)
			ok = false
		}
	}
	return ok
}

// sync makes the broker's topic of this name the view's.
func (k *catalog) sync(ctx context.Context, name string) error {
	k.syncing.Lock()
	defer k.syncing.Unlock()
	c := k.cluster
	local, _ := c.broker.Topic(name)
	if local != nil && c.adoptingTopics.Load() {
		return nil
	}
	if shared, _ := c.view.Topic(name); local != nil && local.ID != shared.ID {
		if keep, err := k.settleStray(ctx, local); keep || err != nil {
			return err
		}
		local, _ = c.broker.Topic(name)
	}
	shared, ok := c.view.Topic(name)
	if !ok || local != nil && sameDefinition(local.Definition(), &shared.Topic) {
		return nil
	}
	if err := c.broker.ApplyTopic(&shared.Topic); err != nil {
		return err
	}
	if local != nil {
		c.broker.AnnounceRoutes()
	}
	return nil
}

func sameDefinition(a, b *protocol.Topic) bool {
	left, _ := json.Marshal(a)
	right, _ := json.Marshal(b)
	return bytes.Equal(left, right)
}

// settleStray deals with a topic that this broker has and the view lacks. It erases messages only on
// ZooKeeper's word that the topic was deleted.
func (k *catalog) settleStray(ctx context.Context, t *engine.Topic) (keep bool, err error) {
	c, definition := k.cluster, *t.Definition()
	if !isUnadopted(&definition) {
		if deleted, err := c.registry.WasDeleted(ctx, t.ID); err != nil {
			return true, err
		} else if !deleted {
			c.logger.Warn("keeping a topic that ZooKeeper does not know", "topic", t.Name, "id", t.ID)
			return true, nil
		}
		return false, c.broker.RemoveTopic(t)
	}

	// It is from this broker's time alone.
	_, taken := c.view.Topic(t.Name)
	switch {
	case !k.hasLogs(t) && (taken || c.currentPlan().Role == shard.Follow):
		return false, c.broker.RemoveTopic(t)
	case !c.leads(c.options.Shard):
		return true, nil // until the shard is founded
	}
	definition.Shards = slices.Repeat([]string{c.options.Shard}, len(definition.Shards))
	return false, c.registry.CreateTopic(ctx, definition)
}

func (k *catalog) hasLogs(t *engine.Topic) bool {
	for _, l := range k.cluster.broker.Store().Logs() {
		if l.ID().Topic == t.ID && l.Bounds().Next > 0 {
			return true
		}
	}
	return false
}

// spread has a master give a topic partitions on its shard, and check its groups.
func (k *catalog) spread(ctx context.Context, name string) error {
	c := k.cluster
	t, _ := c.broker.Topic(name)
	shared, _ := c.view.Topic(name)
	if t == nil || t.ID != shared.ID || !c.leads(c.options.Shard) || c.adopting.Load() {
		return nil
	}
	if !slices.Contains(shared.Shards, c.options.Shard) && slices.Contains(c.Shards(), c.options.Shard) {
		_, _, err := c.broker.ChangeTopic(ctx, name, func(definition *protocol.Topic) error {
			if definition.ID != t.ID {
				return engine.ErrOutOfDate
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return c.checkGroups(ctx, t)
}

// await returns the topic of a log that the master sends, or nil if it has been deleted.
func (k *catalog) await(ctx context.Context, id protocol.TopicID) (*engine.Topic, error) {
	c := k.cluster
	if t := c.broker.TopicByID(id); t != nil {
		return t, nil
	}
	if _, deleted := k.deleted.Load(id); deleted {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	for {
		changed := c.broker.TopicsChanged()
		if t := c.broker.TopicByID(id); t != nil {
			return t, nil
		}
		if deleted, _ := c.registry.WasDeleted(ctx, id); deleted {
			k.deleted.Store(id, struct{}{})
			return nil, nil
		}
		select {
		case <-changed:
		case <-time.After(c.tick()):
		case <-ctx.Done():
			return nil, fmt.Errorf("ZooKeeper has not told this broker of the topic %s", id)
		}
	}
}

// SwapTopic implements engine.Cluster.
func (c *Cluster) SwapTopic(ctx context.Context, old, next *protocol.Topic) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	if c.adoptingTopics.Load() {
		return errAdopting
	}
	name := cmp.Or(next, old).Name
	var err error
	switch shared, exists := c.view.Topic(name); {
	case old != nil && shared.ID != old.ID:
		if err := c.catalog.sync(ctx, old.Name); err != nil {
			return err
		}
		if t := c.broker.TopicByID(old.ID); t != nil && t.Definition() == old {
			return protocol.Unavailable.Errorf("ZooKeeper does not know the topic %s, which this broker holds", old.Name)
		}
		return engine.ErrOutOfDate
	case old == nil && exists, old != nil && !sameDefinition(old, &shared.Topic):
		err = protocol.Conflict
	case old == nil:
		err = c.registry.CreateTopic(ctx, *next)
	case next == nil:
		err = c.registry.DeleteTopic(ctx, old.Name, old.ID)
	default:
		err = c.registry.UpdateTopic(ctx, registry.Topic{Topic: *next, Version: shared.Version})
	}
	if err != nil && !errors.Is(err, protocol.Conflict) {
		return err
	}
	if err := c.catalog.sync(ctx, name); err != nil {
		return err
	}
	if err != nil {
		return engine.ErrOutOfDate
	}
	return nil
}
