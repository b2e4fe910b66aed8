package cluster

import (
	"time"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine/log"
)

// account is what the machine has been told of a log, and so what replicas may be sent.
type account struct {
	log                       *log.Log
	first, committed, written uint64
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
