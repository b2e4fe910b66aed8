package group

import (
	"cmp"
	"sort"
	"time"
)

// cursor is one reader's progress through one source.
//
// A message is open until it is acknowledged, passed over, dead-lettered or expired. The open
// messages from scan on have not been looked at. In ordered and broadcast modes those below scan are
// all held by one member. In shared mode each is in exactly one state: held, ready, stalled by its
// retry, or behind an earlier message with its key.
//
// Only open, retries and expired are stored. After a restart the scan begins again at the floor,
// which finds the keys anew.
type cursor struct {
	group     *Group
	reader    *reader
	partition int
	rota      *rota // from which it is offered
	place     uint  // in that rota

	open    spans   // the last is endless
	retries []retry // by offset
	expired uint64

	scan        uint64
	outstanding uint64 // open messages below scan
	holds       []hold // by offset
	ready       spans
	keys        keyChains

	owner    *Member       // in ordered mode
	readFor  *Member       // the member whose offer is being read, so that no other reads the same
	wanted   bool          // another pull was turned away for that reason
	lastAck  time.Duration // in ordered and broadcast modes it renews the lease
	wake     time.Duration
	listed   bool  // in Group.changed
	finished spans // since the last record
	failed   spans // likewise
}

// hold is a run of messages in flight.
type hold struct {
	Span
	member *Member
	since  time.Duration
}

// retry is an open message that has failed.
type retry struct {
	offset   uint64
	due      time.Duration
	attempts int32 // spent
	state    retryState
}

type retryState uint8

const (
	retryDue retryState = iota
	retryWaiting
	retryDying // its move is pending
)

func (c *cursor) shared() bool { return c.group.def.Mode == Shared }

// floor is the oldest open offset.
func (c *cursor) floor() uint64 { return c.open[0].From }

// reset forgets everything but that start is the next message.
func (c *cursor) reset(start uint64) {
	c.dropHolds(Span{0, endless})
	c.open, c.scan, c.outstanding = spans{{start, endless}}, 0, 0
	c.retries, c.ready, c.keys = nil, nil, keyChains{}
	c.rouse()
}

// headroom is how many more messages may become outstanding.
func (c *cursor) headroom() uint64 {
	limit := uint64(cmp.Or(c.group.def.Policy.MaxOutstanding, MaxOutstanding))
	return limit - min(limit, max(c.outstanding, uint64(len(c.keys.links))))
}

// finish closes the messages in s, of which none is held.
func (c *cursor) finish(s Span) {
	for part := range c.open.within(s.clip(Span{0, c.scan})) {
		c.outstanding -= part.Len()
		for offset := part.From; offset < part.To && len(c.keys.links) > 0; offset++ {
			if next, ok := c.keys.unlink(offset, c.open); ok {
				c.makeReady(next)
			}
		}
	}
	c.open.remove(s)
	c.ready.remove(s)
	c.retries = splice(c.retries, c.searchRetries(s.From), c.searchRetries(s.To))
	c.finished.add(s)
	c.noteChange()
}

func (c *cursor) noteChange() {
	g := c.group
	if !c.listed {
		c.listed, g.changed = true, append(g.changed, c)
	}
	g.dirty = true
}

// makeReady lets a message that was put aside go out, unless something else still stops it.
func (c *cursor) makeReady(offset uint64) {
	if c.shared() && offset < c.scan && !c.keys.links[offset].behind && !c.stalled(offset) {
		c.ready.add(One(offset))
	}
	c.group.stirred = true
}

// searchRetries finds the first retry at or after offset.
func (c *cursor) searchRetries(offset uint64) int {
	return sort.Search(len(c.retries), func(i int) bool { return c.retries[i].offset >= offset })
}

func (c *cursor) retriesWithin(s Span) []retry {
	return c.retries[c.searchRetries(s.From):c.searchRetries(max(s.From, s.To))]
}

func (c *cursor) stalled(offset uint64) bool {
	found := c.retriesWithin(One(offset))
	return len(found) > 0 && found[0].state != retryDue
}

func (c *cursor) setRetry(r retry) {
	c.retries = splice(c.retries, c.searchRetries(r.offset), c.searchRetries(r.offset+1), r)
	if r.state == retryWaiting {
		c.schedule(r.due)
	}
}

// searchHolds gives the range of the holds that overlap s.
func (c *cursor) searchHolds(s Span) (i, j int) {
	i = sort.Search(len(c.holds), func(i int) bool { return c.holds[i].To > s.From })
	for j = i; j < len(c.holds) && c.holds[j].From < s.To; {
		j++
	}
	return i, j
}

func (c *cursor) holdsWithin(s Span) []hold {
	i, j := c.searchHolds(s)
	return c.holds[i:j]
}

func (c *cursor) addHold(h hold) {
	i, _ := c.searchHolds(h.Span)
	c.holds = splice(c.holds, i, i, h)
	h.member.held += h.Len()
	c.schedule(h.since + h.member.lease)
}

// dropHolds ends the holds on s. The caller says what becomes of the messages.
func (c *cursor) dropHolds(s Span) {
	i, j := c.searchHolds(s)
	if i == j {
		return
	}
	for _, h := range c.holds[i:j] {
		h.member.held -= h.clip(s).Len()
	}
	before, after := c.holds[i], c.holds[j-1]
	before.To, after.From = s.From, s.To
	kept := make([]hold, 0, 2)
	for _, h := range [...]hold{before, after} {
		if !h.empty() {
			kept = append(kept, h)
		}
	}
	c.holds = splice(c.holds, i, j, kept...)
	c.group.stirred = true
}

// giveBack takes held messages back, at no cost to them. Unless the mode is shared it takes the
// later ones too.
func (c *cursor) giveBack(s Span) {
	if c.shared() {
		for _, h := range c.holdsWithin(s) {
			c.ready.add(h.clip(s))
		}
	} else if s.To = endless; s.From < c.scan {
		c.outstanding -= c.open.count(Span{s.From, c.scan})
		c.scan = s.From
	}
	c.dropHolds(s)
}

// expire closes what retention has taken, which is everything below first. A message that is held
// or being moved may yet end well, and is left to do so.
func (c *cursor) expire(first uint64) {
	if c.floor() >= first {
		return
	}
	gone := Span{c.floor(), first}
	lost := spans{gone}
	for _, h := range c.holdsWithin(gone) {
		lost.remove(h.Span)
	}
	for _, r := range c.retriesWithin(gone) {
		if r.state == retryDying {
			lost.remove(One(r.offset))
		}
	}
	for _, s := range lost {
		if n := c.open.count(s); n > 0 {
			c.countExpired(n)
			c.finish(s)
		}
	}
}

func (c *cursor) countExpired(n uint64) {
	c.expired += n
	c.reader.unreported += n
}
