package shard

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

// calmShard returns three brokers in sync, of which the first leads.
func calmShard() (*world, *broker) {
	w := &world{rand: rand.New(rand.NewPCG(1, 0)), nodes: []Node{{}}, led: map[uint32]bool{}}
	for id := range 3 {
		w.brokers = append(w.brokers, &broker{self: Member{id, uint64(w.unique())}})
	}
	w.settle()
	return w, w.brokers[0]
}

func (w *world) rounds(n int) {
	for range n {
		w.round()
	}
}

func (w *world) committed() int { return len(slices.Concat(w.truth[:]...)) }

func TestAKilledMasterIsReplacedWhileItsSessionLingers(t *testing.T) {
	w, old := calmShard()
	w.crash(old)
	w.rounds(6)
	n := w.node()
	if n.inSync(old.self) || !w.brokers[n.Master.Broker].plan.Established {
		t.Fatalf("no established successor in %+v", n)
	}
}

func TestADamagedReplicaIsNotElected(t *testing.T) {
	w, old := calmShard()
	w.brokers[1].machine.SetDamaged(true)
	w.crash(old)
	w.rounds(6)
	if got := w.node().Master.Broker; got != 2 {
		t.Fatalf("broker %d was elected", got)
	}
}

func TestAShardServesWithoutItsRegistry(t *testing.T) {
	w, master := calmShard()
	for _, b := range w.brokers {
		b.cutOff = true
	}
	w.brokers[1].hangUp()
	if err := master.machine.Handover(AnyBroker); err != nil {
		t.Fatal(err)
	}
	w.rounds(40)
	before := w.committed()
	w.publish(master)
	w.rounds(4)
	if w.committed() != before+1 || master.plan.CurrentUntil <= w.now {
		t.Fatalf("the shard stopped serving: %+v", master.plan)
	}
}

func TestAMasterThatHearsNobodyNeitherCommitsNorDelivers(t *testing.T) {
	w, master := calmShard()
	w.brokers[1].paused, w.brokers[2].paused = true, true
	before := w.committed()
	w.publish(master)
	w.rounds(40)
	if w.committed() != before || master.plan.CurrentUntil > w.now || len(w.node().InSync) != 2 {
		t.Fatalf("plan %+v, node %+v", master.plan, w.node())
	}
}

func TestHandoverDrainsAndCommitsFirst(t *testing.T) {
	w, master := calmShard()
	if err := master.machine.Handover(2); err != nil {
		t.Fatal(err)
	}
	w.rounds(2)
	if p := master.plan; !p.HandingOver || p.CurrentUntil <= w.now || !p.Accept {
		t.Fatalf("while draining: %+v", p)
	}
	before := w.committed()
	w.publish(master)
	master.machine.Drained()
	w.rounds(3)
	if p := master.plan; p.Role != Lead || p.Accept {
		t.Fatalf("while an append may be under way: %+v", p)
	}
	master.machine.Flushed()
	w.rounds(10)
	if l := master.logs; !w.brokers[2].plan.Established || w.committed() != before+1 || len(w.node().InSync) != 3 {
		t.Fatalf("node %+v, logs %+v", w.node(), l)
	}
	if err := master.machine.Handover(2); !errors.Is(err, protocol.NotMaster) {
		t.Fatalf("a replica's handover: %v", err)
	}
}

func TestAForcedMasterWaitsForCopies(t *testing.T) {
	w, master := calmShard()
	w.crash(master)
	w.crash(w.brokers[1])
	last := w.brokers[2]
	w.store(w.node().Force(last.self))
	w.rounds(3)
	if p := last.plan; p.Role != Lead || p.Accept {
		t.Fatalf("alone of three: %+v", p)
	}
	if _, err := w.node().Remove(0, w.live); !errors.Is(err, protocol.Conflict) {
		t.Fatalf("removing a registered broker: %v", err)
	}
	node, err := w.node().Remove(0, nil)
	if err != nil {
		t.Fatal(err)
	}
	w.store(node)
	if w.rounds(2); !last.plan.Accept || !last.plan.Established {
		t.Fatalf("alone of two: %+v", last.plan)
	}
	node = w.node()
	node.Mark = Retired
	w.store(node)
	if w.round(); last.plan.Role != Idle {
		t.Fatalf("retired: %+v", last.plan)
	}
}

