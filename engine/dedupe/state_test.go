package dedupe

import (
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

const testWindow = time.Second

// partition uses a State as the engine does.
type partition struct {
	*State
	t    testing.TB
	log  []protocol.Batch
	next uint64
	now  int64
}

func newPartition(t testing.TB, budget *Budget) *partition {
	return &partition{State: New(testWindow, budget), t: t, now: 1e12}
}

func batchOf(origin protocol.Origin, ids ...string) protocol.Batch {
	var builder protocol.Builder
	for _, id := range ids {
		builder.Add(&protocol.Message{ID: []byte(id), Payload: []byte("payload")})
	}
	b := builder.Finish(protocol.Uncompressed)
	b.SetOrigin(origin)
	return b
}

func numbered(prefix string, count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i)
	}
	return ids
}

func recordsOf(b protocol.Batch) protocol.Records {
	records, err := b.Records(new([]byte))
	if err != nil {
		panic(err)
	}
	return records
}

func (p *partition) try(b protocol.Batch) (Verdict, error) {
	v, err := p.Admit(b, recordsOf(b), p.next, p.now)
	if v.Store != nil {
		stored := slices.Clone(v.Store)
		stored.Stamp(p.next, p.now, 1)
		p.log, p.next = append(p.log, stored), stored.Next()
	}
	return v, err
}

func (p *partition) send(origin protocol.Origin, ids ...string) Verdict {
	p.t.Helper()
	v, err := p.try(batchOf(origin, ids...))
	if err != nil {
		p.t.Fatal(err)
	}
	return v
}

func (p *partition) isRepeat(id string) bool { return p.send(protocol.Origin{}, id).Store == nil }

// restart rebuilds the State from a snapshot and the batches from logged on.
func (p *partition) restart(snapshot []byte, logged int) {
	p.t.Helper()
	p.Close()
	var err error
	if p.State, err = Restore(snapshot, testWindow, p.budget); err != nil {
		p.t.Fatal(err)
	}
	for _, b := range p.log[logged:] {
		p.Replay(b, recordsOf(b))
	}
}

func from(producer, sequence uint64) protocol.Origin {
	return protocol.Origin{Producer: producer, Sequence: sequence}
}

func TestSequences(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	refused := func(origin protocol.Origin, want protocol.Code) {
		t.Helper()
		if v, err := p.try(batchOf(origin, "")); !errors.Is(err, want) || v.Store != nil {
			t.Errorf("%+v gives %v, want %v", origin, err, want)
		}
	}
	refused(from(7, 0), protocol.Syntax)
	refused(protocol.Origin{Producer: 7, Sequence: 2, Chained: true}, protocol.Sequence)
	for sequence := uint64(1); sequence <= 20; sequence++ {
		p.send(protocol.Origin{Producer: 7, Sequence: sequence, Chained: sequence > 1}, "")
	}
	refused(protocol.Origin{Producer: 7, Sequence: 22, Chained: true}, protocol.Sequence)
	refused(from(7, 20-protocol.MaxInFlight), protocol.Conflict)
	if v := p.send(from(7, 5), ""); v.Store != nil || v.Receipt.Offset != 4 {
		t.Errorf("the retry gives %+v", v)
	}
	p.send(from(7, 22), "")
	refused(from(7, 21), protocol.Conflict) // it was never stored, so it gets no receipt
	if p.next != 21 || p.LastSequence(7) != 22 {
		t.Errorf("the log ends at %d, after sequence %d", p.next, p.LastSequence(7))
	}
}

func TestRetryOfADelayedBatchKeepsItsTime(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	var builder protocol.Builder
	builder.Add(&protocol.Message{Due: protocol.DueAfter(time.Hour)})
	b := builder.Finish(protocol.Uncompressed)
	b.SetOrigin(from(1, 1))
	for stored := p.now; p.now < stored+2; p.now++ {
		if v, err := p.try(b); err != nil || v.Receipt.Time != stored {
			t.Errorf("got %+v, %v", v.Receipt, err)
		}
	}
}

