package group

import (
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Member is one connection's place in a group.
type Member struct {
	name   string
	reader *reader
	owned  rota // in ordered mode
	turn   uint // where its next offer starts looking, so that no partition starves

	lease   time.Duration
	seen    time.Duration // its last request
	renewed time.Duration
	pulls   int
	held    uint64
	// stuck means that it let a lease lapse without a word, though a pull of its own still stands.
	// Until its next request it gets messages only if every member is stuck.
	stuck bool
	gone  bool
}

// Gone reports whether the member has left, or was silent for a lease. It may join again.
func (m *Member) Gone() bool { return m.gone }

// Held is how many messages the member has yet to answer.
func (m *Member) Held() uint64 { return m.held }

// Join adds a member. The engine makes up a name for one that gives none, except in broadcast mode.
func (g *Group) Join(now time.Duration, name string) (*Member, error) {
	if err := g.checkJoin(name); err != nil {
		return nil, err
	}
	m := &Member{name: name, reader: g.common, lease: DefaultLease}
	if g.def.Mode == Broadcast {
		m.reader = g.reader(name)
	}
	g.members[name] = m
	g.touch(now, m)
	g.reassign()
	return m, nil
}

func (g *Group) checkJoin(name string) error {
	if name == "" && g.def.Mode == Broadcast {
		return protocol.Syntax.Errorf("the group %s is broadcast, so give member=<name> to say whose cursor to use", g.def.Name)
	}
	if err := protocol.CheckName("member", name); err != nil {
		return err
	}
	names := len(g.named) + 1
	switch {
	case g.members[name] != nil:
		return protocol.Conflict.Errorf("another connection is the member %s of %s; close it, or use another name", name, g.def.Name)
	case len(g.members) >= MaxMembers:
		return protocol.Limit.Errorf("the group %s has %d members, which is the limit", g.def.Name, MaxMembers)
	case g.def.Mode == Broadcast && g.named[name] == nil && (names > MaxMembers || names*len(g.common.cursors) > MaxCursors):
		return protocol.Limit.Errorf("the group %s keeps cursors for %d names and has room for no more; delete one that is out of use",
			g.def.Name, len(g.named))
	}
	return nil
}

// Leave removes a member, and frees what it holds without spending an attempt.
func (g *Group) Leave(m *Member) {
	if m.gone {
		return
	}
	for _, c := range m.reader.cursors {
		if c.readFor == m {
			c.readFor = nil
		}
		if m.held == 0 {
			continue
		}
		for _, h := range slices.Clone(c.holds) {
			if h.member == m {
				c.giveBack(h.Span)
			}
		}
	}
	g.setStuck(m, false)
	m.gone, m.owned = true, rota{}
	delete(g.members, m.name)
	g.reassign()
}

// BeginPull starts a pull, during which the member counts as present however long it waits. A lease
// other than 0 becomes the member's, brought within MinLease and MaxLease.
func (g *Group) BeginPull(now time.Duration, m *Member, lease time.Duration) {
	if lease != 0 {
		m.lease = min(max(lease, MinLease), MaxLease)
	}
	m.pulls++
	g.touch(now, m)
}

// EndPull ends what BeginPull started.
func (g *Group) EndPull(now time.Duration, m *Member) {
	m.pulls--
	g.touch(now, m)
}

// Renew starts the lease afresh on all that the member holds.
func (g *Group) Renew(now time.Duration, m *Member) error {
	if m.gone {
		return g.errGone()
	}
	m.renewed = now
	g.touch(now, m)
	return nil
}

// TakeExpired returns how many messages the member's cursors have lost to retention since one of
// their members last asked.
func (g *Group) TakeExpired(m *Member) uint64 {
	n := m.reader.unreported
	m.reader.unreported = 0
	return n
}

func (g *Group) errGone() error {
	return protocol.Fenced.Errorf("this member has left %s or let its lease lapse, and holds nothing; pull again", g.def.Name)
}

func (g *Group) touch(now time.Duration, m *Member) {
	m.seen = now
	g.setStuck(m, false)
	g.wake = min(g.wake, now+m.lease)
}

func (g *Group) setStuck(m *Member, stuck bool) {
	if m.stuck == stuck {
		return
	}
	if m.stuck = stuck; stuck {
		g.stuck++
	} else {
		g.stuck--
	}
	g.reassign()
}

// eligible reports whether the member may be given messages.
func (g *Group) eligible(m *Member) bool {
	return !m.gone && (!m.stuck || g.stuck == len(g.members) || g.def.Mode == Broadcast)
}
