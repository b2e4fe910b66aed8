package group

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

// place names a message as one reader sees it.
type place struct {
	reader    string
	partition int
	offset    uint64
}

// client is a member, with what it believes that it holds.
type client struct {
	*Member
	holds   []place
	reading []Offer
}

type simulation struct {
	*broker
	random  *rand.Rand
	faults  bool
	clients []*client

	holder   map[place]*client
	given    map[place]bool
	acked    map[place]bool
	unstored []place
}

func TestSoakGroupsMissNothingAndRepeatNothing(t *testing.T) {
	seeds := 40
	if os.Getenv("IMAGO_SOAK") == "1" {
		seeds = 5000
	}
	for _, mode := range []Mode{Ordered, Shared, Broadcast} {
		for seed := range seeds {
			t.Run(fmt.Sprint(mode, "/", seed), func(t *testing.T) {
				s := &simulation{
					broker: newBroker(t, Definition{Mode: mode}, 2, 3), random: rand.New(rand.NewPCG(uint64(seed), 0)),
					faults: seed%4 > 0, clients: make([]*client, 4),
					holder: map[place]*client{}, given: map[place]bool{}, acked: map[place]bool{},
				}
				for range 1000 {
					s.step()
					s.checkCursors()
				}
				s.drain()
			})
		}
	}
}

func (s *simulation) step() {
	i := s.random.IntN(len(s.clients))
	c := s.connect(i)
	switch n := s.random.IntN(100); {
	case n < 15:
		for range 1 + s.random.IntN(3) {
			s.publish(s.random.IntN(len(s.topic.Local)), 1, message{key: s.random.Uint64N(5), rejected: s.random.IntN(6) == 0})
		}
	case n < 35:
		s.offer(c)
	case n < 55:
		s.deliver(c, s.random.IntN(10))
	case n < 75:
		s.answer(c, false)
	case n < 80:
		s.sync()
	case n < 81:
		s.grow(min(len(s.topic.Local)+1, 5))
	case n < 82:
		s.sync()
		record, _ := s.Snapshot(nil, s.now)
		s.records = [][]byte{record}
	case n < 85:
		for !s.faults && len(c.holds) > 0 {
			s.answer(c, false)
		}
		s.Leave(c.Member)
		s.forgetLost()
	case s.faults:
		s.fault(c, n)
	}
}

func (s *simulation) fault(c *client, n int) {
	switch {
	case n < 86:
		if p := s.random.IntN(20); p < len(s.topic.Local) {
			s.first[p] = (s.first[p] + uint64(len(s.logs[p]))) / 2
		}
	case n < 91:
		s.answer(c, true)
	case n < 95:
		s.pass(time.Duration(s.random.IntN(20_000)) * time.Millisecond)
		s.forgetLost()
	case n < 98:
		s.copyDeadLetters(n < 97)
	case n < 99:
		s.Redrive(0)
	default:
		for _, p := range s.unstored {
			delete(s.acked, p)
		}
		s.unstored = nil
		clear(s.clients)
		clear(s.holder)
		s.restart()
	}
}

func (s *simulation) sync() {
	s.store()
	s.unstored = nil
}

func (s *simulation) connect(i int) *client {
	if c := s.clients[i]; c == nil || c.Gone() {
		for c != nil && len(c.reading) > 0 {
			s.deliver(c, 10)
		}
		m, err := s.Join(s.now.Monotonic, fmt.Sprint("m", i))
		if err != nil {
			s.t.Fatal(err)
		}
		s.clients[i] = &client{Member: m}
	}
	return s.clients[i]
}

func (s *simulation) offer(c *client) {
	s.BeginPull(s.now.Monotonic, c.Member, 0)
	if offer, _ := s.Offer(c.Member, 1+s.random.IntN(6), 10); len(offer.Spans) > 0 {
		c.reading = append(c.reading, offer)
	} else {
		s.EndPull(s.now.Monotonic, c.Member)
	}
}

func (s *simulation) deliver(c *client, budget int) {
	if len(c.reading) == 0 {
		return
	}
	offer := c.reading[0]
	c.reading = c.reading[1:]
	for _, grant := range s.Deliver(s.now.Monotonic, offer, s.read(offer, budget)) {
		for offset := grant.From; offset < grant.To; offset++ {
			p := place{c.reader.name, offer.Partition, offset}
			s.checkDelivery(c, p)
			s.holder[p], s.given[p], c.holds = c, true, append(c.holds, p)
		}
	}
	s.EndPull(s.now.Monotonic, c.Member)
}

func (s *simulation) deadLetters(p place) (n int) {
	for _, m := range s.logs[Redriven] {
		if p == (place{m.from.Member, m.from.Partition, m.from.Offset}) {
			n++
		}
	}
	return n
}

