package dedupe

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/imagomq/imago/protocol"
)

// model is duplicate removal by a plain map.
type model struct {
	first map[string]entry
	ids   []string // of the log, by offset
}

func (m *model) admit(ids []string, now int64) (repeats []protocol.Repeat) {
	for i, id := range ids {
		if first, ok := m.first[id]; ok && id != "" && now-first.time <= testWindow.Milliseconds() {
			repeats = append(repeats, protocol.Repeat{Index: i, Offset: first.offset})
			continue
		}
		m.first[id] = entry{offset: uint64(len(m.ids)), time: now}
		m.ids = append(m.ids, id)
	}
	return repeats
}

func randomIDs(random *rand.Rand) []string {
	ids := make([]string, 1+random.IntN(1+random.IntN(20)))
	for i := range ids {
		if random.IntN(8) > 0 {
			ids[i] = strconv.Itoa(random.IntN(1 + random.IntN(300)))
		}
	}
	return ids
}

func TestAgainstAPlainMap(t *testing.T) {
	for seed := range uint64(30) {
		// With no bits, every id has the same slot, tag and bloom bits.
		hashMask := []uint64{0, 0x0100_0000_0100_0003, math.MaxUint64}[seed%3]
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { simulate(t, rand.New(rand.NewPCG(seed, 0)), hashMask) })
	}
}

func simulate(t *testing.T, random *rand.Rand, hashMask uint64) {
	type sent struct {
		batch   protocol.Batch
		receipt protocol.Receipt
	}
	p, m := newPartition(t, NewBudget(DefaultBudget)), model{first: map[string]entry{}}
	p.budget.hashMask = hashMask
	snapshot, logged := p.Snapshot(nil), 0
	for sequence := uint64(1); sequence < 200; {
		// A round is batches in flight together, perhaps a restart, and then the same batches again.
		p.now += []int64{0, 1, 50, 125, 500, 1000}[random.IntN(6)]
		p.Expire(p.now)
		var round []sent
		for range 1 + random.IntN(protocol.MaxInFlight) {
			ids, offset := randomIDs(random), p.next
			origin := protocol.Origin{Producer: 1, Sequence: sequence, Chained: len(round) > 0, KeyVersion: 3}
			v := p.send(origin, ids...)
			if want := m.admit(ids, p.now); !slices.Equal(v.Receipt.Repeats, want) || v.Receipt.Offset != offset {
				t.Fatalf("%q gives %+v, want %v at %d", ids, v.Receipt, want, offset)
			}
			if v.Store != nil && v.Store.Origin() != origin {
				t.Fatalf("the origin became %+v", v.Store.Origin())
			}
			round, sequence = append(round, sent{batchOf(origin, ids...), v.Receipt}), sequence+1
			if random.IntN(20) == 0 {
				snapshot, logged = p.Snapshot(nil), len(p.log)
			}
		}
		if random.IntN(2) == 0 {
			p.restart(snapshot, logged)
		}
		for _, s := range round {
			v, err := p.try(s.batch)
			if err != nil || v.Store != nil || v.Receipt.Offset != s.receipt.Offset || !slices.Equal(v.Receipt.Repeats, s.receipt.Repeats) {
				t.Fatalf("the retry of %+v gives %+v, %v; want %+v", s.batch.Origin(), v.Receipt, err, s.receipt)
			}
		}
	}
	if got := loggedIDs(t, p.log); !slices.Equal(got, m.ids) || p.CutShort() != 0 {
		t.Fatalf("the log holds %q, want %q; %d cut short", got, m.ids, p.CutShort())
	}
}

func loggedIDs(t *testing.T, log []protocol.Batch) (ids []string) {
	for _, b := range log {
		if _, err := protocol.ValidateBatch(b, 100, new([]byte)); err != nil {
			t.Fatal(err)
		}
		for records, m := recordsOf(b), new(protocol.Message); records.Next(m); {
			ids = append(ids, string(m.ID))
		}
	}
	return ids
}

func sampleSnapshot(t testing.TB) []byte {
	p := newPartition(t, NewBudget(DefaultBudget))
	p.send(from(1, 1), "a", "b", "a")
	p.now += 500
	p.send(from(1, 2), "c")
	p.send(from(protocol.FirstMover, 5), "")
	return p.Snapshot(nil)
}

func TestRestoreRefusesPartsAndNewerFormats(t *testing.T) {
	snapshot, budget := sampleSnapshot(t), NewBudget(DefaultBudget)
	for size := range snapshot {
		if _, err := Restore(snapshot[:size], testWindow, budget); err == nil || budget.Used() != 0 {
			t.Errorf("%d bytes give %v, and leave %d used", size, err, budget.Used())
		}
	}
	if s, err := Restore(snapshot, testWindow, budget); err != nil || !bytes.Equal(s.Snapshot(nil), snapshot) {
		t.Errorf("the snapshot does not come back the same: %v", err)
	}
	if _, err := Restore([]byte{2}, testWindow, budget); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a newer format gives %v", err)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(sampleSnapshot(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		budget := NewBudget(1 << 20)
		if s, err := Restore(data, testWindow, budget); err == nil {
			p := &partition{State: s, t: t, now: 1e12}
			for sequence := range uint64(4) {
				_, _ = p.try(batchOf(from(1, sequence), "a", "b", "a"))
			}
			p.restart(p.Snapshot(nil), len(p.log))
			p.Close()
		}
		if budget.Used() != 0 {
			t.Errorf("%d bytes were not given back", budget.Used())
		}
	})
}
