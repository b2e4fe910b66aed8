package engine

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// Member is a place in a group, which lasts until Leave. It is safe for concurrent use. If it falls
// silent for a lease the group goes on without it, and its next Take brings it back.
//
// Its answers never wait, and change only memory: follow each run of them with Group.Store.
type Member struct {
	Group *Group
	Name  string

	ended <-chan struct{}

	// These are guarded by the group's lock.
	place    *group.Member
	left     bool
	shaken   bool   // a seek took messages from it, and it has not been told
	returned uint64 // calls of Nak and Release
}

// Join adds a member, under a new name if none is given. Once ended is closed, which it need never be,
// another may take the name unless this one holds messages.
func (g *Group) Join(name string, ended <-chan struct{}) (*Member, error) {
	if name == "" && g.mode != group.Broadcast {
		name = strings.ToLower(rand.Text()[:12])
	}
	m := &Member{Group: g, Name: name, ended: ended}
	if err := g.change(m.enter); err != nil {
		return nil, err
	}
	return m, nil
}

// enter gives the member a place, unless it has one.
func (m *Member) enter() error {
	if m.place != nil && !m.place.Gone() {
		return nil
	}
	g := m.Group
	if other := g.members[m.Name]; other != nil && isClosed(other.ended) && other.place.Held() == 0 && other != m {
		other.leave()
	}
	place, err := g.machine.Join(g.set.now(), m.Name)
	if err == nil {
		m.place, g.members[m.Name] = place, m
	}
	return err
}

// Leave frees what the member holds, at no cost to the messages, and ends any Take of its own.
func (m *Member) Leave() {
	m.Group.mu.Lock()
	defer m.Group.unlock()
	m.leave()
}

func (m *Member) leave() {
	g := m.Group
	m.left = true
	g.machine.Leave(m.place)
	if g.members[m.Name] == m {
		delete(g.members, m.Name)
	}
	g.wakeTakers(func(t *taker) bool { return t.member == m })
}

// Held is how many messages the member has yet to answer.
func (m *Member) Held() uint64 {
	m.Group.mu.Lock()
	defer m.Group.mu.Unlock()
	return m.place.Held()
}

func (m *Member) answer(give func(machine *group.Group, now time.Duration) error) error {
	g := m.Group
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.err(); err != nil {
		return err
	}
	return give(g.machine, g.set.now())
}

// Ack finishes messages that the member holds, and unless the mode is shared all before them.
func (m *Member) Ack(partition int, s group.Span) error {
	return m.answer(func(machine *group.Group, now time.Duration) error { return machine.Ack(now, m.place, partition, s) })
}

// Nak spends an attempt. The delay may be group.Backoff, or group.GiveUp to make it the last.
func (m *Member) Nak(partition int, s group.Span, delay time.Duration) error {
	return m.answer(func(machine *group.Group, now time.Duration) error {
		m.returned++
		return machine.Nak(now, m.place, partition, s, delay)
	})
}

// Release gives back messages that were never tried.
func (m *Member) Release(partition int, s group.Span) error {
	return m.answer(func(machine *group.Group, now time.Duration) error {
		m.returned++
		return machine.Release(now, m.place, partition, s)
	})
}

// Extend starts the lease afresh on some messages.
func (m *Member) Extend(partition int, s group.Span) error {
	return m.answer(func(machine *group.Group, now time.Duration) error { return machine.Extend(now, m.place, partition, s) })
}

// Renew starts the lease afresh on all that the member holds. It needs no Store.
func (m *Member) Renew() error {
	return m.Group.change(func() error { return m.Group.machine.Renew(m.Group.set.now(), m.place) })
}

// Finish acknowledges messages of a shared group even if their lease has lapsed, or they were delivered
// in an earlier term.
func (m *Member) Finish(partition int, s group.Span) error {
	return m.answer(func(machine *group.Group, _ time.Duration) error { return machine.Finish(partition, s) })
}

// giveBack frees the messages of runs that could not be sent.
func (m *Member) giveBack(runs []Run) {
	g := m.Group
	_ = g.change(func() error {
		for _, run := range runs {
			for _, grant := range run.Grants {
				// This fails only for what has been taken back already.
				_ = g.machine.Release(g.set.now(), m.place, run.Partition.Number, grant.Span)
			}
		}
		return nil
	})
}

// beginPull makes the member's takes one pull, until endPull is called. Taking then says
// nothing of whether its client is alive.
func (m *Member) beginPull(lease time.Duration) (endPull func(), err error) {
	g := m.Group
	var place *group.Member
	err = g.change(func() error {
		if m.left {
			return errLeft
		}
		err := m.enter()
		if place = m.place; err == nil {
			g.machine.BeginPull(g.set.now(), place, lease)
		}
		return err
	})
	return func() {
		g.mu.Lock()
		defer g.unlock()
		g.machine.EndPull(g.set.now(), place)
	}, err
}

var errLeft = protocol.Fenced.Errorf("this member has left its group; pull again to join")
