package nats

import (
	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// progress is what JetStream shows of a consumer and a group does not keep. It starts afresh, from
// the oldest unfinished message, with each term.
type progress struct {
	sequence  uint64 // counts deliveries
	delivered uint64 // the offset after the newest message that was delivered

	// matching is how many messages in ahead pass the filter. None of them has been delivered.
	filter   *filter.Filter
	ahead    group.Span
	matching uint64
}

func (p *progress) restartAt(offset uint64) {
	p.ahead, p.matching = group.Span{From: offset, To: offset}, 0
}

// recount brings matching up to date, by reading what is new if there is a filter.
func (p *progress) recount(st *stream) {
	bounds := st.partition.Log.Bounds()
	if bounds.First > p.ahead.From {
		p.restartAt(bounds.First)
	}
	fresh := group.Span{From: p.ahead.To, To: max(p.ahead.To, bounds.Committed)}
	if p.ahead.To = fresh.To; p.filter == nil {
		p.matching = p.ahead.Len()
		return
	}
	// The count stops at damage, which the delivery reports.
	matcher := p.filter.Matcher()
	_ = st.each(fresh.From, fresh.To, func(_ uint64, _ int64, m *protocol.Message) {
		if matcher.Match(m) {
			p.matching++
		}
	})
}

// pendingAfter is how many messages will not have been delivered once this one has.
func (p *progress) pendingAfter(offset uint64) uint64 {
	switch {
	case offset < p.ahead.From:
		return p.matching
	case p.filter == nil:
		return group.Span{From: offset + 1, To: p.ahead.To}.Len()
	default:
		return max(p.matching, 1) - 1
	}
}

func (p *progress) noteDelivery(offset uint64) {
	p.matching, p.ahead.From = p.pendingAfter(offset), max(p.ahead.From, offset+1)
	p.sequence, p.delivered = p.sequence+1, max(p.delivered, offset+1)
}

// caughtUp notes that nothing below an offset is left to deliver, whoever took it.
func (c *consumer) caughtUp(offset uint64) {
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	if offset >= c.ahead.To {
		c.restartAt(offset)
	}
}
