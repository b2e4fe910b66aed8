package cluster

import (
	"context"
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// master is a broker's state while it leads an epoch. Cluster.mu guards it.
type master struct {
	cluster  *Cluster
	ctx      context.Context
	epoch    uint32
	failures uint64 // of storage, before the epoch
	term     *engine.Term
	accounts map[*log.Log]*account
	waiting  map[*account]time.Time // since when each log with something uncommitted has not moved
	senders  map[*sender]struct{}
	stalled  bool
	failedAt time.Time // when those who waited on a stall were last failed
}

var (
	errDeposed     = protocol.NotMaster.Errorf("this broker is not the master now; TOPIC ROUTE says which is")
	errHandingOver = protocol.NotMaster.Errorf("this broker is handing over to another master; try again")
	errStarting    = protocol.Unavailable.Errorf("the shard has too few brokers in sync to store anything; try again")
	errStalled     = protocol.Unavailable.Errorf("the shard cannot commit, as a replica that it needs is away; see CLUSTER STATUS")
)

// lead is the master's role.
func (c *Cluster) lead(ctx context.Context, epoch uint32) {
	c.broker.RefusePublishes(errStarting)
	defer c.broker.Resign(errDeposed)
	defer c.step(func() { c.master = nil })
	m := &master{
		cluster: c, ctx: ctx, epoch: epoch, failures: c.broker.Store().Stats().Failures,
		accounts: map[*log.Log]*account{}, waiting: map[*account]time.Time{}, senders: map[*sender]struct{}{},
	}
	if m.run(); ctx.Err() == nil {
		// Replicas may hold what the failure has lost here, so this broker may lead again only in a new epoch.
		c.stepAndWake(c.machine.Recovered)
	}
}

// run returns when the role ends or storage fails.
func (m *master) run() {
	c := m.cluster
	if !m.beginTerm() {
		return
	}
	c.stepAndWake(m.beginEpoch)
	c.catalog.markAll()
	_ = c.repairs.caughtUp() // a failure ends the term

	ticker := time.NewTicker(c.tick())
	defer ticker.Stop()
	for swept := time.Now(); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-m.term.Context().Done():
			return
		case <-ticker.C:
		}
		m.advanceHandover()
		m.hangUpOnSilent()
		if m.reviewStall() {
			c.logger.Error("the shard cannot commit; failing the requests that wait", "shard", c.options.Shard)
			// The logs lose nothing by this, so the epoch goes on in a new term.
			if c.broker.Resign(errStalled); !m.beginTerm() {
				return
			}
			c.catalog.markAll() // between the terms it passed over what only a master does
		}
		if time.Since(swept) >= c.lag()/4 { // before a deleted log makes a replica look slow
			swept = time.Now()
			c.step(m.sweep)
		}
	}
}

// beginTerm is false if storage has failed in this epoch.
func (m *master) beginTerm() bool {
	c := m.cluster
	term, err := c.broker.Lead(m.ctx, m.epoch)
	if err != nil || c.broker.Store().Stats().Failures != m.failures {
		return false
	}
	c.step(func() { m.term = term })
	return true
}

func (m *master) beginEpoch() {
	c := m.cluster
	c.master = m
	c.machine.Begin(func(yield func(*log.Log, shard.Extent) bool) {
		for _, l := range c.broker.Store().Logs() {
			if bounds := l.Bounds(); bounds.Written > 0 && !yield(l, m.wrote(l, bounds)) {
				return
			}
		}
	})
}

// hangUpOnSilent ends the connections whose streams the machine has closed, so that the replicas dial again.
func (m *master) hangUpOnSilent() {
	var silent []*sender
	m.cluster.step(func() {
		for s := range m.senders {
			if s.stream.Closed() {
				silent = append(silent, s)
			}
		}
	})
	for _, s := range silent {
		s.conn.Abort()
	}
}

// reviewStall reports whether it is time to fail the requests that wait for a commit, as it is again and
// again for as long as none comes.
func (m *master) reviewStall() (due bool) {
	limit := m.cluster.stallLimit()
	m.cluster.step(func() {
		m.stalled = false
		for _, since := range m.waiting {
			m.stalled = m.stalled || time.Since(since) > limit
		}
		if due = m.stalled && time.Since(m.failedAt) >= limit; due {
			m.failedAt = time.Now()
		}
	})
	return due
}

// enforce opens or closes the engine to publishes and deliveries.
func (m *master) enforce(plan shard.Plan, now time.Duration) {
	var refusal *protocol.Error
	switch {
	case plan.Role != shard.Lead:
		refusal = errDeposed
	case m.stalled:
		refusal = errStalled
	case !plan.Accept && plan.HandingOver:
		refusal = errHandingOver
	case !plan.Accept:
		refusal = errStarting
	}
	m.cluster.broker.RefusePublishes(refusal)
	m.term.PauseDeliveries(plan.HandingOver || now >= plan.CurrentUntil)
}
