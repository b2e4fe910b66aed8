package shard

import (
	"slices"
	"time"
)

// Config is what a Machine starts from.
type Config struct {
	Self          Member
	Vow           Vow           // as last stored in the folder
	HoldsMessages bool          // whether any log in the folder has ever taken one
	LastEpoch     uint32        // the highest in the folder's logs
	MinInSync     int           // 0 for half the roster, rounded up
	Lag           time.Duration // how long a replica may be silent or behind before it is dropped
	Lease         time.Duration // how long a handover waits for Drained
}

// Role is what a broker does in its shard.
type Role uint8

// The roles.
const (
	Idle Role = iota // serve what is known to be committed, and nothing else
	Follow
	Lead
)

// Plan is what the broker should be doing now.
type Plan struct {
	// Store, unless zero, must be written to the folder and synced, and then given to Machine.Stored.
	// Until then the role is Idle.
	Store Vow
	// Refusal says why this folder may have no part in the shard. The broker should report it and stop.
	Refusal error

	Role   Role
	Epoch  uint32
	Master Member

	// The rest is set only for Lead, after Machine.Begin.

	Accept      bool // appends may start; false while too few are in sync, and at the end of a handover
	Established bool // the master has committed in its own epoch: all that it inherited is committed
	HandingOver bool
	// CurrentUntil is the time, on the clock of Tick, before which the master may take its watermarks to
	// cover every acknowledged message, or 0. It is Config.Lag after all who could succeed the master
	// were last heard to follow it. Being a time, it also stops a process that wakes from a pause.
	CurrentUntil time.Duration
}

// Machine is one broker's part in its shard. L is whatever the broker identifies a log by.
type Machine[L comparable] struct {
	config  Config
	vow     Vow
	now     time.Duration
	node    Node
	heard   bool // whether node has been read at all
	live    []Member
	refusal error
	damaged bool

	claimed     Vow    // names this broker as master, and was new when it first did
	unreachable uint32 // the epoch whose master refused a connection
	term        *term[L]

	writing bool
	retryAt time.Duration
}

// New returns the machine of a broker that has just started.
func New[L comparable](config Config) *Machine[L] {
	return &Machine[L]{config: config, vow: config.Vow}
}

// Observe reports the shard's node, or the zero Node if there is none. Stale reports are ignored, and
// so is the loss of the node, so that a healthy shard outlives its registry.
func (m *Machine[L]) Observe(node Node) {
	if m.heard && (node.Version == 0 || node.ID == m.node.ID && node.Version <= m.node.Version) {
		return
	}
	if node.ID != m.node.ID || node.Epoch != m.node.Epoch || node.Mark == Retired {
		m.resign()
	}
	m.node, m.heard, m.retryAt = node, true, 0
	m.refusal = Admit(node, m.config.Self, m.vow, m.config.HoldsMessages)
	// It does not matter who wrote the node: an epoch above the vow is one that was never led.
	if node.Master == m.config.Self && node.Epoch > m.vow.Epoch && m.fit() {
		m.claimed = m.due()
	}
	if m.term != nil {
		m.term.proposed = nil // no write that expected an older version can be applied now
		m.review()
	}
}

// SetLive reports the brokers that are registered, of any shard. While the registry is out of reach,
// the last report stands. The machine keeps the slice.
func (m *Machine[L]) SetLive(live []Member) { m.live = live }

// Tick reports the time since some fixed moment before New.
func (m *Machine[L]) Tick(now time.Duration) {
	m.now = now
	if m.term != nil {
		m.closeSilent()
		m.review()
	}
}

// Stored reports that Plan.Store is on disk.
func (m *Machine[L]) Stored(vow Vow) { m.vow = vow }

// SetDamaged reports whether synced data has holes. A damaged broker follows, and goes on leading if
// it leads, but starts no epoch unless nobody else is in sync. Report damage known at start before
// the first Observe.
func (m *Machine[L]) SetDamaged(damaged bool) { m.damaged = damaged }

