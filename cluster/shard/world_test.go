package shard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	simLogs = 3
	simTick = 100 * time.Millisecond
)

// entry is a message, whose id is unique in its world.
type entry struct {
	epoch uint32
	id    int
}

// simLog keeps entries by offset. Those below first are gone, and are never looked at.
type simLog struct {
	entries                  []entry
	first, synced, committed uint64
}

func (l *simLog) next() uint64 { return uint64(len(l.entries)) }

func (l *simLog) history() History {
	h := History{First: l.first, Next: l.next()}
	for offset := l.first; offset < h.Next; offset++ {
		if e := l.entries[offset].epoch; offset == l.first || e != l.entries[offset-1].epoch {
			h.Epochs = append(h.Epochs, EpochStart{e, offset})
		}
	}
	return h
}

type broker struct {
	self    Member
	vow     Vow
	logs    [simLogs]simLog
	backup  [simLogs]simLog
	backed  Vow
	damaged bool

	machine *Machine[int] // nil while it is down
	plan    Plan          // the one in force
	paused  bool
	cutOff  bool // from the registry
	link    *link
}

type write struct {
	by       *broker
	machine  *Machine[int]
	node     Node
	outcome  Outcome
	applied  bool
	answered bool
}

// world is a shard, its registry and its network, and the record against which promises are checked.
type world struct {
	rand      *rand.Rand
	now       time.Duration
	minInSync int
	brokers   []*broker
	links     []*link
	writes    []*write
	nodes     []Node // every version
	live      []Member
	serial    int
	calm      bool
	flaw      flaw

	truth [simLogs][]entry // all that was ever acknowledged or readable
	led   map[uint32]bool
}

type violation string

func (w *world) require(ok bool, promise string) {
	if !ok {
		panic(violation(fmt.Sprintf("%s (at %v, node %+v)", promise, w.now, w.node())))
	}
}

func (w *world) node() Node           { return w.nodes[len(w.nodes)-1] }
func (w *world) oneIn(n int) bool     { return !w.calm && w.rand.IntN(n) == 0 }
func (w *world) unique() int          { w.serial++; return w.serial }
func (b *broker) running() bool       { return b.machine != nil && !b.paused }
func (w *world) unregister(id int)    { w.live = without(w.live, isBroker(id)) }
func (b *broker) holds(m Member) bool { return b.self == m }

func (w *world) start(b *broker) {
	b.machine = New[int](Config{Self: b.self, Vow: b.vow, MinInSync: w.minInSync, Lag: 10 * simTick, Lease: 5 * simTick})
	b.machine.Tick(w.now)
	b.machine.SetDamaged(b.damaged)
}

func (w *world) crash(b *broker) {
	w.endRole(b)
	b.machine, b.plan, b.paused = nil, Plan{}, false
	for i := range b.logs {
		w.loseTail(&b.logs[i])
		b.logs[i].committed = b.logs[i].first
	}
}

func (w *world) loseTail(l *simLog) {
	l.synced += w.rand.Uint64N(l.next() - l.synced + 1)
	l.entries = l.entries[:l.synced]
}

func (w *world) endRole(b *broker) {
	b.hangUp()
	for _, k := range w.links {
		if k.master == b && k.stream != nil {
			k.masterGone = true
		}
	}
}

func (b *broker) hangUp() {
	if b.link != nil {
		b.link.replicaGone, b.link = true, nil
	}
}

// obey is what a broker does after any event, as the package comment lays it down.
func (w *world) obey(b *broker) {
	m := b.machine
	plan := m.Plan()
	w.require(plan.Refusal == nil, "a folder was refused by its own shard")
	if plan.Store != (Vow{}) && !w.oneIn(3) {
		if w.flaw != forgetsEpoch {
			b.vow = plan.Store
		}
		m.Stored(plan.Store)
		plan = m.Plan()
	}
	if plan.Role != b.plan.Role || plan.Epoch != b.plan.Epoch {
		w.endRole(b)
		if plan.Role == Lead {
			w.lead(b, plan.Epoch)
		}
	}
	if node, ok := m.Proposal(); ok {
		w.writes = append(w.writes, &write{by: b, machine: m, node: node})
	}
	w.sabotage(b)
	m.Commits(func(log int, offset uint64) { w.commit(b, log, offset) })
	b.plan = m.Plan()
	w.require(b.plan.CurrentUntil == 0 || b.plan.Established, "groups were served before the epoch was established")
	for i := range b.logs {
		l := &b.logs[i]
		w.require(!b.plan.Established || l.committed == l.next() || l.entries[l.committed].epoch == b.plan.Epoch, "an established master has not committed what it inherited")
	}
	if b.plan.Established && b.plan.Epoch == w.node().Epoch {
		for i := range b.logs {
			w.require(b.logs[i].committed == uint64(len(w.truth[i])), "an established master hides an acknowledged message")
		}
	}
}

