package cluster

import (
	"context"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine/log"
)

// runControl feeds the state machine, and keeps the broker in the role that it plans.
func (c *Cluster) runControl() {
	ticker := time.NewTicker(c.tick())
	defer ticker.Stop()
	var acting shard.Plan
	var established uint32 // the last epoch in which this broker was an established master
	endRole := func() {}
	defer func() { endRole() }()
	for {
		plan := c.stepWithDamage(func() { c.machine.Tick(c.now()) })
		if plan.Role != acting.Role || plan.Epoch != acting.Epoch || plan.Master != acting.Master {
			endRole()
			acting, endRole = plan, c.beginRole(plan)
		}
		if plan.Established && plan.Epoch != established {
			established = plan.Epoch
			c.catalog.markAll() // see checkGroups
		}
		if plan.Store != (shard.Vow{}) {
			c.storeVow(plan.Store)
		}
		c.propose()
		c.planChanged.Raise()

		select {
		case <-c.ctx.Done():
			return
		case <-c.view.Changed():
			c.observe()
		case <-c.wakeControl:
		case <-ticker.C:
		}
	}
}

// observe takes in what has changed in the registry.
func (c *Cluster) observe() {
	changes := c.view.TakeChanges()
	node, live := c.view.Shard(c.options.Shard), c.liveMembers()
	c.stepWithDamage(func() {
		c.machine.SetLive(live)
		c.machine.Observe(node)
	})
	c.refreshRoutes()
	c.viewChanged.Raise()
	c.catalog.note(changes)
}

// step applies an event to the machine, commits what that allows, and returns the plan.
func (c *Cluster) step(event func()) shard.Plan {
	type commit struct {
		log    *log.Log
		offset uint64
	}
	commits := make([]commit, 0, 8)

	c.mu.Lock()
	event()
	m := c.master
	if m != nil {
		c.machine.Commits(func(l *log.Log, offset uint64) {
			m.committed(l, offset)
			commits = append(commits, commit{l, offset})
		})
	}
	plan, was := c.machine.Plan(), c.plan
	if len(commits) > 0 && !was.Established {
		c.currency.applying.Add(1)
		defer c.currency.applying.Add(-1)
	}
	now := c.now()
	c.currency.note(plan, now, c.lag())
	if c.plan = plan; m != nil {
		m.enforce(plan, now)
	}
	c.mu.Unlock()

	for _, done := range commits { // this answers publishers, so it is outside the lock
		done.log.Commit(done.offset)
	}
	if plan.Refusal != nil && was.Refusal == nil {
		c.logger.Error("this broker can have no part in its shard", "error", plan.Refusal)
	}
	if plan.Role != was.Role || plan.Epoch != was.Epoch || plan.Store != was.Store || plan.Accept != was.Accept || plan.Established != was.Established {
		nudge(c.wakeControl)
	}
	return plan
}

// stepWithDamage is step for an event that may make this broker stand for election, or the master.
func (c *Cluster) stepWithDamage(event func()) shard.Plan {
	damaged := c.repairs.isDamaged()
	return c.step(func() {
		c.machine.SetDamaged(damaged)
		event()
	})
}

// stepAndWake is step for a rare event, after which a proposal may be due.
func (c *Cluster) stepAndWake(event func()) {
	c.stepWithDamage(event)
	nudge(c.wakeControl)
}

func (c *Cluster) currentPlan() shard.Plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.plan
}

// beginRole returns the function that ends the role wholly.
func (c *Cluster) beginRole(plan shard.Plan) (end func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		switch plan.Role {
		case shard.Lead:
			c.logger.Info("leading the shard", "shard", c.options.Shard, "epoch", plan.Epoch)
			c.lead(ctx, plan.Epoch)
		case shard.Follow:
			c.logger.Info("following the shard's master", "shard", c.options.Shard, "epoch", plan.Epoch, "master", plan.Master.Broker)
			c.follow(ctx, plan)
		case shard.Idle:
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (c *Cluster) storeVow(vow shard.Vow) {
	if err := c.folder.update(func(m *membership) { m.Vow = vow }); err != nil {
		c.logger.Error("cannot record the shard's epoch", "error", err)
		pause(c.ctx, time.Second)
		return
	}
	c.stepAndWake(func() { c.machine.Stored(vow) })
}

func (c *Cluster) propose() {
	c.mu.Lock()
	node, due := c.machine.Proposal()
	c.mu.Unlock()
	if !due {
		return
	}
	c.spawn(func() {
		ctx, cancel := context.WithTimeout(c.ctx, c.options.Registry.SessionTimeout)
		defer cancel()
		outcome, err := c.registry.SwapShard(ctx, c.options.Shard, node)
		if outcome == shard.Written {
			c.logger.Info("changed the shard", "epoch", node.Epoch, "master", node.Master.Broker, "in_sync", brokerIDs(node.InSync))
		} else if err != nil && c.ctx.Err() == nil {
			c.logger.Warn("cannot change the shard in ZooKeeper", "error", err)
		}
		c.stepAndWake(func() { c.machine.Proposed(node, outcome) })
	})
}

func brokerIDs(members []shard.Member) (ids []int) {
	for _, m := range members {
		ids = append(ids, m.Broker)
	}
	return ids
}
