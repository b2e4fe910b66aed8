package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/engine/lookup"
	"github.com/imagomq/imago/protocol"
)

// query is what a FIND asks for.
type query struct {
	field        lookup.Field
	value        []byte
	term         lookup.Term
	since, until int64 // Unix milliseconds, both included
	scratch      *[]byte
}

func (q *query) matches(m *protocol.Message) bool { return bytes.Equal(q.field.Of(m), q.value) }

func (b *Broker) readQuery(o *protocol.Operands) (*query, error) {
	q := &query{field: lookup.Key, value: o.Bytes("key"), until: math.MaxInt64}
	if o.Has("id") {
		q.field, q.value = lookup.ID, o.Bytes("id")
	}
	moment := func(name string) time.Time {
		at := o.Position(name, protocol.Position{})
		if at.Kind == protocol.First || at.Kind == protocol.Last || at.Kind == protocol.AtOffset {
			o.Fail(name, errors.New("give a time such as 2027-01-02T08:00:00Z, or a duration such as 30m for that long ago"))
		}
		return at.When(b.now())
	}
	if o.Has("since") {
		q.since = moment("since").Add(time.Millisecond - 1).UnixMilli()
	}
	if o.Has("until") {
		q.until = moment("until").UnixMilli()
	}
	if o.Has("key") == o.Has("id") || len(q.value) == 0 {
		return nil, protocol.Syntax.Errorf("give either a key or an id to look for, as in FIND orders key=A17")
	}
	q.term = b.indexes.Term(q.field, q.value)
	return q, o.Err()
}

func find(ctx context.Context, r *Request) error {
	o := r.Operands()
	out := r.NewOutput(&o)
	q, err := r.broker.readQuery(&o)
	if err != nil {
		return err
	}
	q.scratch = borrowBuffer()
	defer returnBuffer(q.scratch)
	t, err := r.Topic()
	if err != nil {
		return err
	}

	var searches []*search // each at a match, the oldest last
	advance := func(s *search) error {
		found, err := s.advance(ctx)
		if found {
			i, _ := slices.BinarySearchFunc(searches, s, newestFirst)
			searches = slices.Insert(searches, i, s)
		}
		return err
	}
	var lagging []*Partition
	defer func() { r.broker.catchUpKeys(lagging) }()
	for _, p := range slices.Backward(t.Local()) {
		s, err := p.newSearch(ctx, q)
		if err != nil {
			return err
		}
		if s.lagging {
			lagging = append(lagging, p)
		}
		if err := advance(s); err != nil {
			return err
		}
	}
	for len(searches) > 0 {
		s := searches[len(searches)-1]
		searches = searches[:len(searches)-1]
		_, err := out.Copy(ctx, s.partition, Selection{From: s.match.From, Until: s.match.Until, Match: q.matches})
		if err != nil && !errors.Is(err, protocol.OutOfRange) { // what expires meanwhile is no gap
			return s.explain(err)
		}
		if out.Full() {
			break
		}
		if err := cmp.Or(ctx.Err(), advance(s)); err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("count", uint64(out.Count))
	if out.Batches {
		r.OK = r.OK.Text("topic", t.ID.String())
	}
	return nil
}

// search steps through the batches of one partition that answer a query.
type search struct {
	*query
	partition *Partition
	next, end uint64        // what is left to read
	spans     []lookup.Span // the places to look at, below searched
	searched  uint64
	lagging   bool // the index leaves much to a scan

	match lookup.Span // from the first match in a batch to its last
	time  int64
}

func newestFirst(a, b *search) int {
	return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(b.partition.Number, a.partition.Number))
}

func (p *Partition) newSearch(ctx context.Context, q *query) (s *search, err error) {
	if err := p.awaitCurrent(ctx); err != nil {
		return nil, err
	}
	bounds := p.Log.Bounds()
	s = &search{query: q, partition: p, next: bounds.First, end: bounds.Committed}
	if q.since > 0 {
		if s.next, err = p.Log.OffsetAt(q.since); err != nil {
			return nil, err
		}
	}
	if q.until < bounds.LastTime {
		if s.end, err = p.Log.OffsetAt(q.until + 1); err != nil {
			return nil, err
		}
		// OffsetAt stops at damage that may hide the answer, and such damage may hide a match.
		s.end = min(s.end+1, bounds.Committed)
	}
	s.lagging, err = p.lacksKeys(indexing.findLag)
	p.noteUnindexed(err)
	return s, nil
}

// advance moves to the next batch with a match.
func (s *search) advance(ctx context.Context) (found bool, err error) {
	const step = 32 << 10
	l := s.partition.Log
	for s.match = (lookup.Span{}); s.match.Until == 0 && s.next < s.end; {
		switch {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case len(s.spans) == 0 && s.searched >= s.end:
			return false, nil
		case len(s.spans) == 0:
			s.spans, s.searched = s.partition.keys.Search(s.term, max(s.next, s.searched), s.end)
		case s.spans[0].Until <= s.next:
			s.spans = s.spans[1:]
		default:
			s.next = max(s.next, s.spans[0].From)
			err := l.Read(s.next, s.spans[0].Until, step, s.scan)
			if errors.Is(err, protocol.OutOfRange) {
				s.next = l.Bounds().First
			} else if err != nil {
				return false, s.explain(err)
			}
			s.end = min(s.end, l.Committed()) // a deposed master may be rewound
		}
	}
	return s.match.Until > 0, nil
}

// scan reads up to the end of the first batch with a match.
func (s *search) scan(run log.Run) error {
	var m protocol.Message
	for b := range run.All() {
		if b.Has(protocol.HasKeys|protocol.HasIDs) && s.since <= b.Time() && b.Time() <= s.until {
			records, err := b.Records(s.scratch)
			if err != nil {
				return err
			}
			for offset := b.Offset(); records.Next(&m); offset++ {
				if offset < s.next || !s.matches(&m) {
					continue
				}
				if s.match.Until == 0 {
					s.match.From, s.time = offset, b.Time()
				}
				s.match.Until = offset + 1
			}
		}
		if s.next = b.Next(); s.match.Until > 0 {
			break
		}
	}
	return nil
}

// explain says which partition is damaged, as the request names none.
func (s *search) explain(err error) error {
	damage, ok := errors.AsType[*protocol.Error](err)
	if !ok || damage.Code != protocol.Corrupt {
		return err
	}
	explained := protocol.Corrupt.Errorf("partition %d is damaged before offset %d, where a match may be; since and until can leave that part out",
		s.partition.Number, damage.Next)
	explained.Next = damage.Next
	return explained
}