func (w *world) lead(b *broker, epoch uint32) {
	w.require(!w.led[epoch], "an epoch was led twice")
	w.led[epoch] = true
	b.machine.Begin(func(yield func(int, Extent) bool) {
		for i := range b.logs {
			yield(i, Extent{b.logs[i].next(), b.logs[i].synced})
		}
	})
	if w.flaw == exposesOwnTail {
		for i := range b.logs {
			w.expose(b, i, b.logs[i].synced)
		}
	}
}

// commit checks that what a master acknowledges is on the disk of everyone who could be elected.
func (w *world) commit(b *broker, log int, offset uint64) {
	w.expose(b, log, offset)
	w.require(len(b.machine.term.waitSet)+1 >= b.machine.node.MinInSync(w.minInSync), "a commit had too few copies")
	w.checkCopies()
}

func (w *world) checkCopies() {
	for _, b := range w.brokers {
		if !slices.ContainsFunc(w.node().InSync, b.holds) {
			continue
		}
		for i, truth := range w.truth {
			l, n := &b.logs[i], uint64(len(truth))
			w.require(l.synced >= n && (l.first >= n || l.entries[n-1] == truth[n-1]), "an in-sync member lacks an acknowledged message")
		}
	}
}

// expose raises a watermark, as if readers at once read all below it.
func (w *world) expose(b *broker, log int, offset uint64) {
	l := &b.logs[log]
	for ; l.committed < offset; l.committed++ {
		if l.committed == uint64(len(w.truth[log])) {
			w.truth[log] = append(w.truth[log], l.entries[l.committed])
		}
		w.require(w.truth[log][l.committed] == l.entries[l.committed], "an offset named two messages")
	}
}

func (w *world) publish(b *broker) {
	if b.plan.Accept {
		i := w.rand.IntN(simLogs)
		l := &b.logs[i]
		l.entries = append(l.entries, entry{b.plan.Epoch, w.unique()})
		b.machine.Wrote(i, Extent{Next: l.next()})
	}
}

// work is one turn of a broker, in which any part may be put off.
func (w *world) work(b *broker) {
	m := b.machine
	m.Tick(w.now)
	if !b.cutOff && !w.oneIn(3) {
		if !slices.ContainsFunc(w.live, isBroker(b.self.Broker)) {
			w.live = append(slices.Clone(w.live), b.self)
		}
		node := w.node()
		if len(w.nodes) > 2 && w.oneIn(4) {
			node = w.nodes[len(w.nodes)-2]
		}
		m.Observe(node)
		m.SetLive(w.live)
	}
	w.obey(b)
	for i := range b.logs {
		if l := &b.logs[i]; l.synced < l.next() && !w.oneIn(2) {
			l.synced = l.next()
			m.Wrote(i, Extent{Synced: l.synced})
		}
	}
	if b.plan.Role == Follow && b.link == nil {
		w.dial(b)
	}
	w.obey(b)
}

// carry moves a write along. Its writer may give up on it, or die, before it is applied.
func (w *world) carry(x *write) {
	if !x.applied && !w.oneIn(2) {
		x.applied = true
		if !x.by.cutOff && !w.oneIn(8) {
			x.outcome = w.store(x.node)
		}
	}
	x.answered = x.answered || x.by.machine != x.machine
	if !x.answered && x.by.running() && (x.applied || w.oneIn(3)) {
		if x.answered = true; w.oneIn(3) {
			x.outcome = Unknown
		}
		x.machine.Proposed(x.node, x.outcome)
		w.obey(x.by)
	}
}

func (w *world) store(node Node) Outcome {
	w.require(node.Master == Member{} || node.inSync(node.Master) || w.flaw != sound, "the master is not in sync")
	if node.Version != w.node().Version {
		return Lost
	}
	node.Version++
	w.nodes = append(w.nodes, node)
	w.checkCopies()
	return Written
}

func (w *world) round() {
	w.now += simTick
	for _, b := range w.brokers {
		if b.running() {
			w.work(b)
		}
	}
	for _, k := range w.links {
		if !k.masterGone && k.master.running() && !w.oneIn(4) {
			w.masterEnd(k)
			w.obey(k.master)
		}
		if !k.replicaGone && k.replica.running() && !w.oneIn(4) {
			w.replicaEnd(k)
		}
	}
	for _, x := range w.writes {
		w.carry(x)
	}
	w.links = slices.DeleteFunc(w.links, func(k *link) bool { return k.masterGone && k.replicaGone })
	w.writes = slices.DeleteFunc(w.writes, func(x *write) bool { return x.applied && x.answered })
}