func TestMoversOutliveClientsAndIgnoreIDs(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	p.send(from(1, 1), "redriven")
	if p.send(from(protocol.FirstMover, 100), "redriven").Store == nil {
		t.Error("a moved message was taken for a repeat of its original")
	}
	for producer := range uint64(MaxProducers) {
		p.send(from(producer+2, 1), "")
	}
	if p.LastSequence(1) != 0 || p.LastSequence(2) != 1 {
		t.Error("the oldest producer, and only it, should be forgotten")
	}
	p.Expire(p.now + ProducerIdle.Milliseconds() + 1)
	if p.producers.clients != nil || p.budget.Used() != 0 {
		t.Errorf("a quiet partition keeps its producers, or %d bytes of ids", p.budget.Used())
	}
	p.restart(p.Snapshot(nil), len(p.log))
	if p.send(from(protocol.FirstMover, 3), "").Store != nil || p.LastSequence(protocol.FirstMover) != 100 {
		t.Error("an old move was stored again")
	}
}

func TestRebuiltBatchNeverShiftsASerial(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	if got := p.send(protocol.Origin{Serial: 9}, "", "a", "a", "b").Store.Origin().Serial; got != 9 {
		t.Errorf("the serial is %d", got)
	}
	if got := p.send(protocol.Origin{Serial: 9}, "a", "").Store.Origin().Serial; got != 0 {
		t.Errorf("the message with serial 10 now has %d", got)
	}
}

func TestRetryIsRefusedWhenItCannotBeRetraced(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	empty := p.Snapshot(nil)
	p.send(protocol.Origin{}, "a")
	p.now += 900
	p.send(from(1, 1), "a", "b", "c")
	p.restart(empty, 0)
	p.Expire(p.now + 200)
	if v, err := p.try(batchOf(from(1, 1), "a", "b", "c")); !errors.Is(err, protocol.Conflict) || v.Store != nil {
		t.Errorf("got %+v, %v", v, err)
	}
}

func TestReceiptsHoldBoundedRepeats(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	ids := slices.Repeat([]string{"a"}, protocol.MaxBatchCount)
	var last Verdict
	for sequence := range uint64(10) {
		last = p.send(from(1, sequence+1), ids...)
	}
	if p.producers.repeats > maxRepeats || !reflect.DeepEqual(p.send(from(1, 10), ids...), last) {
		t.Errorf("%d repeats are held, or the retry's answer differs", p.producers.repeats)
	}
}

func TestCountCutsTheWindowShort(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	w := p.openIDs()
	id := func(n uint64) []byte { return le.AppendUint32(nil, uint32(n)) }
	for ; p.next < MaxIDs+generationIDs; p.next++ {
		w.add(entry{id(p.next), p.next, p.now}, p.budget.hash(id(p.next)))
	}
	if !p.isRepeat(string(id(generationIDs))) || p.CutShort() != generationIDs || p.isRepeat(string(id(generationIDs-1))) {
		t.Errorf("%d ids were cut short, and %d are held", p.CutShort(), w.count)
	}
}

func TestLongestIDsFillAGeneration(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	ids := numbered(strings.Repeat("x", protocol.MaxID-5), protocol.MaxBatchCount)
	p.send(protocol.Origin{}, ids...)
	if v := p.send(protocol.Origin{}, ids...); v.Store != nil || len(p.ids.generations) != 2 {
		t.Errorf("%d repeats, in %d generations", len(v.Receipt.Repeats), len(p.ids.generations))
	}
}

