package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
)

// Start takes up the broker's role, and comes before it serves. It waits for the shard to be founded
// and to have the folder's topics, as until then a request has no shard to go to. No replica can reach
// the broker yet, so it must not wait for a commit.
func (c *Cluster) Start(ctx context.Context) error {
	c.catalog.markAll()
	c.observe()
	c.catalog.syncPending()
	for _, run := range []func(){c.runControl, c.catalog.run, c.runRepairs, c.boundSyncs, c.adopt} {
		c.spawn(run)
	}
	return c.awaitUnlessRefused(ctx, c.patience(), func() bool {
		_, founded := c.Brokers()[c.options.Shard]
		return founded && !c.adoptingTopics.Load() &&
			!slices.ContainsFunc(c.broker.Topics(), func(t *engine.Topic) bool { return isUnadopted(t.Definition()) })
	})
}

// Settle comes once other brokers can reach this one. It waits a little for it to be a master that commits
// or a replica in sync, so that a rolling restart can go on at once.
func (c *Cluster) Settle(ctx context.Context) error {
	if err := c.awaitUnlessRefused(ctx, c.lag()+time.Second, c.isSettled); err != nil {
		return err
	}
	c.catalog.markAll() // runControl may not yet have seen that the master is established
	c.catalog.syncPending()
	for _, report := range c.Status() {
		for _, warning := range report.Warnings {
			c.logger.Warn(warning, "shard", report.Name)
		}
	}
	return nil
}

// awaitUnlessRefused fails only if the broker can have no part in its shard.
func (c *Cluster) awaitUnlessRefused(ctx context.Context, limit time.Duration, holds func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = c.planChanged.Wait(ctx, func() bool { return c.currentPlan().Refusal != nil || holds() })
	return c.currentPlan().Refusal
}

// boundSyncs keeps a long sync.interval from making a sound broker look too slow to stay in sync.
func (c *Cluster) boundSyncs() {
	for store := c.broker.Store(); pause(c.ctx, c.lag()/2); {
		if store.Stats().Sync.Batch {
			_ = store.Sync() // a failure ends the broker's role
		}
	}
}

// isSettled reports whether the broker has a role, or can have none until other brokers start.
func (c *Cluster) isSettled() bool {
	needsOthers := slices.ContainsFunc(c.view.Shard(c.options.Shard).InSync, func(m shard.Member) bool { return m != c.self })
	return c.Ready() == nil || needsOthers && !c.hasCompany(shard.AnyBroker)
}

// Ready is nil if the broker is a master that commits, or a replica in sync.
func (c *Cluster) Ready() error {
	plan := c.currentPlan()
	switch {
	case plan.Refusal != nil:
		return plan.Refusal
	case errors.Is(c.view.Err(), registry.ErrClash):
		return c.view.Err()
	case c.adopting.Load():
		return errAdopting
	case plan.Role == shard.Lead && plan.Accept && plan.Established && c.Brokers()[c.options.Shard].Master != "":
		return nil
	case plan.Role == shard.Lead:
		return errors.New("the broker leads its shard, and waits for replicas")
	case plan.Role == shard.Follow && slices.Contains(c.view.Shard(c.options.Shard).InSync, c.self):
		return nil
	default:
		return errors.New("the broker is not in sync with its shard")
	}
}
