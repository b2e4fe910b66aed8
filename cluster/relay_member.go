package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

type groupKey struct{ topic, group string }

func groupKeyOf(f *protocol.Frame) groupKey { return groupKey{string(f.Args[0]), string(f.Args[1])} }

// relayedMember is a plain client's membership of a group. It is a member, under one name, on the
// master of every shard, through the relay's links: this broker's own shard too, so that nothing
// changes for it when the mastership moves.
type relayedMember struct {
	delivered atomic.Bool // it may hold messages

	// These are guarded by relay.mu.
	name        string
	joined      map[string]*link
	turn        int
	busy        bool   // with a PULL or SUB
	unsubscribe func() // set while it has a SUB
}

// claim reserves the connection's one pull of a group. It returns the request as masters are to get it.
func (y *relay) claim(r *engine.Request) (*relayedMember, protocol.Frame, error) {
	key, o := groupKeyOf(r.Frame), r.Operands()
	y.mu.Lock()
	defer y.mu.Unlock()
	m := y.members[key]
	switch {
	case m == nil && len(y.members) >= engine.MaxMemberships:
		return nil, *r.Frame, protocol.Limit.Errorf("this connection is in %d groups, which is the limit; LEAVE one", engine.MaxMemberships)
	case m == nil:
		if m = (&relayedMember{joined: map[string]*link{}}); y.members == nil {
			y.members = map[groupKey]*relayedMember{}
			y.session.Intercept.Store(new(y.answer))
		}
		y.members[key] = m
	case m.busy:
		return nil, *r.Frame, protocol.Conflict.Errorf("this connection has a PULL or SUB of %s running; wait for it, or LEAVE", key.group)
	}
	if m.busy = true; len(m.joined) == 0 {
		// A broadcast member's name is its cursor, so the master must refuse one that gives none.
		if m.name = o.Text("member"); m.name == "" && !y.isBroadcast(r) {
			m.name = "m-" + strings.ToLower(rand.Text()[:12])
		}
	}
	if o.Has("member") {
		return m, *r.Frame, nil
	}
	return m, withOption(*r.Frame, "member", m.name), nil
}

func (y *relay) isBroadcast(r *engine.Request) bool {
	o, definition := r.Operands(), group.Definition{}
	if t, err := r.Topic(); err == nil {
		stored, _ := y.cluster.view.Group(registry.GroupKey{Topic: t.ID, Name: string(r.Args[1])})
		_ = json.Unmarshal(stored, &definition) // there may be none
	}
	return definition.Mode == group.Broadcast || strings.EqualFold(o.Text("mode"), string(group.Broadcast))
}

func (y *relay) release(key groupKey, m *relayedMember) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if m.busy, m.unsubscribe = false, nil; len(m.joined) == 0 && y.members[key] == m {
		delete(y.members, key)
	}
}

func (y *relay) noteJoined(m *relayedMember, shard string, l *link) {
	y.mu.Lock()
	defer y.mu.Unlock()
	m.joined[shard] = l
}

// shardsFor names the shards of a topic or, if it is yet to be created, one that can do that.
func (y *relay) shardsFor(topic string) []string {
	if t, err := y.cluster.broker.Topic(topic); err == nil {
		return shardsOf(t.Definition())
	}
	for _, shard := range y.cluster.Shards() {
		if y.cluster.Brokers()[shard].Master != "" {
			return []string{shard}
		}
	}
	return []string{y.cluster.options.Shard}
}

// answer sends an ACK, NAK or RELEASE down the link by which its message came. It runs on the event loop.
func (y *relay) answer(f *protocol.Frame) bool {
	if f.Verb != protocol.Ack && f.Verb != protocol.Nak && f.Verb != protocol.Release {
		return false
	}
	key, o, tag := groupKeyOf(f), f.Operands(), f.Tag
	t, err := y.cluster.broker.Topic(key.topic)
	number := o.Partition(2)
	if err != nil || o.Err() != nil {
		return false
	}
	p, err := t.GroupSource(key.group, number)
	if err != nil {
		return false
	}
	master, isMember := y.joinedOn(key, p.Shard)
	if !isMember {
		return false
	}
	slot := y.session.Conn.Reserve(len(key.topic) + len(key.group))
	reply := func(_ *protocol.Frame, err error) {
		if err != nil {
			slot.Fill(protocol.AppendError(nil, tag, voided(err)))
		} else {
			slot.Fill(protocol.NewLine(nil, tag, protocol.OK).End())
		}
	}
	if master != nil {
		master.start(*f, &call{done: reply})
	} else {
		reply(nil, protocol.NotHeld.Errorf("this member holds nothing of partition %d", number))
	}
	return true
}

// voided explains the failure of an answer to a client that does not know of masters.
func voided(err error) *protocol.Error {
	if errors.Is(err, protocol.NotMaster) || errors.Is(err, protocol.Unavailable) {
		return protocol.Fenced.Errorf("the partition's master has changed, so the message may come again; go on pulling")
	}
	return protocol.AsError(err, protocol.Unavailable)
}

// joinedOn returns the link, if any, on which the connection is in a group on one shard.
func (y *relay) joinedOn(key groupKey, shard string) (l *link, isMember bool) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if m := y.members[key]; m != nil {
		return m.joined[shard], true
	}
	return nil, false
}

// joined returns the links on which the connection is in a group, or nil if it is not.
func (y *relay) joined(key groupKey) map[string]*link {
	y.mu.Lock()
	defer y.mu.Unlock()
	if m := y.members[key]; m != nil {
		return maps.Clone(m.joined)
	}
	return nil
}

func (y *relay) renew(_ context.Context, r *engine.Request, local func() error) error {
	joined := y.joined(groupKeyOf(r.Frame))
	if joined == nil {
		return local()
	}
	var failures []error
	for _, master := range joined {
		if _, err := master.ask(y.links.ctx, *r.Frame, nil); err != nil {
			failures = append(failures, voided(err))
		}
	}
	return errors.Join(failures...)
}

func (y *relay) leave(_ context.Context, r *engine.Request, local func() error) error {
	key := groupKeyOf(r.Frame)
	y.mu.Lock()
	m, unsubscribe := y.members[key], func() {}
	if m != nil && m.unsubscribe != nil {
		unsubscribe = m.unsubscribe
	}
	y.mu.Unlock()
	if m == nil {
		return local()
	}
	unsubscribe()
	joined := y.joined(key)
	for _, shard := range slices.Sorted(maps.Keys(joined)) {
		_, _ = joined[shard].ask(y.links.ctx, *r.Frame, nil) // on a link that has broken, it has left already
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	if clear(m.joined); !m.busy {
		delete(y.members, key)
	}
	return nil
}
