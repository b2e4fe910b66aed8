package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
)

// Start takes up the broker's role, once other brokers can reach it. It waits a little for the broker
// to be a master that commits or a replica in sync, so that a rolling restart can go on at once.
func (c *Cluster) Start(ctx context.Context) error {
	c.catalog.markAll()
	c.observe()
	c.catalog.syncPending()
	for _, run := range []func(){c.runControl, c.catalog.run, c.runRepairs, c.boundSyncs, c.adopt} {
		c.spawn(run)
	}

	ctx, cancel := context.WithTimeout(ctx, c.lag()+time.Second)
	defer cancel()
	_ = c.planChanged.Wait(ctx, func() bool { return c.currentPlan().Refusal != nil || c.isSettled() })
	if refusal := c.currentPlan().Refusal; refusal != nil {
		return refusal
	}
	c.catalog.syncPending()
	for _, report := range c.Status() {
		for _, warning := range report.Warnings {
			c.logger.Warn(warning, "shard", report.Name)
		}
	}
	return nil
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
