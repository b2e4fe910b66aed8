package nats

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// An ack's subject is $JS.ACK.<stream>.<consumer>.<delivery>.<stream seq>.<consumer seq>.<time>.<pending>.

func appendAckSubject(dst []byte, stem string, numbers [5]uint64) []byte {
	dst = append(dst, stem...)
	for _, n := range numbers {
		dst = strconv.AppendUint(append(dst, '.'), n, 10)
	}
	return dst
}

// parseAckSubject returns "<stream>.<consumer>" and the message's offset.
func parseAckSubject(subject []byte) (names []byte, offset uint64, ok bool) {
	rest := subject[len(ackPrefix):]
	var ends [4]int
	for i, at := 0, 0; i < len(ends); i++ {
		dot := bytes.IndexByte(rest[at:], '.')
		if dot < 0 {
			return nil, 0, false
		}
		ends[i], at = at+dot, at+dot+1
	}
	sequence, ok := parseNumber(rest[ends[2]+1 : ends[3]])
	return rest[:ends[1]], sequence - 1, ok && sequence > 0
}

type ackKind uint8

const (
	acknowledged ackKind = iota
	terminated
	refused
	inProgress
)

type ack struct {
	kind  ackKind
	delay time.Duration // of one that is refused
}

func parseAck(body []byte) (a ack, ok bool) {
	switch {
	case len(body) == 0 || string(body) == "+ACK" || string(body) == "+OK" || hasPrefix(body, "+NXT"):
		return ack{kind: acknowledged}, true
	case hasPrefix(body, "+TERM"):
		return ack{kind: terminated}, true
	case string(body) == "+WPI":
		return ack{kind: inProgress}, true
	case hasPrefix(body, "-NAK"):
		var options struct{ Delay time.Duration }
		if text := bytes.TrimSpace(body[len("-NAK"):]); json.Unmarshal(text, &options) != nil {
			options.Delay, _ = time.ParseDuration(string(text)) // no delay, if it is neither
		}
		return ack{kind: refused, delay: min(max(options.Delay, 0), protocol.MaxDelay)}, true
	}
	return a, false
}

// acking is the state of a client's run of acks to one consumer, which are stored together.
type acking struct {
	to       *consumer
	finished group.Span // acknowledged, and not yet passed to the group
	replies  [][]byte   // each gets an empty message once the acks are stored
	count    int
}

func (c *client) handleAck(wait *waitPermit, m *message) (done bool) {
	names, offset, named := parseAckSubject(m.subject)
	answer, known := parseAck(m.payload)
	if !named || !known {
		c.noResponders(m)
		return true
	}
	a := &c.acking
	if a.to == nil || a.to.names != string(names) {
		c.flushAcks()
		if a.to, done = c.reach(wait, names, m); a.to == nil {
			return done
		}
	}
	if a.count++; offset < a.to.ackable.Load() {
		a.apply(answer, offset)
	}
	if next, wantsNext := bytes.CutPrefix(m.payload, []byte("+NXT")); wantsNext && len(m.reply) > 0 {
		c.submitPull(a.to, m.reply, next)
	} else if len(m.reply) > 0 {
		a.replies = append(a.replies, bytes.Clone(m.reply))
	}
	return true
}

// apply ignores the group's errors. One means that the message has been answered already, which
// JetStream ignores too, or that the group has ended, which storing the acks will show.
func (a *acking) apply(answer ack, offset uint64) {
	member := a.to.member
	switch {
	case answer.kind == refused:
		_ = member.Nak(0, group.One(offset), answer.delay)
	case answer.kind == inProgress:
		_ = member.Extend(0, group.One(offset))
	case answer.kind == acknowledged && a.to.record.Load().Config.AckPolicy == ackAll:
		a.finish()
		a.finished = group.Span{From: 0, To: offset + 1}
	case offset == a.finished.To:
		a.finished.To++
	default:
		a.finish()
		a.finished = group.One(offset)
	}
}

func (a *acking) finish() {
	if a.finished.Len() > 0 {
		_ = a.to.member.Finish(0, a.finished)
	}
	a.finished = group.Span{}
}

// flushAcks holds later replies back until the acks are stored, so that a client's flush covers them.
func (c *client) flushAcks() {
	const weight = 64
	a := &c.acking
	if a.to == nil {
		return
	}
	a.finish()
	a.to.noteActivity()
	size, replies := weight*a.count, a.replies
	for _, reply := range replies {
		size += len(reply)
	}
	slot := c.conn.Reserve(size)
	a.to.member.Group.Store(log.WaiterFunc(func(err error) {
		out := outbox{router: &c.server.router}
		var header []byte
		if err != nil {
			header = noRespondersHeader
		}
		for _, reply := range replies {
			out.respond(reply, header, nil)
		}
		out.fill(c, slot)
	}))
	*a = acking{}
}
