package group

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Apply replays one record of a topic's log onto its groups, which are kept by name and not yet in
// use. It skips a change to a group that is not there, whose snapshot lies later in the log. After
// an error the groups are unfit for use.
func Apply(groups map[string]*Group, now Time, record []byte) error {
	d := &decoder{rest: record}
	if version := d.number(endless); !d.bad && version != recordVersion {
		return protocol.Corrupt.Errorf("a group's record has format version %d, and this imago reads version %d; run a newer one", version, recordVersion)
	}
	kind, name, id := d.number(recordDeleted), d.text(), d.number(endless)
	g := groups[name]
	switch {
	case d.bad || kind == 0:
		d.bad = true
	case kind == recordWhole:
		g = d.definition(name, id)
		groups[name] = g
		d.progress(g, now, true)
	case g == nil || g.def.ID != id:
		return nil
	case kind == recordDeleted:
		delete(groups, name)
	default:
		d.progress(g, now, false)
	}
	if d.bad || len(d.rest) > 0 {
		return protocol.Corrupt.Errorf("a record of the group %s is malformed", protocol.Excerpt(name))
	}
	return nil
}

// Mend makes a group safe to use though some of its records were lost. It may repeat messages.
func (g *Group) Mend(now Time) {
	// The lost records may have given out sequences, under which a new move would pass for a repeat.
	g.lastMove = max(g.lastMove, uint64(max(now.Wall.UnixMicro(), 0)))
	// They may also have ended a move, so every dying message gets one more attempt.
	g.moves = nil
	for c := range g.cursors {
		for i := range c.retries {
			if c.retries[i].state == retryDying {
				c.retries[i].state = retryDue
			}
		}
	}
	g.rewrite = true
}

// decoder reads a record. After a mistake it reads only zeros.
type decoder struct {
	rest []byte
	bad  bool
}

const maxOffset = math.MaxInt64

func (d *decoder) require(sound bool) { d.bad = d.bad || !sound }

func (d *decoder) number(most uint64) uint64 {
	n, size := binary.Uvarint(d.rest)
	if d.require(size > 0 && n <= most); d.bad {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// count reads a length, which cannot be more than the bytes that follow it.
func (d *decoder) count() int {
	n := d.number(math.MaxInt32)
	if d.require(n <= uint64(len(d.rest))); d.bad {
		return 0
	}
	return int(n)
}

// items yields once for each item of a list.
func (d *decoder) items(yield func() bool) {
	for range d.count() {
		if d.bad || !yield() {
			return
		}
	}
}

func (d *decoder) text() string {
	n := d.count()
	text := string(d.rest[:n])
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) source() int { return int(d.number(2*Redriven - 1)) }

func (d *decoder) offsets() map[int]uint64 {
	byPartition := map[int]uint64{}
	for range d.items {
		partition := d.source()
		byPartition[partition] = d.number(maxOffset)
	}
	return byPartition
}

func (d *decoder) definition(name string, id uint64) *Group {
	mode := Mode(d.text())
	d.require(mode == Ordered || mode == Shared || mode == Broadcast)
	g := New(Definition{Name: name, ID: id, Mode: mode, Filter: Filter{d.text(), d.text()}, Starts: d.offsets()})
	g.def.Policy.MaxAttempts = int(d.number(math.MaxInt32))
	g.def.Policy.MaxOutstanding = int(d.number(MaxOutstanding))
	for _, flag := range g.def.flags() {
		*flag = d.number(1) == 1
	}
	g.def.Policy.Config = d.text()
	g.topic.DeadLetters = protocol.TopicID(d.number(endless))
	g.redriven = d.offsets()
	return g
}

func (d *decoder) progress(g *Group, now Time, whole bool) {
	// A wall clock that was set back cannot make a retry wait longer than it had left.
	elapsed := Span{d.number(endless), unixMilli(now)}.Len()
	previous := d.number(maxOffset)
	g.moves, g.lastMove = g.moves[g.movesThrough(previous):], d.number(maxOffset)
	d.require(previous <= g.lastMove)
	if n := len(g.moves); n > 0 {
		previous = g.moves[n-1].Origin.Sequence
	}
	for range d.items {
		m := Move{g.origin(d.number(g.lastMove)), d.text(), d.source(), d.number(maxOffset), int(d.number(math.MaxInt32))}
		d.require(m.Origin.Sequence > previous)
		g.moves, previous = append(g.moves, m), m.Origin.Sequence
	}
	for range d.items {
		name, partition := d.text(), d.source()
		if d.require((name == "" || g.def.Mode == Broadcast) && len(g.named) <= MaxMembers); d.bad {
			return
		}
		g.addSource(partition)
		c := g.reader(name).byPartition[partition]
		if whole {
			c.reset(0)
		}
		d.cursor(c, now.Monotonic, elapsed)
	}
	g.markClean()
}

func (d *decoder) cursor(c *cursor, now time.Duration, elapsedMilli uint64) {
	c.expired = d.number(endless)
	var s Span
	for range d.items {
		s.From = s.To + d.number(maxOffset-s.To)
		s.To = s.From + d.number(maxOffset-s.From)
		c.finish(s)
	}
	for range d.items {
		r := retry{offset: d.number(maxOffset), attempts: int32(d.number(math.MaxInt32 - 1)), state: retryState(d.number(uint64(retryDying)))}
		left := Span{elapsedMilli, d.number(uint64(protocol.MaxDelay.Milliseconds()))}.Len()
		r.due = now + time.Duration(left)*time.Millisecond
		if d.require(r.attempts > 0); !d.bad && c.open.has(r.offset) {
			c.setRetry(r)
		}
	}
}