func TestBudgetTakesTheOldestFromAnyPartition(t *testing.T) {
	budget := NewBudget(64 << 10)
	quiet, busy := newPartition(t, budget), newPartition(t, budget)
	quiet.send(protocol.Origin{}, numbered("q", 1000)...)
	busy.now++
	busy.send(protocol.Origin{}, numbered("b", 2000)...)
	if quiet.CutShort() != 1000 || busy.CutShort() != 0 || !busy.isRepeat("b0") || budget.Used() > budget.limit {
		t.Errorf("cut short: %d and %d, with %d bytes used", quiet.CutShort(), busy.CutShort(), budget.Used())
	}
	if quiet.restart(quiet.Snapshot(nil), 1); quiet.CutShort() != 1000 {
		t.Errorf("after a restart, %d were cut short", quiet.CutShort())
	}
}

func TestPartitionsShareABudgetConcurrently(t *testing.T) {
	budget := NewBudget(32 << 10)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			p := newPartition(t, budget)
			defer p.Close()
			for i := range 200 {
				p.now += 2
				if v, _ := p.try(batchOf(protocol.Origin{}, numbered(strconv.Itoa(i)+"-", 50)...)); len(v.Receipt.Repeats) > 0 {
					t.Error("a distinct message was dropped")
				}
				p.Snapshot(nil)
			}
		})
	}
	workers.Wait()
	if budget.Used() != 0 || budget.generations.Len() != 0 {
		t.Errorf("%d bytes were not given back", budget.Used())
	}
}

func TestSetWindow(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	p.send(protocol.Origin{}, "a")
	p.now += 10
	p.SetWindow(5 * time.Millisecond)
	if p.isRepeat("a") || !p.isRepeat("a") {
		t.Error("the shorter window is not in force")
	}
	p.SetWindow(0)
	if p.isRepeat("a") || p.budget.Used() != 0 || p.CutShort() != 0 {
		t.Error("ids are checked with no window")
	}
}

func TestAllocations(t *testing.T) {
	s, origin := New(time.Hour, NewBudget(DefaultBudget)), from(1, 0)
	plain := batchOf(origin, "", "")
	if n := testing.AllocsPerRun(100, func() {
		origin.Sequence++
		plain.SetOrigin(origin)
		_, _ = s.Admit(plain, nil, 0, 0)
	}); n != 0 {
		t.Errorf("a batch without ids costs %v allocations", n)
	}
	admit := admitter(s)
	if n := testing.AllocsPerRun(50, admit); n > 1 {
		t.Errorf("a batch of ids costs %v allocations", n)
	}
}

const admitterIDs = 1000

// admitter returns a function that admits a batch of new ids.
func admitter(s *State) func() {
	b := batchOf(protocol.Origin{}, slices.Repeat([]string{"order-0123456789"}, admitterIDs)...)
	records, next := recordsOf(b), uint64(0)
	var ids [][]byte
	for rest, m := records, new(protocol.Message); rest.Next(m); {
		ids = append(ids, m.ID)
	}
	return func() {
		for i, id := range ids {
			le.PutUint64(id, next+uint64(i))
		}
		_, _ = s.Admit(b, records, next, 0)
		next += admitterIDs
	}
}

func BenchmarkAdmit(b *testing.B) {
	admit := admitter(New(time.Hour, NewBudget(DefaultBudget)))
	for b.Loop() {
		admit()
	}
	b.ReportMetric(float64(b.N*admitterIDs)/b.Elapsed().Seconds(), "ids/s")
}

func TestBloomTurnsAwayNearlyAllNewIDs(t *testing.T) {
	p := newPartition(t, NewBudget(DefaultBudget))
	p.send(protocol.Origin{}, numbered("old", 4096)...)
	p.now += 500
	p.send(protocol.Origin{}, "seals the first generation")
	const tries = 10_000
	hits := 0
	for _, id := range numbered("new", tries) {
		if bits := bloomBits(p.budget.hash([]byte(id))); p.ids.generations[0].bloom.TestLocations(bits[:]) {
			hits++
		}
	}
	if hits > tries/50 {
		t.Errorf("%d of %d new ids pass the filter", hits, tries)
	}
}
