package nats

import (
	"strconv"

	"github.com/imagomq/imago/protocol"
)

func (c *client) handlePublish(wait *waitPermit, f *protocol.Frame) (done bool) {
	m, args := message{payload: f.Payload}, f.Args
	if f.Verb == headerPubVerb {
		if !c.options.Headers || !m.splitHeader(args[len(args)-1]) {
			c.fail(unknownOperation)
			return true
		}
		args = args[:len(args)-1]
	}
	if !c.admits(args, invalidPublish) {
		return true
	}
	if m.subject = args[0]; len(args) == 2 {
		m.reply = args[1]
	}
	if !c.options.Echo {
		m.except = c
	}
	if done = c.publish(wait, &m); done {
		c.confirm()
	}
	return done
}

// splitHeader takes a header of the size given off the front of the payload.
func (m *message) splitHeader(size []byte) bool {
	n, ok := parseNumber(size)
	if !ok || n > uint64(len(m.payload)) {
		return false
	}
	m.header, m.payload = m.payload[:n], m.payload[n:]
	return true
}

func (c *client) publish(wait *waitPermit, m *message) (done bool) {
	if isJetStream(m.subject) {
		if !c.mayAsk(m) {
			return c.denyPublish(m.reply)
		}
		return c.handleJetStream(wait, m)
	}
	st := c.claimant(m.subject)
	switch {
	case st == nil && !c.mayPublishLive(m.subject):
		return c.denyPublish(m.subject)
	case st == nil:
		if !c.outbox.send(m) {
			c.noResponders(m)
		}
		return true
	case !c.mayAsk(m):
		return c.denyPublish(m.reply)
	case !c.user().May(protocol.RightPublish, st.topic.Name):
		c.refuseStore(m.reply, st, asAPIError(c.user().Check(protocol.RightPublish, st.topic.Name)))
		return c.denyPublish(m.subject)
	case !c.store(wait, st, m):
		return false
	}
	m.topic = st.topic.Name
	c.outbox.send(m)
	return true
}

func isJetStream(subject []byte) bool {
	return subject[0] == '$' && (hasPrefix(subject, ackPrefix) || hasPrefix(subject, apiPrefix))
}

func (c *client) denyPublish(subject []byte) (done bool) {
	c.warn("Permissions Violation for Publish to " + strconv.Quote(string(subject)))
	return true
}

var noRespondersHeader = statusHeader("503")

func (c *client) noResponders(m *message) {
	switch {
	case len(m.reply) == 0:
	case c.remote != nil:
		c.outbox.respond(m.reply, noRespondersHeader, nil)
	case c.options.NoResponders && c.options.Headers:
		c.outbox.send(&message{subject: m.reply, header: noRespondersHeader, only: c})
	}
}
