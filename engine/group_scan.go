package engine

import (
	"errors"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// scan reads an offer, to learn how much of it fits, what the filter rejects and which keys it has.
type scan struct {
	taker   *taker
	spans   []group.Span // what is left of the offer's
	room    int          // messages
	size    int          // of the haul, with what has been found
	taken   bool
	matcher *filter.Matcher
	filter  *filter.Filter
	match   func(*protocol.Message) bool
	scratch *[]byte

	found   group.Found
	damaged uint64
	replica string
}

const (
	// scanStep is how much is read at once, and scanBudget how much before other members get a turn.
	scanStep, scanBudget = 256 << 10, 4 << 20
	// repairPatience is how long a group waits for damage to be repaired from a replica.
	repairPatience = time.Minute
)

func (s *scan) read(number int) error {
	t, g := s.taker, s.taker.member.Group
	s.taken, s.match = t.Count > 0, t.Match
	switch {
	case number < group.Redriven:
		s.filter, s.matcher = g.filter, g.filter.Matcher()
	case g.mode == group.Broadcast:
		s.match = func(m *protocol.Message) bool {
			name, named := m.Headers.Get(protocol.DeadMember)
			return !named || string(name) == t.member.Name
		}
	}
	if t.ranges && g.mode == group.Ordered && number < group.Redriven && s.unfiltered() && s.leaveToReplica() {
		return nil
	}
	s.scratch = borrowBuffer()
	defer returnBuffer(s.scratch)
	for budget := scanBudget; budget > 0 && !s.done(); {
		next, room := s.spans[0], s.room
		if s.unfiltered() {
			next.To = min(next.To, next.From+uint64(s.room))
		}
		err := t.source.Log.Read(next.From, next.To, scanStep, func(run log.Run) error {
			budget -= len(run)
			return s.run(run)
		})
		if err != nil {
			return s.meet(err)
		}
		if s.room == room && !s.done() { // only after a step in vain, so a common tag costs no look at the index
			s.skipUntagged()
		}
	}
	return nil
}

// skipUntagged passes, unread, over what the index shows to lack the filter's tags.
func (s *scan) skipUntagged() {
	next := s.spans[0]
	if to := s.taker.source.skipUntagged(next.From, next.To, s.filter); to > next.From {
		s.pass(to)
	}
}

func (s *scan) unfiltered() bool { return s.filter == nil && s.match == nil }

func (s *scan) done() bool { return len(s.spans) == 0 || s.room == 0 || s.taker.full }

// leaveToReplica sizes a grant by the backlog's average message, so that the master reads none of it.
func (s *scan) leaveToReplica() bool {
	t, next := s.taker, s.spans[0]
	backlog := func() int64 { return t.source.Backlog(next.From) }
	if s.replica = t.source.Topic.broker.cluster.ReplicaFor(backlog); s.replica == "" {
		return false
	}
	each := max(1, int(backlog()/int64(t.source.Log.Committed()-next.From)))
	count := min(s.room, max(1, (t.MaxBytes-s.size)/each))
	s.found.Next, t.full = min(next.To, next.From+uint64(count)), true
	return true
}

func (s *scan) run(run log.Run) error {
	for b := range run.All() {
		if s.done() {
			break
		}
		next := s.spans[0]
		switch {
		case next.From >= b.Next():
		case !s.filter.MayMatch(b):
			s.pass(min(next.To, b.Next()))
		case s.takesWhole(b, next):
			s.room, s.size, s.taken = s.room-b.Count(), s.size+b.RecordsSize(), true
			s.advance(b.Next())
		case s.taken && s.taker.batches && s.unfiltered() && next.From == b.Offset() && s.size+b.RecordsSize() > s.taker.MaxBytes:
			s.taker.full = true // rather than cut a batch that the next pull can have whole
		default:
			if err := s.pick(b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scan) takesWhole(b protocol.Batch, next group.Span) bool {
	t := s.taker
	return t.batches && s.unfiltered() && (!t.keyed || !b.Has(protocol.HasKeys)) &&
		next.From == b.Offset() && next.To >= b.Next() && b.Count() <= s.room && b.RecordsSize() <= t.MaxBytes-s.size
}

// pick goes through the offered messages of a batch.
func (s *scan) pick(b protocol.Batch) error {
	records, err := storedRecords(b, s.scratch)
	if err != nil {
		return err
	}
	var m protocol.Message
	for offset := b.Offset(); !s.done() && s.spans[0].From < b.Next(); offset++ {
		before := len(records)
		if !records.Next(&m) {
			return &protocol.Error{Code: protocol.Corrupt, Text: "a batch has fewer messages than its header says", Next: b.Next()}
		}
		size := len(m.Payload)
		if s.taker.batches {
			size = before - len(records)
		}
		switch {
		case offset < s.spans[0].From:
		case !s.matcher.Match(&m) || s.match != nil && !s.match(&m):
			s.pass(offset + 1)
		case s.taken && size > s.taker.MaxBytes-s.size:
			s.taker.full = true
		default:
			if s.taker.keyed && len(m.Key) > 0 {
				s.found.Keys = append(s.found.Keys, group.Key{Offset: offset, Hash: xxh3.Hash(m.Key)})
			}
			s.room, s.size, s.taken = s.room-1, s.size+size, true
			s.advance(offset + 1)
		}
	}
	return nil
}

// advance moves on, within the first span, to an offset.
func (s *scan) advance(to uint64) {
	if s.found.Next = to; to == s.spans[0].To {
		s.spans = s.spans[1:]
	} else {
		s.spans[0].From = to
	}
}

// pass is advance over messages that are never to be delivered.
func (s *scan) pass(to uint64) {
	from := s.spans[0].From
	if passed := s.found.Passed; len(passed) > 0 && passed[len(passed)-1].To == from {
		passed[len(passed)-1].To = to
	} else {
		s.found.Passed = append(s.found.Passed, group.Span{From: from, To: to})
	}
	s.advance(to)
}

// meet deals with a read that failed. The next offer will notice expiry.
func (s *scan) meet(err error) error {
	if errors.Is(err, protocol.OutOfRange) {
		return nil
	}
	damage := refusal(err)
	if damage.Code != protocol.Corrupt || len(s.spans) == 0 || damage.Next <= s.spans[0].From {
		return err
	}
	if err := s.taker.member.Group.checkRepair(s.taker.source, damage.Next); err != nil {
		return err
	}
	lost := group.Span{From: s.spans[0].From, To: min(s.spans[0].To, damage.Next)}
	s.damaged += lost.Len()
	s.pass(lost.To)
	return nil
}

type damagedRange struct {
	partition *Partition
	next      uint64
}

// checkRepair returns an error for as long as a replica may yet repair the damage that ends at next.
func (g *Group) checkRepair(p *Partition, next uint64) error {
	b := g.Topic.broker
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(b.cluster.Brokers()[p.Shard].Replicas) > 0 {
		damage, now := damagedRange{p, next}, g.set.now()
		if g.damage == nil {
			g.damage = map[damagedRange]time.Duration{}
		}
		if _, met := g.damage[damage]; !met {
			g.damage[damage] = now
		}
		if now-g.damage[damage] < repairPatience {
			return protocol.Unavailable.Errorf("partition %d of %s is damaged before offset %d, and awaits repair; try again", p.Number, p.Topic.Name, next)
		}
	}
	b.logger.Error("a group goes on without damaged messages", "topic", p.Topic.Name, "group", g.Name, "partition", p.Number, "next", next)
	return nil
}
