package shard

import (
	"math"
	"slices"
	"time"
)

// term is a master's state for one epoch.
type term[L comparable] struct {
	ledger[L]
	began    time.Duration
	proposed []Member // in a write that may yet be applied
	departed []Member // their streams broke, and they have opened no other
	handover handover
}

// review moves the replicas and any handover along, and settles whom commits wait for.
func (m *Machine[L]) review() {
	t := m.term
	var room [8]Member
	wait := room[:0]
	add := func(who Member) {
		if who != m.config.Self && !slices.Contains(wait, who) {
			wait = append(wait, who)
		}
	}
	for _, who := range m.node.InSync {
		add(who)
	}
	for _, who := range t.proposed {
		add(who)
	}
	for _, s := range t.streams {
		if s.review(m.now, m.config.Lag); s.stage != trailing {
			add(s.member)
		}
	}
	t.waitFor(wait, len(m.node.InSync) >= m.node.MinInSync(m.config.MinInSync))
	m.reviewHandover()
}

// amend returns the node as the master would have it, if that calls for a write.
func (m *Machine[L]) amend() (Node, bool) {
	m.review()
	t, n := m.term, m.node
	if t.handover.stage == yielding {
		n.Master = t.handover.successor
		n.Epoch++
		return n, true
	}
	// Writing even an unchanged node moves the version, and so ends the doubt about earlier writes.
	inDoubt := len(t.proposed) > 0
	for _, s := range t.streams {
		// Of two folders that claim one broker id, only the registered one may displace the other.
		if s.stage == ready && !n.inSync(s.member) && m.isLive(s.member) {
			n = n.adding(s.member)
			if !slices.Contains(t.proposed, s.member) {
				t.proposed = append(t.proposed, s.member)
			}
		}
	}
	for _, who := range n.InSync {
		if who != m.config.Self && m.failing(who) {
			n = n.dropping(who, m.config.MinInSync)
		}
	}
	return n, inDoubt || !slices.Equal(n.InSync, m.node.InSync)
}

func (m *Machine[L]) failing(who Member) bool {
	t := m.term
	if s := t.stream(who); s != nil {
		return s.slow(m.now, m.config.Lag)
	}
	return slices.Contains(t.departed, who) || !m.isLive(who) || m.now-t.began > m.config.Lag
}

func (m *Machine[L]) planTerm(plan *Plan) {
	t := m.term
	plan.Accept = t.enough && t.handover.stage < flushing
	plan.Established = t.established
	plan.HandingOver = t.handover.stage != staying
	if !t.established || !t.enough || t.handover.stage == yielding {
		return
	}
	plan.CurrentUntil = math.MaxInt64
	for _, who := range t.waitSet {
		s := t.stream(who)
		if s == nil {
			plan.CurrentUntil = 0
			return
		}
		plan.CurrentUntil = min(plan.CurrentUntil, s.heardAt+m.config.Lag)
	}
}

// closeSilent gives up on the streams of possible successors that have not been heard for Config.Lag.
// What comes on one later may have waited, in the network or on this process, through an election.
func (m *Machine[L]) closeSilent() {
	t := m.term
	for i := len(t.streams) - 1; i >= 0; i-- {
		if s := t.streams[i]; m.now-s.heardAt > m.config.Lag && slices.Contains(t.waitSet, s.member) {
			s.Close()
		}
	}
}
