package shard

import (
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

var replay = flag.Int64("seed", -1, "run the simulation with this seed alone")

// fault does one thing, at random, to a broker.
func (w *world) fault(b *broker) {
	switch kind := w.rand.IntN(16); {
	case b.machine == nil && kind < 3:
		w.replaceFolder(b, kind == 0)
	case b.machine == nil:
		w.start(b)
	case b.paused || b.cutOff:
		b.paused, b.cutOff = false, false
	case kind < 3:
		if w.crash(b); kind == 0 {
			w.start(b)
		}
	case kind == 3:
		b.paused = true
	case kind == 4:
		b.cutOff = true
	case kind == 5:
		w.unregister(b.self.Broker)
	case kind < 8 && b.link != nil:
		b.link.down, b.link.up = nil, nil
		b.hangUp()
	case kind < 10:
		if b.machine.Handover(AnyBroker) == nil && kind == 8 {
			b.machine.Drained()
			b.machine.Flushed()
		}
	case kind == 10:
		b.machine.Recovered()
		b.hangUp()
		w.loseTail(&b.logs[w.rand.IntN(simLogs)])
	case kind == 11:
		l := &b.logs[w.rand.IntN(simLogs)]
		l.first = l.committed
	case kind == 12:
		b.damaged = !b.damaged
		b.machine.SetDamaged(b.damaged)
	case kind == 13:
		if node, err := w.node().Remove(w.rand.IntN(len(w.brokers)), w.live); err == nil {
			w.store(node)
		}
	default:
		b.backup, b.backed = cloneLogs(b.logs), b.vow
	}
	if b.running() {
		w.obey(b)
	}
}

func cloneLogs(logs [simLogs]simLog) [simLogs]simLog {
	for i, l := range logs {
		logs[i] = simLog{slices.Clone(l.entries[:l.synced]), l.first, l.synced, l.first}
	}
	return logs
}

// replaceFolder wipes or restores a folder, unless that could destroy the last copy that counts.
func (w *world) replaceFolder(b *broker, restore bool) {
	nodes := []Node{w.node()}
	for _, x := range w.writes {
		nodes = append(nodes, x.node)
	}
	for _, n := range nodes {
		if !slices.ContainsFunc(w.brokers, func(o *broker) bool { return o != b && n.inSync(o.self) }) {
			return
		}
	}
	b.logs, b.vow, b.damaged = [simLogs]simLog{}, Vow{}, false
	if restore {
		b.logs, b.vow = cloneLogs(b.backup), b.backed
	}
	if w.flaw != keepsStorageID {
		b.self.Storage = uint64(w.unique())
	}
}

func (w *world) storm(rounds int) {
	rarity := 2 + w.rand.IntN(6)
	for range rounds {
		for _, b := range w.brokers {
			if b.running() {
				w.publish(b)
			} else if w.oneIn(10) {
				w.unregister(b.self.Broker)
			}
			if faulty := !b.running() || b.cutOff; w.oneIn(rarity*len(w.brokers)) || faulty && w.oneIn(10) {
				w.fault(b)
			}
		}
		w.round()
	}
}

// settle ends the faults, and requires a new message to be committed and all copies to be the same.
func (w *world) settle() {
	w.calm, w.live = true, nil
	for _, b := range w.brokers {
		if b.paused, b.cutOff, b.damaged = false, false, false; b.machine == nil {
			w.start(b)
		}
		b.machine.SetDamaged(false)
		w.live = append(w.live, b.self)
	}
	stormEnd := w.serial
	for range 100 {
		w.round()
		master := w.brokers[w.node().Master.Broker]
		if !slices.ContainsFunc(w.truth[:], func(t []entry) bool { return len(t) > 0 && t[len(t)-1].id > stormEnd }) {
			w.publish(master)
		} else if master.plan.CurrentUntil > w.now && len(w.node().InSync) == len(w.brokers) && w.identical() {
			return
		}
	}
	w.require(false, "the shard did not recover once the faults stopped")
}

func (w *world) identical() bool {
	for _, b := range w.brokers {
		for i, l := range b.logs {
			if l.committed != l.next() || !slices.Equal(l.entries[l.first:], w.truth[i][l.first:]) {
				return false
			}
		}
	}
	return true
}

func simulate(seed uint64, f flaw) (w *world, broken violation) {
	w = &world{rand: rand.New(rand.NewPCG(seed, 0)), nodes: []Node{{}}, led: map[uint32]bool{}, flaw: f}
	defer func() {
		if r := recover(); r != nil {
			var ok bool
			if broken, ok = r.(violation); !ok {
				panic(r)
			}
		}
	}()
	w.minInSync = []int{0, 0, 1, 2}[w.rand.IntN(4)]
	for id := range []int{2, 3, 3, 3, 4, 5}[w.rand.IntN(6)] {
		w.brokers = append(w.brokers, &broker{self: Member{id, uint64(w.unique())}})
		w.start(w.brokers[id])
	}
	w.storm(200)
	w.settle()
	return w, ""
}

func TestSoakSimulation(t *testing.T) {
	first, count := uint64(0), uint64(1000)
	if *replay >= 0 {
		first, count = uint64(*replay), 1
	} else if os.Getenv("IMAGO_SOAK") == "1" {
		count = 100_000
	}
	var epochs, messages int
	for seed := first; seed < first+count; seed++ {
		w, broken := simulate(seed, sound)
		if broken != "" {
			t.Fatalf("%s; replay with -seed %d", broken, seed)
		}
		epochs, messages = epochs+len(w.led), messages+len(slices.Concat(w.truth[:]...))
	}
	t.Logf("%d seeds, %d epochs, %d messages committed", count, epochs, messages)
}

func TestASuccessorThatWasJustDroppedIsNotNamed(t *testing.T) {
	if _, broken := simulate(20472, sound); broken != "" {
		t.Fatal(broken)
	}
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(10) {
		a, _ := simulate(seed, sound)
		b, _ := simulate(seed, sound)
		if a.rand.Uint64() != b.rand.Uint64() || !slices.Equal(a.truth[0], b.truth[0]) {
			t.Fatalf("seed %d ran differently the second time", seed)
		}
	}
}

// flaw is a rule broken on purpose, to show that the simulation would notice.
type flaw string

const (
	sound          flaw = ""
	forgetsEpoch   flaw = "the highest epoch is not stored"
	exposesOwnTail flaw = "a new master exposes all that it has synced"
	ignoresEpochs  flaw = "a replica truncates by length alone"
	acksUnsynced   flaw = "a replica acknowledges before it syncs"
	keepsStorageID flaw = "a wiped folder keeps its storage id"
	dropsEarly     flaw = "a master commits without a replica before the write is applied"
	trustsUnknown  flaw = "a master takes an unknown outcome for a lost one"
	joinsEarly     flaw = "a replica is proposed before it has caught up"
	electsAnyone   flaw = "a replica outside the set stands"
)

func (w *world) sabotage(b *broker) {
	m, t := b.machine, b.machine.term
	switch {
	case w.flaw == electsAnyone && t == nil && m.node.Version > 0:
		m.node = m.node.adding(b.self)
	case t == nil:
	case w.flaw == dropsEarly && m.writing:
		t.waitFor(without(t.waitSet, m.failing), t.enough && len(without(t.waitSet, m.failing))+1 >= m.node.MinInSync(w.minInSync))
	case w.flaw == trustsUnknown && !m.writing:
		t.proposed = nil
	case w.flaw == joinsEarly:
		for _, s := range t.streams {
			s.lap = nil
		}
	}
}

func TestSimulationCatchesBrokenRules(t *testing.T) {
	for _, f := range []flaw{forgetsEpoch, exposesOwnTail, ignoresEpochs, acksUnsynced, keepsStorageID, dropsEarly, trustsUnknown, joinsEarly, electsAnyone} {
		t.Run(string(f), func(t *testing.T) {
			for seed := range uint64(5000) {
				if _, broken := simulate(seed, f); broken != "" {
					t.Logf("seed %d: %s", seed, broken)
					return
				}
			}
			t.Fatal("no promise was seen to break")
		})
	}
}
