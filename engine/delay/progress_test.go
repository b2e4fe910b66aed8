package delay

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestProgressRemembersEveryDelivery(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ranks := rapid.Custom(func(t *rapid.T) rank {
			return rank{rapid.Int64Range(1, 5).Draw(t, "due"), rapid.Uint64Range(0, 12).Draw(t, "serial")}
		})
		var p progress
		var all []mark
		below := uint64(0)
		for _, upTo := range rapid.SliceOfN(ranks, 0, 12).Draw(t, "deliveries") {
			below += rapid.Uint64Range(0, 2).Draw(t, "published")
			p, all = p.with(mark{below, upTo}), append(all, mark{below, upTo})
		}
		stored, err := decodeRecord(record{after: p}.encode())
		r := ranks.Draw(t, "message")
		want := slices.ContainsFunc(all, func(m mark) bool { return r.serial < m.below && r.compare(m.upTo) <= 0 })
		if err != nil || stored.after.delivered(r) != want {
			t.Fatalf("%+v and %v; want delivered to be %v", stored.after, err, want)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add(record{7, progress{marks: []mark{{3, rank{2, 1}}}}, progress{floors: [kinds]uint64{4, 5}}}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := decodeRecord(data); err == nil && !bytes.Equal(r.encode(), data) {
			t.Errorf("%x is read as %+v", data, r)
		}
	})
}
