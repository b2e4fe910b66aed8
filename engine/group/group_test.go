package group

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

func names(n int) (list []string) {
	for i := range n {
		list = append(list, fmt.Sprintf("m%04d", i))
	}
	return list
}

func TestSharesAreEvenAndFewPartitionsMove(t *testing.T) {
	for _, partitions := range []int{1, 4, 7, 256, 10_000} {
		var before []int
		for n := 1; n <= 20; n++ {
			owners, shares, moved := assign(upTo(partitions), names(n)), make([]int, n), 0
			for i, owner := range owners {
				if shares[owner]++; before != nil && before[i] != owner {
					moved++
				}
			}
			if slices.Max(shares)-slices.Min(shares) > 1 {
				t.Errorf("%d partitions are shared as %v", partitions, shares)
			}
			if partitions == 10_000 && moved > 2*partitions/n {
				t.Errorf("member %d moved %d of %d partitions", n, moved, partitions)
			}
			before = owners
		}
	}
}

func TestBrokersAgreeOnOwners(t *testing.T) {
	var owners []string
	for _, local := range [][]int{{0, 2}, {1, 3}} {
		b := newBroker(t, Definition{}, 0, 1)
		b.Configure(Topic{Partitions: upTo(4), Local: local, Bounds: b.topic.Bounds})
		for i := range 4 {
			b.mustJoin(names(4)[(i+local[0])%4])
		}
		for _, c := range b.Cursors() {
			owners = append(owners, c.Member)
		}
	}
	if slices.Sort(owners); !slices.Equal(owners, names(4)) {
		t.Errorf("the owners are %v", owners)
	}
}

func (b *broker) mustJoin(name string) *Member {
	m, err := b.Join(0, name)
	if err != nil {
		b.t.Fatal(err)
	}
	return m
}

func TestMembersAreBounded(t *testing.T) {
	b := newBroker(t, Definition{}, 1, 1)
	for _, name := range names(MaxMembers) {
		b.mustJoin(name)
	}
	if _, err := b.Join(0, "last"); !errors.Is(err, protocol.Limit) {
		t.Error(err)
	}
}

func TestBackoffDoublesToTenMinutes(t *testing.T) {
	for attempts, want := range map[int]time.Duration{1: time.Second, 10: 512 * time.Second, 11: 10 * time.Minute, 9999: 10 * time.Minute} {
		if got := backoff(attempts); got != want {
			t.Errorf("after %d attempts: %v", attempts, got)
		}
	}
}

func TestAHotKeyIsBoundedAndItsAckStirs(t *testing.T) {
	b := newBroker(t, Definition{Mode: Shared}, 1, 1)
	b.publish(0, MaxOutstanding+10, message{key: 1})
	m := b.mustJoin("a")
	offer, _ := b.Offer(m, math.MaxInt, 0)
	offer.Max = MaxHeld
	if grants := b.Deliver(0, offer, b.read(offer, math.MaxInt)); !slices.Equal(grants, []Grant{{One(0), 1}}) {
		t.Fatal(grants)
	}
	if offer, reason := b.Offer(m, 1, 0); reason != Unacked || len(b.common.cursors[0].keys.links) != MaxOutstanding {
		t.Fatalf("%+v", offer)
	}
	b.Stirred()
	if err := b.Ack(0, m, 0, One(0)); err != nil || !b.Stirred() {
		t.Fatalf("the ack woke no one: %v", err)
	}
}

func TestAReadOvertakenByANakGrantsNothing(t *testing.T) {
	b := newBroker(t, Definition{}, 1, 3)
	b.publish(0, 4, message{})
	m := b.mustJoin("a")
	offer, _ := b.Offer(m, 2, 0)
	b.Deliver(0, offer, Found{Next: 2})
	offer, _ = b.Offer(m, 2, 0)
	if err := b.Nak(0, m, 0, One(0), 0); err != nil {
		t.Fatal(err)
	}
	if grants := b.Deliver(0, offer, Found{Next: 4}); len(grants) > 0 {
		t.Errorf("%v was granted, though only offsets 2 and 3 were read", grants)
	}
}

