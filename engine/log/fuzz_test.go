package log

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// Whatever a segment holds, the store starts and goes on, and Check and the readers agree about it.
func FuzzSegment(f *testing.F) {
	f.Add([]byte(slices.Concat(stamped(0), stamped(1), stamped(2))), false)
	f.Add([]byte(slices.Concat(stamped(0), stamped(2), stamped(1)[:80])), true)
	f.Add([]byte(slices.Concat(stamped(0, stamped(2)), stamped(1, nil, nil), stamped(3))), false)
	f.Fuzz(func(t *testing.T, data []byte, loseCheckpoint bool) {
		r := newRig(t, Options{})
		r.fill(orders, 3)
		r.restart(func() {
			if check(t, disk.WriteFile(r.disk, r.segmentPath(0), data)); loseCheckpoint {
				check(t, r.disk.Remove(checkpointName))
			}
			must(checkStore(r.disk, nil))
			must(ReadArchive(r.disk, r.segmentPath(0), func(protocol.Batch) error { return nil }))
		})
		r.fill(orders, 1)
		check(t, r.Checkpoint())
		l, readable := r.Log(orders), uint64(0)
		for at := uint64(0); at < l.Committed(); {
			before := at
			err := l.Each(at, l.Committed(), func(b protocol.Batch) error {
				if b.Offset() != at || !b.BodyIntact() {
					t.Fatalf("offset %d gives %q", at, b)
				}
				at, readable = b.Next(), readable+uint64(b.Count())
				return nil
			})
			if errors.Is(err, protocol.Corrupt) {
				at = protocol.AsError(err, "").Next
			}
			if at <= before {
				t.Fatalf("reading is stuck at %d: %v", at, err)
			}
		}
		if report := must(checkStore(r.disk, nil)); report.Messages != readable || report.Damaged() != (readable < l.Committed()) {
			t.Fatalf("%d of %d messages read, and Check gives %+v", readable, l.Committed(), report)
		}
	})
}

func FuzzIndex(f *testing.F) {
	r := newRig(f, Options{IndexLag: 1})
	r.policy.SegmentSize = 1 << 20
	for offset := range uint64(400) {
		r.append(orders, payloadAt(offset))
	}
	check(f, errors.Join(r.Sync(), r.saveIndexes()))
	l := r.Log(orders)
	name := l.SegmentPath(0, indexSuffix)
	f.Add(must(disk.ReadSealed(r.disk, name)), uint16(399))
	f.Fuzz(func(t *testing.T, entries []byte, from uint16) {
		check(t, disk.WriteFile(r.disk, name, disk.Seal(slices.Clone(entries))))
		r.views.CloseAll()
		var got []byte
		check(t, l.Read(uint64(from%400), 400, 1, func(run Run) error { got = slices.Clone(run); return nil }))
		if !bytes.Equal(got, stamped(uint64(from%400))) {
			t.Fatalf("offset %d gives %q", from%400, got)
		}
	})
}

func FuzzCheckpoint(f *testing.F) {
	state := logState{orders, tail{10, 200, 12, 5}, 3, 11, []EpochStart{{1, 0}, {2, 7}}}
	f.Add((&checkpoint{generation: 4, dropped: []protocol.TopicID{9}, logs: []logState{state}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := decodeCheckpoint(data); err == nil && !bytes.Equal(c.encode(), data) {
			t.Fatalf("%x is read as %+v", data, c)
		}
	})
}

func FuzzJournalRecords(f *testing.F) {
	encode := func(dst []byte, id ID, end tail, data []byte) []byte {
		return append(le.AppendUint32(end.append(id.Append(dst)), uint32(len(data))), data...)
	}
	f.Add(encode(encode(nil, orders, tail{0, 100, 1, 5}, stamped(0)), orders, tail{0, 900, 9, 5}, nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		var again []byte
		err := eachRecord(body, func(id ID, end tail, data []byte) error {
			if again = encode(again, id, end, data); end.size < int64(len(data)) {
				t.Fatalf("%d bytes end at %d", len(data), end.size)
			}
			return nil
		})
		if !bytes.HasPrefix(body, again) || err == nil && len(again) != len(body) {
			t.Fatalf("%x is read as %x, %v", body, again, err)
		}
	})
}