// Recovered reports that a log may have lost its unsynced tail. Call it before the log takes another
// append. A master gives up its epoch, as replicas may hold what it lost. A replica must also close
// its stream.
func (m *Machine[L]) Recovered() { m.resign() }

// Unreachable reports that the master of an epoch is gone: its address refused the connection, another
// folder answered there, or it has given no stream for many times Config.Lag. A single timeout, broken
// stream or refused hello is no such sign. A mistake costs an election, and loses nothing.
func (m *Machine[L]) Unreachable(epoch uint32) { m.unreachable = max(m.unreachable, epoch) }

// Reached reports that the master has accepted a stream, which withdraws Unreachable.
func (m *Machine[L]) Reached() { m.unreachable = 0 }

// Plan returns what the broker should be doing. It allocates nothing.
func (m *Machine[L]) Plan() Plan {
	n := m.node
	switch {
	case m.refusal != nil || n.Version == 0 || n.Mark == Retired || n.Epoch < m.vow.Epoch:
		return Plan{Refusal: m.refusal}
	case m.vow != m.due():
		return Plan{Store: m.due()}
	case m.claimed == m.vow:
		plan := Plan{Role: Lead, Epoch: n.Epoch, Master: n.Master}
		if m.term != nil {
			m.planTerm(&plan)
		}
		return plan
	case n.Master == m.config.Self || n.Master == Member{}:
		return Plan{}
	}
	return Plan{Role: Follow, Epoch: n.Epoch, Master: n.Master}
}

// Proposal returns a node to write to the registry in place of its Version, if one is due. The broker
// writes it in the background, with a timeout, and always calls Proposed.
func (m *Machine[L]) Proposal() (node Node, ok bool) {
	if !m.heard || m.writing || m.now < m.retryAt || m.refusal != nil || m.node.Mark == Retired {
		return Node{}, false
	}
	switch {
	case m.node.Version == 0:
		node, ok = Found(m.config.Self.Storage, m.config.Self), true
		node.Epoch += m.config.LastEpoch // the folder may be from a shard whose registry was lost
	case m.term != nil:
		node, ok = m.amend()
	case m.claimed != m.due():
		node, ok = m.stand()
	}
	m.writing = ok
	return node, ok
}

// Proposed reports the outcome of writing a Proposal. Only a newer node settles a write that is not
// known to be applied: even a lost one may have lost to an earlier try of itself.
func (m *Machine[L]) Proposed(node Node, outcome Outcome) {
	m.writing = false
	if outcome == Written {
		node.Version++
		m.Observe(node)
	} else if node.Version == m.node.Version {
		m.retryAt = m.now + m.config.Lag/10
	}
}

// stand returns the node by which a broker that does not lead would change the master.
func (m *Machine[L]) stand() (Node, bool) {
	n, self := m.node, m.config.Self
	switch {
	case n.Master == self && m.fit(): // it has restarted
	case n.Master == self:
		n.Master = Member{}
	case n.inSync(self) && m.fit() && m.masterGone():
		n = n.dropping(n.Master, m.config.MinInSync)
		n.Master = self
	default:
		return Node{}, false
	}
	n.Epoch = max(n.Epoch, m.vow.Epoch) + 1
	return n, true
}

func (m *Machine[L]) masterGone() bool {
	// One that is not registered itself would be deposed at once.
	return m.isLive(m.config.Self) && (!m.isLive(m.node.Master) || m.unreachable == m.node.Epoch)
}

func (m *Machine[L]) resign()                { m.term, m.claimed = nil, Vow{} }
func (m *Machine[L]) due() Vow               { return Vow{Shard: m.node.ID, Epoch: m.node.Epoch} }
func (m *Machine[L]) fit() bool              { return !m.damaged || len(m.node.InSync) == 1 }
func (m *Machine[L]) isLive(who Member) bool { return slices.Contains(m.live, who) }
