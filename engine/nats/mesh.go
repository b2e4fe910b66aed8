package nats

import (
	"strconv"

	"github.com/imagomq/imago/protocol"
)

// What one broker sends another. Nothing is answered: the other has a link of its own. A word that
// may be empty is written after a "=".
var (
	wantVerb   = &protocol.Verb{Name: "WANT", Args: []string{"subject", "[queue]"}}
	unwantVerb = &protocol.Verb{Name: "UNWANT", Args: []string{"subject", "[queue]"}}
	// passVerb carries a message to subscribers, and askVerb carries one to the master of its stream.
	// Their bodies are of the kind that has room for a stored message with its header.
	passVerb = &protocol.Verb{Name: "PASS", Args: relayedArgs, Body: protocol.BatchBody}
	askVerb  = &protocol.Verb{Name: "ASK", Args: relayedArgs, Body: protocol.BatchBody}

	relayedArgs = []string{"subject", "=shown", "=reply", "=topic", "=queue", "header size"}
	peerGrammar = &protocol.Grammar{Plain: true, Verbs: []*protocol.Verb{passVerb, askVerb, wantVerb, unwantVerb}}
)

func appendInterest(dst []byte, verb string, in interest) []byte {
	return append(dst, verb+" "+in.subject+" "+in.queue+protocol.LineEnd...)
}

func appendRelayed(dst []byte, verb *protocol.Verb, m *message, queue string) []byte {
	dst = append(append(append(dst, verb.Name...), ' '), m.subject...)
	dst = append(append(append(append(dst, " ="...), m.shown...), " ="...), m.reply...)
	dst = append(append(append(append(dst, " ="...), m.topic...), " ="...), queue...)
	dst = append(strconv.AppendInt(append(dst, ' '), int64(len(m.header)), 10), ' ')
	return appendBody(dst, m.header, m.payload)
}

func (c *client) handlePeer(wait *waitPermit, f *protocol.Frame) (done bool) {
	if f.Verb == wantVerb || f.Verb == unwantVerb {
		c.noteInterest(f)
		return true
	}
	m := message{subject: f.Args[0], shown: f.Args[1][1:], reply: f.Args[2][1:], payload: f.Payload}
	if topic := f.Args[3][1:]; string(topic) != c.lastTopic {
		c.lastTopic = string(topic)
	}
	switch m.topic = c.lastTopic; {
	case !m.splitHeader(f.Args[5]):
		c.fail(unknownOperation)
	case f.Verb == passVerb:
		c.outbox.sendHere(&m, f.Args[4][1:])
	case isJetStream(m.subject):
		return c.handleJetStream(wait, &m)
	default:
		if st := c.claimant(m.subject); st != nil {
			return c.store(wait, st, &m)
		}
		c.noResponders(&m)
	}
	return true
}

func (c *client) noteInterest(f *protocol.Frame) {
	in := interest{subject: string(f.Args[0])}
	if len(f.Args) == 2 {
		in.queue = string(f.Args[1])
	}
	switch sub := c.remote[in]; {
	case sub == nil && f.Verb == wantVerb:
		c.remote[in] = &subscription{interest: in, peer: c.options.Peer}
		c.server.router.add(c.remote[in])
	case sub != nil && f.Verb == unwantVerb:
		delete(c.remote, in)
		c.server.router.remove(sub)
	}
}
