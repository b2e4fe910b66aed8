package delay

import (
	"context"
	"iter"
	"math"
	"slices"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// deliver moves one batch of the messages that are due.
func (q *Queue) deliver(ctx context.Context, now int64) error {
	last, err := q.lastOfRound(rank{now, math.MaxUint64})
	if err != nil {
		return err
	}
	due := borrowPile()
	defer due.giveBack()
	for _, c := range q.chunksUpTo(last) {
		err := q.update(c, func() error {
			c.load = load{}
			return q.each(c, func(r rank, m *protocol.Message) {
				if r.compare(last) <= 0 {
					due.add(r, m)
				} else {
					c.add(r, m)
				}
			})
		})
		if err != nil {
			return err
		}
	}
	for _, m := range due.sorted() {
		m.Due = 0
		due.output.Add(m)
	}
	if due.output.Count() == 0 {
		return nil // they were damaged
	}

	r := record{q.sequence + 1, q.progress, q.progress.with(mark{q.scanned, last})}
	if err := q.host.Save(ctx, r.encode()); err != nil {
		return err
	}
	b := due.output.Finish(protocol.Uncompressed)
	b.SetOrigin(protocol.Origin{Producer: Mover, Sequence: r.sequence})
	q.sequence, q.progress = r.sequence, r.after
	return q.host.Move(ctx, b)
}

func (q *Queue) chunksUpTo(last rank) (chunks []*chunk) {
	q.byDue.Ascend(func(c *chunk) bool {
		if c.next.compare(last) > 0 {
			return false
		}
		chunks = append(chunks, c)
		return true
	})
	return chunks
}

// lastOfRound lowers a rank until the messages up to it fit in a round.
func (q *Queue) lastOfRound(last rank) (_ rank, err error) {
	var found []item
	size := 0
	cut := func() {
		slices.SortFunc(found, byRank)
		size = 0
		for i, it := range found {
			if i > 0 && size+it.size > q.limits.Round {
				found, last = found[:i], found[i-1].rank
				return
			}
			size += it.size
		}
	}
	q.byDue.Ascend(func(c *chunk) bool {
		if c.next.compare(last) > 0 {
			return false
		}
		err = q.each(c, func(r rank, m *protocol.Message) {
			if r.compare(last) <= 0 {
				found, size = append(found, item{rank: r, size: m.Size()}), size+m.Size()
			}
		})
		if size > 2*q.limits.Round {
			cut()
		}
		return err == nil
	})
	if size > q.limits.Round {
		cut()
	}
	return last, err
}

// pile holds copies of messages, to be put in order.
type pile struct {
	copies, output protocol.Builder
	items          []item
}

type item struct {
	rank
	at, size int // of its record among the copies
}

func byRank(a, b item) int { return a.compare(b.rank) }

var piles = sync.Pool{New: func() any { return new(pile) }}

func borrowPile() *pile { return piles.Get().(*pile) }

func (p *pile) giveBack() {
	p.copies.Reset()
	p.output.Reset()
	p.items = p.items[:0]
	piles.Put(p)
}

func (p *pile) add(r rank, m *protocol.Message) {
	p.items = append(p.items, item{rank: r, at: max(p.copies.Size(), protocol.HeaderSize)})
	p.copies.Add(m)
}

// sorted yields the messages by rank, and only one of any that are there twice.
func (p *pile) sorted() iter.Seq2[rank, *protocol.Message] {
	return func(yield func(rank, *protocol.Message) bool) {
		if len(p.items) == 0 {
			return
		}
		copies := p.copies.Finish(protocol.Uncompressed)
		slices.SortFunc(p.items, byRank)
		var m protocol.Message
		for _, it := range slices.CompactFunc(p.items, func(a, b item) bool { return a.rank == b.rank }) {
			if records := protocol.Records(copies[it.at:]); !records.Next(&m) || !yield(it.rank, &m) {
				return
			}
		}
	}
}
