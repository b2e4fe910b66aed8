package nats

import (
	"strconv"
	"sync"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// publishAcks answers the stored publishes that arrived together.
type publishAcks struct {
	client   *client
	slot     protocol.Slot
	expected []expectedAck
	replies  []byte
	text     []byte
	outbox   outbox
}

type expectedAck struct {
	stream   *stream
	from, to int // in replies
}

var spareAcks = sync.Pool{New: func() any { return new(publishAcks) }}

func (a *publishAcks) expect(st *stream, reply []byte) (note uint64) {
	a.expected = append(a.expected, expectedAck{st, len(a.replies), len(a.replies) + len(reply)})
	a.replies = append(a.replies, reply...)
	return uint64(len(a.expected) - 1)
}

// Published implements engine.Listener.
func (a *publishAcks) Published(pub *engine.Publication) {
	server := a.client.server
	if a.outbox.router != &server.router {
		a.outbox = outbox{router: &server.router}
	}
	for outcome := range pub.Outcomes() {
		e := a.expected[outcome.Note]
		if reply := a.replies[e.from:e.to]; outcome.Err != nil {
			server.refuseStore(&a.outbox, reply, e.stream, asAPIError(outcome.Err))
		} else if len(reply) > 0 {
			a.outbox.respond(reply, nil, a.format(e.stream, outcome))
		}
	}
	a.outbox.fill(a.client, a.slot)
	clear(a.expected)
	a.client, a.slot, a.expected, a.replies = nil, nil, a.expected[:0], protocol.Reuse(a.replies)
	spareAcks.Put(a)
}

func (a *publishAcks) format(st *stream, outcome *engine.Outcome) []byte {
	text := append(append(append(a.text[:0], `{"stream":"`...), st.name...), `","seq":`...)
	if text = strconv.AppendUint(text, outcome.Offset+1, 10); outcome.Duplicate {
		text = append(text, `,"duplicate":true`...)
	}
	text = append(text, '}')
	a.text = text
	return a.text
}
