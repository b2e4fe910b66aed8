package group

import (
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/protocol"
)

type message struct {
	key      uint64 // 0 for none
	rejected bool
	from     Move // of a dead letter
}

// broker drives a group as the engine does, over logs in memory.
type broker struct {
	t testing.TB
	*Group
	now     Time
	topic   Topic
	logs    map[int][]message // with the dead letters under Redriven
	first   map[int]uint64
	records [][]byte
	mark    uint64
	copied  uint64 // the last sequence that the dead-letter log stored
}

func newBroker(t testing.TB, def Definition, partitions, maxAttempts int) *broker {
	def.Name, def.ID = "g", 7
	b := &broker{t: t, Group: New(def), logs: map[int][]message{}, first: map[int]uint64{}}
	b.now.Wall = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)
	b.topic = Topic{MaxAttempts: maxAttempts, DeadLetters: 1, Bounds: func(p int) Span { return Span{b.first[p], uint64(len(b.logs[p]))} }}
	b.grow(partitions)
	b.store()
	return b
}

func upTo(n int) (list []int) {
	for i := range n {
		list = append(list, i)
	}
	return list
}

func (b *broker) grow(partitions int) {
	b.topic.Partitions, b.topic.Local = upTo(partitions), upTo(partitions)
	b.Configure(b.topic)
}

func (b *broker) pass(d time.Duration) {
	end := b.now.Monotonic + d
	for b.NextTick() <= end {
		b.now.Monotonic = max(b.now.Monotonic, b.NextTick())
		b.Tick(b.now.Monotonic)
	}
	b.now = Time{end, b.now.Wall.Add(d)}
}

func (b *broker) store() {
	var record []byte
	if record, b.mark = b.Changes(nil, b.now); record != nil {
		b.records = append(b.records, record)
	}
}

// restart loses all that is not stored, and starts another monotonic clock.
func (b *broker) restart() {
	b.now.Monotonic = 0
	groups := map[string]*Group{}
	for _, record := range b.records {
		if err := Apply(groups, b.now, record); err != nil {
			b.t.Fatal(err)
		}
	}
	b.Group = groups["g"]
	b.Configure(b.topic)
	b.store()
}

func (b *broker) copyDeadLetters(complete bool) {
	for _, move := range b.Moves(b.mark) {
		if move.Origin.Producer < protocol.FirstMover {
			b.t.Fatalf("%d is a client's number", move.Origin.Producer)
		}
		kept := move.Offset >= b.first[move.Partition]
		if kept && move.Origin.Sequence > b.copied {
			b.copied = move.Origin.Sequence
			b.logs[Redriven] = append(b.logs[Redriven], message{key: b.logs[move.Partition][move.Offset].key, from: move})
		}
		if complete {
			b.Moved(move, kept)
		}
	}
}

// read looks at no more than budget of an offer's messages.
func (b *broker) read(offer Offer, budget int) (found Found) {
	matches := 0
	for _, s := range offer.Spans {
		for offset := s.From; offset < s.To; offset++ {
			if budget--; budget < 0 || matches == offer.Max || offset < b.first[offer.Partition] {
				return found
			}
			found.Next = offset + 1
			m := b.logs[offer.Partition][offset]
			if m.rejected || m.from.Member != "" && m.from.Member != offer.member.name {
				found.Passed = append(found.Passed, One(offset))
				continue
			}
			if matches++; m.key != 0 {
				found.Keys = append(found.Keys, Key{offset, m.key})
			}
		}
	}
	return found
}

func (b *broker) publish(partition, n int, m message) {
	b.logs[partition] = append(b.logs[partition], slices.Repeat([]message{m}, n)...)
	b.Arrived(partition)
}
