package group

import "github.com/imagomq/imago/protocol"

// Offer is what a member might be given from one partition, once the engine has read it.
type Offer struct {
	Partition int
	Spans     []Span // ascending; none if there is nothing to offer
	// Max is the most messages that can be granted. The spans may be far longer, since the filter
	// may reject much of them: stop reading once this many have got through it.
	Max int

	member      *Member
	window      uint64
	deadLetters protocol.TopicID
}

// Reason is why a member is offered nothing. It is empty if there is simply nothing new.
type Reason string

// The reasons.
const (
	Unassigned Reason = "unassigned" // it owns no partition on this broker
	Unacked    Reason = "unacked"    // all that is left is in flight, awaits a retry, or is behind such a message
)

// Offer finds the member something to read: at most limit messages, and no more than leave it
// holding window. A window of 0 is MaxHeld. Successive offers go round the member's partitions.
func (g *Group) Offer(m *Member, limit, window int) (Offer, Reason) {
	g.ensureAssigned()
	turns := &m.reader.rota
	if g.def.Mode == Ordered {
		turns = &m.owned
	}
	if !g.eligible(m) || len(turns.cursors) == 0 {
		return Offer{}, Unassigned
	}
	offer := Offer{member: m, window: widest(window), deadLetters: g.topic.DeadLetters}
	room := min(offer.room(), uint64(max(limit, 0)))
	var reason Reason
	for c := range turns.from(m.turn) {
		bounds := g.bounds(c.partition)
		if c.expire(bounds.From); c.floor() >= bounds.To {
			turns.awake.Clear(c.place)
			continue
		}
		if c.readFor != nil {
			c.wanted, reason = true, Unacked
			continue
		}
		if room > 0 && c.serves(m) {
			offer.Spans = c.candidates(room, bounds.To)
		}
		if len(offer.Spans) > 0 {
			c.readFor, offer.Partition, offer.Max = m, c.partition, int(min(room, MaxOutstanding))
			m.turn = c.place + 1
			return offer, ""
		}
		reason = Unacked
	}
	return Offer{}, reason
}

// HasRoom reports whether nothing about the member itself stands in the way of an offer. In shared
// mode, if such a member is offered nothing then so is every other.
func (g *Group) HasRoom(m *Member, window int) bool { return g.eligible(m) && m.held < widest(window) }

func widest(window int) uint64 {
	if window <= 0 {
		return MaxHeld
	}
	return uint64(min(window, MaxHeld))
}

func (o *Offer) room() uint64 { return o.window - min(o.window, o.member.held) }

// serves reports whether the member may be given this cursor's messages now. A new owner waits until
// the old one holds nothing.
func (c *cursor) serves(m *Member) bool {
	return c.group.def.Mode != Ordered || c.owner == m && (len(c.holds) == 0 || c.holds[0].member == m)
}

// candidates lists what is ready, and then what has not been looked at, below end.
func (c *cursor) candidates(room, end uint64) (list []Span) {
	for s := range c.ready.within(Span{0, end}) {
		s.To = min(s.To, s.From+room)
		list, room = append(list, s), room-s.Len()
		if room == 0 || len(list) == maxOfferSpans {
			return list
		}
	}
	if c.headroom() == 0 {
		return list
	}
	for s := range c.open.within(Span{c.scan, c.barrier(end)}) {
		if list = append(list, s); len(list) == maxOfferSpans {
			break
		}
	}
	return list
}

// barrier lowers end to the first stalled message, in the modes where nothing may overtake one.
func (c *cursor) barrier(end uint64) uint64 {
	if c.shared() {
		return end
	}
	for _, r := range c.retries {
		if r.state != retryDue {
			return min(end, r.offset)
		}
	}
	return end
}
