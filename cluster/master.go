package cluster

import (
	"context"
	"errors"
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
	term     *engine.Term
	accounts map[*log.Log]*account
	waiting  map[*account]time.Time // since when each log with something uncommitted has not moved
	senders  map[*sender]struct{}
	failures uint64 // of storage, before the epoch
	stalled  bool
	failedAt time.Time // when those who waited on a stall were last failed
	paused   bool
}

// account is what the machine has been told of a log, and so what replicas may be sent.
type account struct {
	log                       *log.Log
	first, committed, written uint64
}

var (
	errDeposed     = protocol.NotMaster.Errorf("this broker is no longer the master; TOPIC ROUTE says which is")
	errHandingOver = protocol.NotMaster.Errorf("this broker is handing over to another master; try again")
	errStalled     = protocol.Unavailable.Errorf("the shard cannot commit, as a replica that it needs is away; see CLUSTER STATUS")
)

// lead is the master's role.
func (c *Cluster) lead(ctx context.Context, epoch uint32) {
	c.broker.RefusePublishes(errStarting)
	defer c.broker.Resign(errDeposed)
	failures := c.broker.Store().Stats().Failures
	term, err := c.beginTerm(ctx, epoch, failures)
	if err != nil {
		c.giveUpEpoch(ctx)
		return
	}
	m := &master{
		cluster: c, ctx: ctx, term: term, failures: failures, paused: true,
		accounts: map[*log.Log]*account{}, waiting: map[*account]time.Time{}, senders: map[*sender]struct{}{},
	}
	c.stepAndWake(m.begin)
	c.catalog.markAll()
	_ = c.repairs.caughtUp() // a failure ends the term
	defer c.step(func() { c.master = nil })

	ticker := time.NewTicker(c.tick())
	defer ticker.Stop()
	for swept := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-m.term.Context().Done():
			c.giveUpEpoch(ctx)
			return
		case <-ticker.C:
		}
		m.advanceHandover()
		m.hangUpOnSilent()
		if err := m.failStalled(epoch); err != nil {
			c.giveUpEpoch(ctx)
			return
		}
		if time.Since(swept) >= c.lag()/4 { // before a deleted log makes a replica look slow
			swept = time.Now()
			c.step(m.sweep)
		}
	}
}

// beginTerm fails if storage has, since it had so many failures.
func (c *Cluster) beginTerm(ctx context.Context, epoch uint32, failures uint64) (*engine.Term, error) {
	term, err := c.broker.Lead(ctx, epoch)
	if err != nil {
		return nil, err
	}
	term.PauseDeliveries(true)
	if c.broker.Store().Stats().Failures != failures {
		return nil, errors.New("storage failed in this epoch")
	}
	return term, nil
}

// giveUpEpoch follows a failure of storage: replicas may hold what this broker has lost, so it may
// lead again only in a new epoch.
func (c *Cluster) giveUpEpoch(ctx context.Context) {
	if ctx.Err() == nil {
		damaged := c.repairs.isDamaged()
		c.stepAndWake(func() {
			c.machine.SetDamaged(damaged)
			c.machine.Recovered()
		})
	}
}

func (m *master) begin() {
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

// failStalled fails the requests that have waited too long for a commit, for as long as none comes.
func (m *master) failStalled(epoch uint32) error {
	c := m.cluster
	stalled := false
	c.step(func() {
		for _, since := range m.waiting {
			stalled = stalled || time.Since(since) > c.stallLimit()
		}
		m.stalled = stalled
	})
	if !stalled || time.Since(m.failedAt) < c.stallLimit() {
		return nil
	}
	m.failedAt = time.Now()
	c.logger.Error("the shard cannot commit; failing the requests that wait", "shard", c.options.Shard)
	// The logs lose nothing by this, so the epoch goes on in a new term.
	c.broker.Resign(errStalled)
	term, err := c.beginTerm(m.ctx, epoch, m.failures)
	if err != nil {
		return err
	}
	c.step(func() { m.term, m.paused = term, true })
	return nil
}

// enforce opens or closes the engine to publishes and deliveries.
func (m *master) enforce(plan shard.Plan, now time.Duration) {
	c := m.cluster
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
	c.broker.RefusePublishes(refusal)
	if paused := plan.HandingOver || now >= plan.CurrentUntil; paused != m.paused {
		m.paused = paused
		m.term.PauseDeliveries(paused)
	}
}

func (m *master) wrote(l *log.Log, bounds log.Bounds) shard.Extent {
	a := m.accounts[l]
	if a == nil {
		a = &account{log: l, first: bounds.First, committed: bounds.Committed}
		m.accounts[l] = a
	}
	if bounds.Written > a.written {
		a.written = bounds.Written
		if _, ok := m.waiting[a]; !ok && a.committed < a.written {
			m.waiting[a] = time.Now()
		}
		for s := range m.senders {
			s.due[a] = struct{}{}
			nudge(s.wake)
		}
	}
	return shard.Extent{Next: bounds.Written, Synced: bounds.Synced}
}

func (m *master) committed(l *log.Log, offset uint64) {
	a := m.accounts[l]
	if a.committed = max(a.committed, offset); a.committed >= a.written {
		delete(m.waiting, a)
	} else {
		m.waiting[a] = time.Now()
	}
	m.announce(a)
}

// announce has a log's marks go to the replicas with whatever is sent next.
func (m *master) announce(a *account) {
	for s := range m.senders {
		s.due[a] = struct{}{}
	}
}

// sweep notices what happens to logs without a write: expiry and deletion.
func (m *master) sweep() {
	for l, a := range m.accounts {
		if m.cluster.broker.TopicByID(l.ID().Topic) == nil {
			m.cluster.machine.Forget(l)
			delete(m.accounts, l)
			delete(m.waiting, a)
			for s := range m.senders {
				s.due[a] = struct{}{} // so that the sender forgets it too
			}
		} else if first := l.Bounds().First; first > a.first {
			a.first = first
			m.announce(a)
		}
	}
}

// observer passes the flusher's progress to whichever role the broker has.
type observer struct{ *Cluster }

func (o observer) Written(logs []*log.Log) { o.progress(logs) }

func (o observer) Synced(logs []*log.Log) {
	if r := o.following.Load(); r != nil {
		r.synced(logs)
	} else {
		o.progress(logs)
	}
}

func (o observer) progress(logs []*log.Log) {
	o.step(func() {
		if m := o.master; m != nil {
			for _, l := range logs {
				o.machine.Wrote(l, m.wrote(l, l.Bounds()))
			}
		}
	})
}

// ReplicaLag says how far a replica is behind this master.
type ReplicaLag struct {
	Broker   int
	Messages uint64 // written here and not yet acknowledged, over all logs
}

// Replication describes the replicas that are connected. It is empty unless this broker leads.
func (c *Cluster) Replication() (lags []ReplicaLag) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.master == nil {
		return nil
	}
	for s := range c.master.senders {
		lags = append(lags, ReplicaLag{s.stream.Member().Broker, s.stream.Behind()})
	}
	return lags
}