func TestAcksCoalesce(t *testing.T) {
	b := newBroker(t, Definition{Mode: Shared}, 1, 1)
	b.publish(0, 1000, message{})
	m := b.mustJoin("a")
	offer, _ := b.Offer(m, 1000, 0)
	b.Deliver(0, offer, Found{Next: 1000})
	for i := range uint64(1000) {
		if err := b.Ack(0, m, 0, One(i*7%1000)); err != nil {
			t.Fatal(err)
		}
	}
	if record, _ := b.Changes(nil, b.now); len(record) > 32 || b.Dirty() {
		t.Errorf("the record has %d bytes", len(record))
	}
}

func TestADeletedGroupStaysDeleted(t *testing.T) {
	b := play(t, transcripts[0].def, transcripts[0].script)
	groups := map[string]*Group{}
	for _, record := range slices.Concat(b.records, [][]byte{b.Delete(nil)}, b.records[1:]) {
		if err := Apply(groups, b.now, record); err != nil {
			t.Fatal(err)
		}
	}
	if len(groups) > 0 || len(b.Members()) > 0 {
		t.Errorf("left: %v %v", groups, b.Members())
	}
}

func TestANewerRecordIsRefusedByName(t *testing.T) {
	if err := Apply(nil, Time{}, []byte{2}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Error(err)
	}
}

// FuzzApply checks that whatever Apply accepts is a state that can be stored and read back.
func FuzzApply(f *testing.F) {
	for _, transcript := range transcripts {
		records := play(f, transcript.def, transcript.script).records
		for _, record := range records {
			f.Add(records[0], record)
		}
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		groups := map[string]*Group{}
		if Apply(groups, Time{}, first) != nil || Apply(groups, Time{}, second) != nil {
			return
		}
		for name, g := range groups {
			snapshot, _ := g.Snapshot(nil, Time{})
			again := map[string]*Group{}
			if err := Apply(again, Time{}, snapshot); err != nil {
				t.Fatal(err)
			}
			if same, _ := again[name].Snapshot(nil, Time{}); !slices.Equal(snapshot, same) {
				t.Fatalf("%x came back as %x", snapshot, same)
			}
		}
	})
}

func BenchmarkConsume(b *testing.B) {
	const batch = 256
	for _, c := range []struct {
		mode Mode
		keys int
	}{{Ordered, 0}, {Shared, 0}, {Shared, batch}} {
		b.Run(fmt.Sprintf("%s/keys=%d", c.mode, c.keys), func(b *testing.B) {
			g := newBroker(b, Definition{Mode: c.mode}, 1, 1)
			g.topic.Bounds = func(int) Span { return Span{0, maxOffset} }
			g.Configure(g.topic)
			m, keys := g.mustJoin("a"), make([]Key, c.keys)
			var record []byte
			b.ReportAllocs()
			for b.Loop() {
				offer, _ := g.Offer(m, batch, 0)
				from := offer.Spans[0].From
				for i := range keys {
					keys[i] = Key{from + uint64(i), mix(from + uint64(i))}
				}
				grants := g.Deliver(0, offer, Found{Next: from + batch, Keys: keys})
				if err := g.Ack(0, m, 0, grants[0].Span); err != nil {
					b.Fatal(err)
				}
				record, _ = g.Changes(record[:0], g.now)
			}
			b.ReportMetric(float64(b.N)*batch/b.Elapsed().Seconds(), "msg/s")
		})
	}
}

func BenchmarkAssign10000Partitions(b *testing.B) {
	partitions, members := upTo(10_000), names(100)
	for b.Loop() {
		assign(partitions, members)
	}
}

func Benchmark1000Groups(b *testing.B) {
	topic := Topic{Partitions: upTo(4), Local: upTo(4)}
	b.ReportAllocs()
	for b.Loop() {
		for range 1000 {
			New(Definition{}).Configure(topic)
		}
	}
}
