package nats

import (
	"bytes"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// storing is the state of a client's run of stored publishes.
type storing struct {
	catalog *catalog
	claims  matches[*stream]
	message protocol.Message
	acks    *publishAcks // nil until a message is added

	measured *stream // whose room is known
	room     int64
}

// claimant finds the stream that stores a subject, or returns nil.
func (c *client) claimant(subject []byte) *stream {
	if hasPrefix(subject, inboxPrefix) {
		return nil
	}
	s := &c.storing
	if now := c.server.streams(); now != s.catalog || !s.claims.covers(subject) {
		s.catalog = now
		s.claims.search(&now.claims, subject)
	}
	return chooseClaimant(s.claims.found)
}

// store gives a message to the engine, or sends the ack that says why not.
func (c *client) store(wait *waitPermit, st *stream, m *message) (done bool) {
	if st.refusesWhenFull() && c.remote == nil && !c.server.leads(st) { // only the master knows the size
		if !c.server.forward(&c.outbox, st, m) {
			c.refuseStore(m.reply, st, errUnavailable)
		}
		return true
	}
	stored, publisher := &c.storing.message, &c.session.Publisher
	err := st.convert(m, stored, c.server.broker.Settings().MaxPayload)
	var partition *engine.Partition
	if err == nil {
		partition, err = st.place(stored)
	}
	if err == nil && !publisher.Ready(partition, false) {
		if wait == nil {
			return false
		}
		err = publisher.Prepare(partition, false)
	}
	if err == nil && st.refusesWhenFull() {
		err = c.storing.takeRoom(st, stored.Size())
	}
	if err != nil {
		c.refuseStore(m.reply, st, asAPIError(err))
		return true
	}
	if c.storing.acks == nil {
		c.storing.acks = spareAcks.Get().(*publishAcks)
	}
	publisher.Add(partition, stored, false, c.storing.acks.expect(st, m.reply))
	return true
}

// convert makes the message to store, and checks it.
func (st *stream) convert(m *message, stored *protocol.Message, maxPayload int) error {
	if limit := st.config.MaxMsgSize; limit > 0 && len(m.header)+len(m.payload) > limit {
		return errMessageTooLarge
	}
	if bytes.HasSuffix(m.reply, []byte(".$FI")) {
		return errBadRequest.saying("fast batch publishing is not supported by imago")
	}
	*stored = protocol.Message{Payload: m.payload, Headers: stored.Headers[:0]}
	// A header that would pass for the subject is kept behind the true one.
	if string(m.subject) != st.topic.Name || bytes.Contains(m.header, subjectHeader) {
		stored.Headers = stored.Headers.Append(subjectHeader, m.subject)
	}
	if len(m.header) > 0 {
		if err := st.readHeader(m.header, stored); err != nil {
			return err
		}
	}
	return stored.Check(maxPayload)
}

func (s *storing) takeRoom(st *stream, size int) error {
	if s.measured != st {
		s.measured, s.room = st, st.config.MaxBytes-st.size()
	}
	if s.room < int64(size) {
		return errStoreFailed.saying("maximum bytes exceeded")
	}
	s.room -= int64(size)
	return nil
}

func (c *client) refuseStore(reply []byte, st *stream, err *apiError) {
	c.server.refuseStore(&c.outbox, reply, st, err)
}

func (s *Server) refuseStore(out *outbox, reply []byte, st *stream, err *apiError) {
	if len(reply) == 0 {
		s.lossWarning.Do(func() {
			s.broker.Logger().Warn("a NATS publish was not stored, and asked for no ack", "topic", st.topic.Name, "error", err)
		})
		return
	}
	out.respond(reply, nil, encode(struct {
		Error  *apiError `json:"error"`
		Stream string    `json:"stream"`
		Seq    uint64    `json:"seq"`
	}{Error: err, Stream: st.name}))
}

func (c *client) flushStored() {
	s, publisher := &c.storing, &c.session.Publisher
	s.measured, s.message = nil, protocol.Message{Headers: s.message.Headers[:0]}
	if acks := s.acks; acks != nil {
		s.acks, acks.client, acks.slot = nil, c, c.conn.Reserve(publisher.Size()+len(acks.replies))
		publisher.Flush(acks)
	}
}