func TestAdmit(t *testing.T) {
	node := Found(7, Member{1, 7})
	node.Version = 1
	for name, c := range map[string]struct {
		node            Node
		vow             Vow
		messages, admit bool
	}{
		"messages found a shard":      {Node{}, Vow{}, true, true},
		"an empty folder joins":       {node, Vow{}, false, true},
		"messages rejoin their shard": {node, Vow{7, 1}, true, true},
		"messages join another":       {node, Vow{}, true, false},
		"a member of another":         {node, Vow{8, 1}, true, false},
		"a member founds anew":        {Node{}, Vow{7, 1}, true, false},
	} {
		m := New[int](Config{Self: Member{2, 9}, Vow: c.vow, HoldsMessages: c.messages})
		m.Observe(c.node)
		_, proposes := m.Proposal()
		if p := m.Plan(); (p.Refusal == nil) != c.admit || !c.admit && (proposes || p != Plan{Refusal: p.Refusal}) {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestReconcile(t *testing.T) {
	type epochs = []EpochStart
	master := History{5, 30, epochs{{1, 0}, {3, 10}, {5, 20}}}
	for name, c := range map[string]struct {
		replica History
		want    Resume
	}{
		"empty":                    {History{}, Resume{5, true}},
		"behind":                   {History{0, 15, epochs{{1, 0}, {3, 10}}}, Resume{15, false}},
		"a lost tail":              {History{0, 25, epochs{{1, 0}, {3, 10}}}, Resume{20, false}},
		"epochs that it alone has": {History{0, 40, epochs{{1, 0}, {2, 8}, {4, 12}}}, Resume{8, false}},
		"an epoch with no batch":   {History{0, 8, epochs{{1, 0}, {3, 8}}}, Resume{8, false}},
		"restarted":                {History{12, 12, nil}, Resume{12, false}},
		"beyond a forced master":   {History{35, 40, epochs{{4, 35}}}, Resume{5, true}},
	} {
		if got := Reconcile(master, c.replica); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// leading returns a master of so many logs, and the stream of its one replica.
func leading(tb testing.TB, logs int) (*Machine[int], *Stream[int]) {
	self, replica := Member{1, 1}, Member{2, 2}
	m := New[int](Config{Self: self, Lag: time.Second})
	node := Found(1, self).adding(replica)
	node.Version = 1
	m.Observe(node)
	m.Stored(m.Plan().Store)
	m.Begin(func(yield func(int, Extent) bool) {
		for log := range logs {
			yield(log, Extent{1, 1})
		}
	})
	s, err := m.Open(replica, 1, func(log int) uint64 { return uint64(min(log, 1)) })
	if err != nil {
		tb.Fatal(err)
	}
	m.Commits(func(int, uint64) {})
	return m, s
}

func TestADeletedLogHoldsNothingBack(t *testing.T) {
	m, s := leading(t, 2)
	if m.Plan().Established {
		t.Fatal("established though the replica lacks a log")
	}
	m.Forget(0)
	s.Ack(0, 1)
	m.Commits(func(log int, _ uint64) { t.Errorf("log %d moved", log) })
	if !m.Plan().Established {
		t.Fatal("a deleted log is still awaited")
	}
}

func TestHeartbeatsThatWaitedOutAPauseMakeNoMasterCurrent(t *testing.T) {
	m, s := leading(t, 0)
	if until := m.Plan().CurrentUntil; until != time.Second {
		t.Fatalf("current until %v", until)
	}
	m.Tick(time.Minute)
	if s.Heard(); m.Plan().CurrentUntil > time.Minute || !s.Closed() {
		t.Fatalf("after the pause: %+v", m.Plan())
	}
}

func TestAMasterIsNotCurrentWithoutAReplicaThatMayHaveJoined(t *testing.T) {
	m, _ := leading(t, 0)
	joiner := Member{3, 3}
	m.SetLive([]Member{joiner})
	s, err := m.Open(joiner, 1, func(int) uint64 { return 0 })
	if err != nil {
		t.Fatal(err)
	}
	node, _ := m.Proposal()
	if !node.inSync(joiner) {
		t.Fatalf("proposed %+v", node)
	}
	m.Proposed(node, Unknown)
	if s.Close(); m.Plan().CurrentUntil != 0 {
		t.Fatalf("though the joiner may have been elected: %+v", m.Plan())
	}
}

func TestARoundAmongIdleLogsAllocatesNothing(t *testing.T) {
	m, s := leading(t, 100_000)
	var next, committed uint64 = 1, 0
	allocs := testing.AllocsPerRun(100, func() {
		next++
		m.Wrote(7, Extent{next, next})
		s.Ack(7, next)
		m.Commits(func(_ int, offset uint64) { committed = offset })
		m.Proposal()
		m.Plan()
	})
	if allocs > 0 || committed != next {
		t.Fatalf("%v allocations; committed %d of %d", allocs, committed, next)
	}
}