func (s *simulation) wanted(p place) bool {
	m := s.logs[p.partition][p.offset]
	return !m.rejected && (p.partition < Redriven || m.from.Member == p.reader)
}

func (s *simulation) checkDelivery(c *client, p place) {
	if !s.wanted(p) || s.acked[p] || s.deadLetters(p) > 0 || s.holder[p] != nil || s.given[p] && !s.faults || c.Gone() {
		s.t.Fatalf("%v was delivered, though it is filtered, finished or in flight", p)
	}
	log := s.logs[p.partition]
	for earlier := (place{p.reader, p.partition, 0}); earlier.offset < p.offset; earlier.offset++ {
		expired := earlier.offset < s.first[p.partition] && s.holder[earlier] == nil
		if expired || !s.wanted(earlier) || s.acked[earlier] || s.deadLetters(earlier) > 0 {
			continue
		}
		if s.def.Mode != Shared && s.holder[earlier] != c {
			s.t.Fatalf("%v was delivered while %v is neither finished nor with the same member", p, earlier)
		}
		if key := log[p.offset].key; s.def.Mode == Shared && key != 0 && key == log[earlier.offset].key {
			s.t.Fatalf("%v overtook %v, which has its key", p, earlier)
		}
	}
}

// answer acks or naks something that the client was given, and perhaps has lost since.
func (s *simulation) answer(c *client, nak bool) {
	if len(c.holds) == 0 {
		return
	}
	i := s.random.IntN(len(c.holds))
	p := c.holds[i]
	var err error
	if nak {
		err = s.Nak(s.now.Monotonic, c.Member, p.partition, One(p.offset), time.Duration(s.random.IntN(3)-1))
	} else {
		err = s.Ack(s.now.Monotonic, c.Member, p.partition, One(p.offset))
	}
	if held := s.holder[p] == c; held != (err == nil) {
		s.t.Fatalf("answering %v, held=%v: %v", p, held, err)
	}
	c.holds = slices.DeleteFunc(c.holds, func(q place) bool {
		covered := q == p || err == nil && s.def.Mode != Shared && q.partition == p.partition && nak == (q.offset > p.offset)
		if covered && s.holder[q] == c {
			if delete(s.holder, q); !nak {
				s.acked[q], s.unstored = true, append(s.unstored, q)
			}
		}
		return covered
	})
}

// forgetLost follows the machine when it takes messages back without being asked.
func (s *simulation) forgetLost() {
	for p, c := range s.holder {
		if len(c.reader.byPartition[p.partition].holdsWithin(One(p.offset))) == 0 {
			delete(s.holder, p)
		}
	}
}

func (s *simulation) checkCursors() {
	var inFlight, held uint64
	for c := range s.cursors {
		if n := c.open.count(Span{0, c.scan}); n != c.outstanding {
			s.t.Fatalf("%d are outstanding, and the count is %d", n, c.outstanding)
		}
		inFlight += c.status().InFlight
	}
	for _, m := range s.members {
		held += m.held
	}
	if inFlight != held || held != uint64(len(s.holder)) {
		s.t.Fatalf("cursors have %d in flight, members %d and clients %d", inFlight, held, len(s.holder))
	}
}

// drain ends the faults, and checks that every message is then accounted for.
func (s *simulation) drain() {
	for round, lag := 0, uint64(1); lag > 0; round++ {
		if round == 2000 {
			s.t.Fatalf("the group is stuck: %+v", s.Cursors())
		}
		s.sync()
		s.copyDeadLetters(true)
		s.Redrive(0)
		for i := range s.clients {
			c := s.connect(i)
			for s.offer(c); len(c.reading) > 0; {
				s.deliver(c, 10)
			}
			for len(c.holds) > 0 {
				s.answer(c, false)
			}
		}
		s.pass(time.Second)
		lag = 0
		for _, c := range s.Cursors() {
			lag += c.Lag + uint64(c.Retrying)
		}
	}
	for _, c := range s.clients {
		for partition, log := range s.logs {
			var lost uint64
			for offset := range log {
				p := place{c.reader.name, partition, uint64(offset)}
				switch dead := s.deadLetters(p); {
				case !s.wanted(p):
				case p.offset < s.first[partition] && !s.acked[p] && dead == 0:
					if lost++; lost > c.reader.byPartition[partition].status().Expired {
						s.t.Fatalf("%v expired and was not counted", p)
					}
				case dead > 1 || s.acked[p] == (dead == 1):
					s.t.Fatalf("%v: acked=%v, with %d dead letters", p, s.acked[p], dead)
				}
			}
		}
	}
}
