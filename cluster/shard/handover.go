package shard

import (
	"time"

	"github.com/imagomq/imago/protocol"
)

type handover struct {
	stage     handoverStage
	successor Member
	deadline  time.Duration // of this stage
	flushed   bool
}

type handoverStage uint8

const (
	staying  handoverStage = iota
	draining               // no deliveries; acks come in
	flushing               // no appends; what was written commits
	yielding               // the successor is proposed
)

// AnyBroker lets Handover choose the successor.
const AnyBroker = -1

// Handover starts to pass the mastership to an in-sync replica. Deliveries stop; after Drained, or a
// lease, appends stop; after Flushed, once all is committed, the successor is proposed. It has
// succeeded when the role is no longer Lead. If the successor fails or the registry cannot be written,
// Plan.HandingOver turns false and the master carries on.
func (m *Machine[L]) Handover(broker int) error {
	t := m.term
	if t == nil {
		return protocol.NotMaster.Errorf("broker %d is not its shard's master; ask the master to hand over", m.config.Self.Broker)
	}
	if t.handover.stage != staying {
		return protocol.Conflict.Errorf("a handover to broker %d is under way; wait for it", t.handover.successor.Broker)
	}
	for _, who := range m.node.InSync {
		if (broker == AnyBroker || broker == who.Broker) && m.canSucceed(who) {
			t.handover = handover{stage: draining, successor: who, deadline: m.now + m.config.Lease}
			return nil
		}
	}
	return protocol.Unavailable.Errorf("no such replica is connected and in sync; see imago cluster status")
}

// Drained reports that, during a handover, no group member holds a message any more.
func (m *Machine[L]) Drained() {
	if t := m.term; t != nil && t.handover.stage == draining {
		t.handover.deadline = m.now
		m.reviewHandover()
	}
}

// Flushed reports that a handover has turned Plan.Accept off, and that every append that began before
// then has been given to Wrote.
func (m *Machine[L]) Flushed() {
	if t := m.term; t != nil && t.handover.stage == flushing {
		t.handover.flushed = true
	}
}

func (m *Machine[L]) canSucceed(who Member) bool {
	return m.node.inSync(who) && m.isLive(who) && m.term.stream(who) != nil && !m.failing(who)
}

func (m *Machine[L]) reviewHandover() {
	h := &m.term.handover
	late := m.now >= h.deadline
	switch {
	case h.stage == staying:
	case !m.node.inSync(h.successor): // dropped by a write that was already on its way
		*h = handover{}
	// A successor that sees its election first closes its stream, so that is no reason to take it back.
	case h.stage < yielding && !m.canSucceed(h.successor), h.stage == yielding && late:
		// Should the write be applied after all, it is an election like any other.
		*h = handover{}
	case h.stage == draining && late, h.stage == flushing && (late || h.flushed && len(m.term.open) == 0):
		h.stage++
		h.deadline = m.now + m.config.Lag
	}
}
