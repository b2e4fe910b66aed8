package log

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

func TestReadKeepsToItsBounds(t *testing.T) {
	r := newRig(t, Options{})
	r.fill(orders, 15)
	r.append(orders, payloadAt(15))
	for _, c := range []struct {
		from, until uint64
		maxBytes    int
		want        span
	}{
		{2, math.MaxUint64, 1 << 20, span{2, 10}}, // one segment
		{2, 5, 1 << 20, span{2, 5}},
		{2, 9, 3*batchSize - 1, span{2, 4}},
		{2, 9, 1, span{2, 3}},                       // a batch over the size still arrives
		{12, math.MaxUint64, 1 << 20, span{12, 15}}, // only what is committed
		{15, math.MaxUint64, 1 << 20, span{}},
	} {
		var got span
		check(t, r.Log(orders).Read(c.from, c.until, c.maxBytes, func(run Run) error {
			batches := slices.Collect(run.All())
			got = span{batches[0].Offset(), batches[len(batches)-1].Next()}
			return nil
		}))
		if got != c.want {
			t.Errorf("%+v: read %v", c, got)
		}
	}
}

func TestAnyIndexGivesTheSameAnswers(t *testing.T) {
	const count = 1000
	entry := func(at, offset uint64) []byte {
		return le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, at), offset), uint64(dawn.UnixMilli()))
	}
	for name, spoil := range map[string]func(good []byte) []byte{
		"missing":      nil,
		"empty":        func([]byte) []byte { return nil },
		"torn":         func(good []byte) []byte { return good[:len(good)/2] },
		"stale":        func(good []byte) []byte { return disk.Seal(slices.Clone(good[:indexEntrySize])) },
		"wrong":        func([]byte) []byte { return disk.Seal(entry(500*batchSize, 400)) },
		"past the end": func([]byte) []byte { return disk.Seal(entry(1<<40, 1<<40)) },
		"negative":     func([]byte) []byte { return disk.Seal(entry(1<<63, 3)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{IndexLag: 2 * indexSpacing})
			r.policy.SegmentSize = 1 << 20
			for offset := range uint64(count) {
				r.append(orders, payloadAt(offset))
			}
			check(t, errors.Join(r.Sync(), r.saveIndexes()))
			file := r.Log(orders).SegmentPath(0, indexSuffix)
			good := must(disk.ReadFile(r.disk, file))
			if want := count*batchSize/indexSpacing*indexEntrySize + 4; len(good) != want {
				t.Fatalf("the index has %d bytes, want %d", len(good), want)
			}
			r.restart(func() {
				if check(t, r.disk.Remove(file)); spoil != nil {
					check(t, disk.WriteFile(r.disk, file, spoil(good)))
				}
			})
			for _, from := range []uint64{450, 999, 0, 164, 700} {
				check(t, r.Log(orders).Read(from, from+1, 1, func(run Run) error {
					if !bytes.Equal(run, stamped(from)) {
						t.Errorf("offset %d gives %q", from, run)
					}
					return nil
				}))
			}
			check(t, r.saveIndexes())
			if !bytes.Equal(must(disk.ReadFile(r.disk, file)), good) {
				t.Error("the index was not rebuilt")
			}
		})
	}
}

func TestOffsetAtAgreesWithAScanWhileTheClockJumps(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, Options{})
		r.policy.SegmentSize = []int64{2000, 80_000}[seed%2]
		var times []int64 // by offset
		for range 200 {
			r.now = r.now.Add([]time.Duration{0, 0, time.Millisecond, time.Minute, time.Hour, -time.Hour}[random.IntN(6)])
			b := r.append(orders, slices.Repeat([][]byte{make([]byte, 400)}, 1+random.IntN(3))...)
			times = append(times, slices.Repeat([]int64{b.Time()}, b.Count())...)
			if random.IntN(50) == 0 {
				r.restart(func() {})
			}
		}
		if check(t, r.Sync()); !slices.IsSorted(times) {
			t.Fatalf("seed %d: times go back", seed)
		}
		first := random.IntN(len(times) / 2)
		r.Log(orders).Trim(uint64(first))
		for _, stored := range slices.Compact(slices.Clone(times)) {
			for at := stored - 1; at <= stored+1; at++ {
				want := first
				for want < len(times) && times[want] < at {
					want++
				}
				if got := must(r.Log(orders).OffsetAt(at)); got != uint64(want) {
					t.Fatalf("seed %d: OffsetAt(%d) is %d, want %d", seed, at, got, want)
				}
			}
		}
	}
}

func TestMoreSegmentsThanFilesAndMappings(t *testing.T) {
	r := newRig(t, Options{MaxFiles: 2, MaxMappings: 3})
	const logs, journal = 8, 1
	for range 4 {
		for p := range uint32(logs) {
			id := ID{Topic: 1, Partition: p}
			r.fill(id, 11)
			r.expect(id, span{0, r.Log(id).Committed()})
			if counts := r.disk.Counts(); counts.OpenFiles > 2+journal || counts.Mappings > 3 {
				t.Fatalf("open: %+v", counts)
			}
		}
	}
	r.start(r.disk.PowerCut())
	for p := range uint32(logs) {
		r.expect(ID{Topic: 1, Partition: p}, span{0, 44})
	}
}

func TestSoakIdleLogsHoldNothing(t *testing.T) {
	const logs = 10_000
	r := newRig(t, Options{})
	for p := range uint32(logs) {
		if id := (ID{Topic: 1, Partition: p}); p%20 == 0 || soaking() {
			r.append(id, payloadAt(0))
		} else {
			r.log(id)
		}
	}
	check(t, r.Sync())
	r.expect(ID{Topic: 1, Partition: 20}, span{0, 1})
	check(t, errors.Join(r.upkeep(true), r.upkeep(true)))
	if counts := r.disk.Counts(); counts.OpenFiles != 1 || counts.Mappings != 0 {
		t.Errorf("with only the journal in use, open: %+v", counts)
	}
	r.start(r.disk.PowerCut())
	if counts := r.disk.Counts(); counts.OpenFiles != 1 || counts.Mappings != 0 || counts.Syncs != 1 {
		t.Errorf("after a start: %+v", counts)
	}
	for _, l := range r.Logs() {
		if files := must(r.disk.List(l.Dir())); len(files) != 1 || files[0].Size != batchSize {
			t.Fatalf("a log of one batch has %v", files)
		}
	}
}

func TestFileThatShrinksUnderAReaderIsAnError(t *testing.T) {
	fsys := must(disk.OpenOS(t.TempDir()))
	s := must(open(fsys, Options{}))
	l := s.Log(orders)
	check(t, errors.Join(must(s.Begin(t.Context(), 1)).Append(l, stamped(0)), s.Sync()))
	expectLog(t, l, span{0, 1})
	truncate(t, fsys, l.SegmentPath(0, segmentSuffix), 0)
	if err := l.Read(0, 1, 1, func(Run) error { return nil }); !errors.Is(err, protocol.Storage) {
		t.Errorf("Read gives %v", err)
	}
	check(t, s.Close())
}
