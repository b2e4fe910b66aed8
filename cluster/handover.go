package cluster

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// handoverLease is how long a handover waits for group members to acknowledge what they hold.
const handoverLease = 30 * time.Second

// handOver passes the mastership on, and returns once another broker has it.
func (c *Cluster) handOver(ctx context.Context, to int) (err error) {
	// A replica that has just started, or that follows a new master, may be a moment from being in sync.
	for deadline := time.Now().Add(c.lag()); ; {
		c.stepAndWake(func() { err = c.machine.Handover(to) })
		if err == nil {
			break
		} else if !errors.Is(err, protocol.Unavailable) || !c.hasCompany(to) || time.Now().After(deadline) || !pause(ctx, c.tick()) {
			return err
		}
	}
	if err := c.planChanged.Wait(ctx, func() bool { return !c.currentPlan().HandingOver }); err != nil {
		return err
	}
	if c.currentPlan().Role == shard.Lead {
		return protocol.Unavailable.Errorf("the handover failed, as the replica or ZooKeeper did not answer; this broker is still the master")
	}
	return nil
}

// StepDown hands over before a stop, if this broker is a master and has a replica that is running.
func (c *Cluster) StepDown(ctx context.Context) {
	for deadline := time.Now().Add(c.lag()); c.currentPlan().Role == shard.Lead && c.hasCompany(shard.AnyBroker); {
		err := c.handOver(ctx, shard.AnyBroker) // the successor may fail, or an operator's handover be under way
		if err != nil && (time.Now().After(deadline) || !pause(ctx, c.tick())) {
			c.logger.Warn("stopping without a handover", "error", err)
			return
		}
	}
}

func (c *Cluster) answerHandover(ctx context.Context, r *engine.Request) error {
	name, err := c.findShard(r)
	if err != nil {
		return err
	}
	if !c.leads(name) && !r.Session.Trusted() {
		return c.askOnce(ctx, r, name)
	}
	o := r.Operands()
	to := o.Int("to", shard.AnyBroker, 0, math.MaxInt32)
	if err := o.Err(); err != nil {
		return err
	}
	if to != c.self.Broker || !c.leads(name) {
		if err := c.handOver(ctx, to); err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("master", uint64(c.view.Shard(name).Master.Broker))
	return nil
}

// advanceHandover tells the machine of each step that a handover has taken.
func (m *master) advanceHandover() {
	c := m.cluster
	if c.currentPlan().HandingOver && !m.term.Unacked() {
		c.stepAndWake(c.machine.Drained)
	}
	if plan := c.currentPlan(); plan.HandingOver && !plan.Accept && c.broker.SyncAdmitted() == nil {
		c.stepAndWake(c.machine.Flushed)
	}
}
