package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/protocol"
)

// MaxMemberships is how many groups one connection may be in.
const MaxMemberships = 4096

// memberships is a session's part in groups. The zero value is ready.
type memberships struct {
	mu     sync.Mutex
	byName map[groupName]*membership

	// answers is the run of answers that has not been stored yet. Only Try and Flush use it.
	answers *answerRun
}

type groupName struct{ topic, group string }

// membership is a connection's place in one group.
type membership struct {
	member *Member // nil until it has joined; written under memberships.mu, by the one that pulls
	spec   GroupSpec
	// pulling is closed when the running PULL or SUB has sent its last message, and nil if none runs.
	// There is one at a time, so that messages arrive in the order in which they were granted.
	pulling chan struct{}
}

// member returns the member for the topic and group that a request names, or nil.
func (ms *memberships) member(f *protocol.Frame) *Member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if seat := ms.byName[groupName{string(f.Args[0]), string(f.Args[1])}]; seat != nil {
		return seat.member
	}
	return nil
}

// claim reserves the connection's one pull of a group, until release is called.
func (ms *memberships) claim(name groupName) (seat *membership, release func(), err error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	switch seat = ms.byName[name]; {
	case seat == nil && len(ms.byName) >= MaxMemberships:
		return nil, nil, protocol.Limit.Errorf("this connection is in %d groups, which is the limit; LEAVE one, or open another", MaxMemberships)
	case seat == nil:
		if seat = new(membership); ms.byName == nil {
			ms.byName = map[groupName]*membership{}
		}
		ms.byName[name] = seat
	case seat.pulling != nil:
		return nil, nil, protocol.Conflict.Errorf("this connection has a PULL or SUB of %s running; wait for it, or LEAVE", name.group)
	}
	seat.pulling = make(chan struct{})
	return seat, func() {
		ms.mu.Lock()
		defer ms.mu.Unlock()
		close(seat.pulling)
		if seat.pulling = nil; seat.member == nil && ms.byName[name] == seat {
			delete(ms.byName, name)
		}
	}, nil
}

// join returns the member with which a claimed pull goes on.
func (ms *memberships) join(ctx context.Context, r *Request, seat *membership, ask pullRequest) (*Member, error) {
	if m := seat.member; m != nil {
		gone, held := m.Group.Err(), m.Held()
		if gone == nil {
			return m, seat.admit(ask)
		}
		// A client that holds messages must hear that they are void, or its acks could meet others.
		if ms.set(seat, nil); held > 0 {
			return nil, gone
		}
	}
	term, err := r.broker.Term()
	if err != nil {
		return nil, err
	}
	t, err := r.openTopic(ctx)
	if err != nil {
		return nil, err
	}
	spec := ask.spec
	if ask.topic != 0 && ask.topic != t.ID {
		spec.From = protocol.Position{Kind: protocol.First} // all of a topic that was made again is new to the client
	}
	g, opening, err := term.OpenGroup(ctx, t, string(r.Args[1]), spec)
	if err != nil {
		return nil, err
	}
	if opening.Created {
		r.OK = r.OK.Uint("skipped", opening.Skipped)
	}
	m, err := g.Join(ask.member, r.Session.Conn.InputEnded())
	if err == nil {
		seat.spec = ask.spec
		ms.set(seat, m)
	}
	return m, err
}

// admit checks a later pull against the group and the member.
func (seat *membership) admit(ask pullRequest) error {
	m := seat.member
	if ask.member != "" && ask.member != m.Name {
		return protocol.Conflict.Errorf("this connection is the member %s of %s; LEAVE before taking another name", m.Name, m.Group.Name)
	}
	if ask.spec.Mode == seat.spec.Mode && ask.spec.Filter == seat.spec.Filter {
		return nil
	}
	selected, err := filter.Compile(ask.spec.Filter.Tag, ask.spec.Filter.Where)
	return cmp.Or(err, m.Group.admit(ask.spec.Mode, selected))
}

func (ms *memberships) set(seat *membership, m *Member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	seat.member = m
}

// leave takes the connection out of a group, once any pull has sent its last message. It reports whether
// the connection was in it.
func (ms *memberships) leave(name groupName) (was bool) {
	for {
		ms.mu.Lock()
		seat := ms.byName[name]
		if seat == nil {
			ms.mu.Unlock()
			return was
		}
		m, pulling := seat.member, seat.pulling
		if pulling == nil {
			delete(ms.byName, name)
		}
		ms.mu.Unlock()
		if m != nil {
			m.Leave()
			was = true
		}
		if pulling == nil {
			return was
		}
		// A pull that is still joining has no member to end yet.
		var again <-chan time.Time
		if m == nil {
			again = time.After(time.Millisecond)
		}
		select {
		case <-pulling:
		case <-again:
		}
	}
}

// members lists the connection's members.
func (ms *memberships) members() (list []*Member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, seat := range ms.byName {
		if seat.member != nil {
			list = append(list, seat.member)
		}
	}
	return list
}

// holding reports whether the connection holds a message of any group.
func (ms *memberships) holding() bool {
	return slices.ContainsFunc(ms.members(), func(m *Member) bool { return m.Held() > 0 })
}

// close leaves every group.
func (ms *memberships) close() {
	for _, m := range ms.members() {
		m.Leave()
	}
}
