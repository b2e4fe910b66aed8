package nats

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// runningConsumer finds a consumer by "<stream>.<consumer>", or returns nil. It does not wait.
func (s *Server) runningConsumer(names []byte) *consumer {
	s.consumersMu.Lock()
	found := s.consumers[string(names)]
	s.consumersMu.Unlock()
	if found == nil || found.member.Group.Err() != nil {
		return nil
	}
	return found
}

// term is the one in which this broker leads a stream. If it has just taken over, it first applies any
// purge that its upkeep has not.
func (s *Server) term(ctx context.Context, st *stream) (*engine.Term, error) {
	if !st.partition.IsLocal() {
		return nil, errUnavailable
	}
	term, err := s.broker.Term()
	if floor := purgedOf(st.topic.Definition()); err == nil && floor > st.partition.Log.Bounds().First {
		if err = term.Settle(ctx, st.partition.Log); err == nil {
			err = st.partition.Trim(ctx, floor)
		}
	}
	return term, err
}

// openConsumer finds a consumer, and starts it if need be.
func (s *Server) openConsumer(ctx context.Context, st *stream, name string) (*consumer, error) {
	if found := s.runningConsumer([]byte(st.name + "." + name)); found != nil {
		return found, nil
	}
	term, err := s.term(ctx, st)
	if err != nil {
		return nil, err
	}
	if protocol.CheckName("consumer", name) != nil {
		return nil, errNoConsumer
	}
	g, err := term.Group(ctx, st.topic, name)
	if err != nil {
		return nil, asAPIError(err)
	}
	return s.startConsumer(term, st, g, false)
}

// startConsumer returns the one that runs for a group. It is new if the group was made just now.
func (s *Server) startConsumer(term *engine.Term, st *stream, g *engine.Group, isNew bool) (*consumer, error) {
	made, err := newConsumer(s, term, st, g, isNew)
	if err != nil {
		return nil, err
	}
	s.consumersMu.Lock()
	defer s.consumersMu.Unlock()
	if found := s.consumers[made.names]; found != nil && found.member.Group.Err() == nil {
		made.member.Leave()
		return found, nil
	}
	started := term.Go(func(ctx context.Context) {
		made.run(ctx)
		s.consumersMu.Lock()
		defer s.consumersMu.Unlock()
		if s.consumers[made.names] == made {
			delete(s.consumers, made.names)
		}
	})
	if !started {
		return nil, errUnavailable
	}
	s.consumers[made.names] = made
	return made, nil
}

// consumersOf lists by name the groups that are a stream's consumers.
func (s *Server) consumersOf(ctx context.Context, st *stream) ([]*engine.Group, error) {
	term, err := s.term(ctx, st)
	if err != nil {
		return nil, err
	}
	groups, err := term.Groups(ctx, st.topic)
	return slices.DeleteFunc(groups, func(g *engine.Group) bool { return g.Definition().Policy.Config == "" }), err
}

// resumeConsumers starts those that an earlier term left, if they are to be deleted when idle.
func (s *Server) resumeConsumers(ctx context.Context, term *engine.Term) (failures error) {
	for _, l := range s.broker.Store().Logs() {
		t := s.broker.TopicByID(l.ID().Topic)
		if t == nil || l.ID().Kind != log.Groups || l.Bounds().Next == 0 {
			continue
		}
		st := newStream(t)
		if st == nil || !st.partition.IsLocal() {
			continue
		}
		groups, err := s.consumersOf(ctx, st)
		failures = errors.Join(failures, err)
		for _, g := range groups {
			if record := recordOf(g); record != nil && record.Config.Inactive > 0 {
				_, err := s.startConsumer(term, st, g, false)
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}

// finishBelow frees the room that purged messages take up while they await their acks.
func (s *Server) finishBelow(st *stream, offset uint64) {
	s.consumersMu.Lock()
	defer s.consumersMu.Unlock()
	for _, c := range s.consumers {
		if c.stream.topic == st.topic && c.member.Finish(0, group.Span{From: 0, To: offset}) == nil {
			c.member.Group.Store(nil)
		}
	}
}

// reach finds the consumer that a message is for. If it returns none and yet is done, it has passed
// the message on to the master, or refused it.
func (c *client) reach(wait *waitPermit, names []byte, m *message) (_ *consumer, done bool) {
	streamName, name, _ := bytes.Cut(names, []byte("."))
	st := c.server.streams().byName[string(streamName)]
	switch {
	case st == nil:
	case !c.user().May(protocol.RightConsume, st.topic.Name):
		return nil, c.denyPublish(m.subject)
	case c.server.leads(st):
		if found := c.server.runningConsumer(names); found != nil || wait == nil {
			return found, found != nil
		}
		if found, err := c.server.openConsumer(wait.ctx, st, string(name)); err == nil {
			return found, true
		}
	case c.remote != nil && hasPrefix(m.subject, nextPrefix):
		c.outbox.respond(m.reply, statusHeader(leaderChanged), nil)
		return nil, true
	case c.remote == nil && c.server.forward(&c.outbox, st, m):
		return nil, true
	}
	c.noResponders(m)
	return nil, true
}
