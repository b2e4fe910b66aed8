package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// Want says what a member will take.
type Want struct {
	// Max is the most messages and MaxBytes the most bytes, except that the first message always fits.
	Max, MaxBytes int
	// Window is the most that the member may hold afterwards; 0 is group.MaxHeld.
	Window int
	// Lease, unless 0, becomes the member's.
	Lease time.Duration
	// Wait is how long to wait for a first message. Closing Interrupt cuts it short.
	Wait      time.Duration
	Interrupt <-chan struct{}
	// Match, if set, narrows the group's filter. What it rejects is passed over for good.
	Match func(*protocol.Message) bool

	// allowed, if set, is asked before messages are granted, and its error ends the take.
	allowed func() error
	batches bool // they are sent as batches, so whole ones are sized without a look inside
	ranges  bool // the client can read a backlog from a replica
}

// Haul is what a take brought.
type Haul struct {
	Runs  []Run
	Count int
	// Reason says why there are no messages, unless there is simply nothing new.
	Reason group.Reason
	// Expired and Damaged count messages that the group has had to go on without.
	Expired, Damaged uint64

	bytes    int
	returned uint64 // Member.returned as of every grant
}

func (h *Haul) empty() bool { return h.Count == 0 && h.Expired == 0 && h.Damaged == 0 }

// Run is messages of one partition that a member now holds.
type Run struct {
	// Partition has the Log to read them from. For redriven messages it is a stand-in, with the group's
	// topic and the number under which they are answered.
	Partition *Partition
	Grants    []group.Grant

	replica string // from which the client is to read them
}

// reasonPaused is the reason for an empty haul while the broker hands its shard over.
const reasonPaused group.Reason = "paused"

// taker is one call of Take.
type taker struct {
	Want
	Haul
	member   *Member
	deadline time.Time
	woken    chan struct{}
	full     bool

	// While the taker waits, these belong to whoever holds the group's lock.
	offer  group.Offer
	source *Partition
	keyed  bool
}

// Take grants the member its next messages. When the wait or the context ends, the haul is empty and
// there is no error. Send a member's hauls in the order in which they were taken.
func (m *Member) Take(ctx context.Context, want Want) (Haul, error) {
	endPull, err := m.beginPull(want.Lease)
	if err != nil {
		return Haul{}, err
	}
	defer endPull()
	return m.take(ctx, want)
}

func (m *Member) take(ctx context.Context, want Want) (Haul, error) {
	t := &taker{Want: want, member: m, deadline: time.Now().Add(want.Wait)}
	var err error
	for err == nil && t.Count < t.Max && !t.full && ctx.Err() == nil {
		if err = t.awaitOffer(ctx); len(t.offer.Spans) == 0 {
			break
		}
		err = t.accept()
	}
	if errors.Is(err, errLeft) || err != nil && m.Group.Err() != nil {
		return Haul{}, err
	}
	if t.Count > 0 {
		t.Reason = ""
	}
	if !t.empty() {
		err = nil // the next take will meet it
	}
	return t.Haul, err
}

// awaitOffer leaves the taker with an offer, unless it is not to wait any longer for one.
func (t *taker) awaitOffer(ctx context.Context) error {
	g := t.member.Group
	for {
		waits := false
		err := g.change(func() error {
			if t.member.left {
				return errLeft
			}
			g.set.arrivals.replay(g)
			if waits = !t.look() && t.Count == 0 && t.Damaged == 0 && time.Now().Before(t.deadline); waits {
				t.woken = make(chan struct{})
				g.takers = append(g.takers, t)
			}
			return nil
		})
		if !waits {
			return err
		}
		if !t.sleep(ctx) || len(t.offer.Spans) > 0 {
			return nil
		}
	}
}

// sleep reports whether the taker was woken. Either way it is no longer among those that wait.
func (t *taker) sleep(ctx context.Context) bool {
	timer := time.NewTimer(time.Until(t.deadline))
	defer timer.Stop()
	select {
	case <-t.woken:
		return true
	case <-timer.C:
	case <-t.Interrupt:
	case <-ctx.Done():
	}
	g := t.member.Group
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wakeTakers(func(other *taker) bool { return other == t })
	return false
}

func (g *Group) wakeTakers(chosen func(*taker) bool) {
	g.takers = slices.DeleteFunc(g.takers, func(t *taker) bool {
		wakes := chosen(t)
		if wakes {
			close(t.woken)
		}
		return wakes
	})
}

// look asks for an offer, and reports whether the taker now has one, or an expiry to report.
func (t *taker) look() bool {
	g, place := t.member.Group, t.member.place
	if g.set.term.paused.Load() {
		t.Reason = reasonPaused
		return false
	}
	t.offer, t.Reason = g.machine.Offer(place, t.Max-t.Count, t.Window)
	t.source, t.keyed = g.source(t.offer.Partition), g.mode == group.Shared && !g.machine.Definition().Policy.IgnoreKeys
	t.Expired += g.machine.TakeExpired(place)
	return len(t.offer.Spans) > 0 || t.Expired > 0
}

// dispatch makes offers on behalf of those who wait, so that only one that has work is woken.
func (g *Group) dispatch() {
	exhausted := false
	g.wakeTakers(func(t *taker) bool {
		if exhausted {
			return false
		}
		found := t.look()
		exhausted = !found && g.mode == group.Shared && g.machine.HasRoom(t.member.place, t.Window)
		return found
	})
}

// accept reads the offer, and adds to the haul what the group then grants.
func (t *taker) accept() (err error) {
	m, g, offer := t.member, t.member.Group, t.offer
	t.offer = group.Offer{}
	s := scan{taker: t, spans: slices.Clone(offer.Spans), room: offer.Max, size: t.bytes}
	if t.allowed != nil {
		err = t.allowed()
	}
	if err == nil {
		err = s.read(offer.Partition)
	}

	g.mu.Lock()
	defer g.unlock()
	if gone := g.err(); gone != nil {
		return gone
	}
	if stands, refused := t.offerStands(); !stands {
		s.found, s.damaged, err = group.Found{}, 0, cmp.Or(refused, err)
	}
	grants := g.machine.Deliver(g.set.now(), offer, s.found)
	if t.Damaged += s.damaged; len(grants) == 0 {
		return err
	}
	for _, grant := range grants {
		t.Count += int(grant.Len())
	}
	t.bytes, t.returned = s.size, m.returned
	run := Run{Partition: t.source, Grants: grants, replica: s.replica}
	if offer.Partition >= group.Redriven {
		run.Partition = &Partition{Topic: g.Topic, Number: offer.Partition, Shard: t.source.Shard, Log: t.source.Log}
	}
	t.Runs = append(t.Runs, run)
	return err
}

// offerStands reports whether what was read may still be granted. The caller holds the group's lock.
func (t *taker) offerStands() (bool, error) {
	m, g := t.member, t.member.Group
	// A client of batches fetches ahead, so after a seek an ack for what it had could meet what it is given next.
	shaken := t.batches && m.shaken
	// A client tells by one count which of its NAKs a reply has taken account of.
	overtaken := t.returned != m.returned
	switch {
	case t.Count > 0 && (shaken || overtaken):
		t.full = true
	case shaken:
		m.shaken = false
		return false, protocol.Fenced.Errorf("a seek took back the messages of %s; drop them and pull again", g.Name)
	case g.set.term.paused.Load():
		t.full = false // so it waits for deliveries to resume
	default:
		return true, nil
	}
	return false, nil
}
