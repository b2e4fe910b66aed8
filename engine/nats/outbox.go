package nats

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/imagomq/imago/protocol"
)

// message is a message on its way. Its slices are borrowed.
type message struct {
	subject []byte // by which it is routed
	shown   []byte // the subject that its receiver sees, if that is another
	reply   []byte
	header  []byte // in NATS's form, or empty
	payload []byte
	// topic, if set, is where the message is stored. Its receivers need the consume right on that.
	topic string
	// except gets no copy, and only, if set, is alone in getting one.
	except, only *client
}

// receiver is a client, or the link to another broker.
type receiver interface {
	// push sends without waiting, and cuts off a receiver that is too far behind.
	push(data []byte)
	unsent() int
}

// outbox routes messages, and gathers them into one write for each receiver. It is not safe for
// concurrent use.
type outbox struct {
	router *router
	// congested is set when a write leaves its receiver far behind.
	congested bool

	matched matches[*subscription] // ordered by queue, and then by peer
	version uint64

	parcels map[receiver]*[]byte
	last    receiver
	parcel  *[]byte // last's
	size    int
}

// outboxSize is how much an outbox gathers before it writes.
const outboxSize = 256 << 10

var spareParcels = sync.Pool{New: func() any { return new([]byte) }}

func (o *outbox) match(subject []byte) []*subscription {
	r := o.router
	if o.version == r.version.Load() && o.matched.covers(subject) {
		return o.matched.found
	}
	r.mu.RLock()
	o.version = r.version.Load()
	o.matched.search(&r.all, subject)
	r.mu.RUnlock()
	slices.SortFunc(o.matched.found, func(a, b *subscription) int {
		return cmp.Or(cmp.Compare(a.queue, b.queue), cmp.Compare(a.peer, b.peer))
	})
	return o.matched.found
}

// send routes a message through the cluster, and reports whether anyone takes it.
func (o *outbox) send(m *message) (taken bool) {
	for subs := o.match(m.subject); len(subs) > 0; {
		n := queueLength(subs)
		taken = o.sendToQueue(m, subs[:n]) || taken
		subs = subs[n:]
	}
	return taken
}

// sendHere routes a message that another broker has passed on for one queue, or for none.
func (o *outbox) sendHere(m *message, queue []byte) {
	for subs := o.match(m.subject); len(subs) > 0; {
		n := queueLength(subs)
		if subs[0].queue == string(queue) {
			local := 0
			for local < n && subs[local].peer == "" {
				local++
			}
			o.sendToQueue(m, subs[:local])
		}
		subs = subs[n:]
	}
}

// queueLength counts the subscriptions that share the first one's queue.
func queueLength(subs []*subscription) int {
	n, _ := slices.BinarySearchFunc(subs, subs[0].queue, func(sub *subscription, queue string) int {
		if sub.queue == queue {
			return -1
		}
		return 1
	})
	return n
}

// sendToQueue gives a message to one member of a queue group, or to all that are in no group.
func (o *outbox) sendToQueue(m *message, subs []*subscription) (taken bool) {
	if len(subs) > 0 && subs[0].queue != "" {
		start := rand.IntN(len(subs))
		for i := 0; i < len(subs) && !taken; i++ {
			taken = o.deliver(m, subs[(start+i)%len(subs)])
		}
		return taken
	}
	for i, sub := range subs {
		if sub.peer == "" || i == 0 || sub.peer != subs[i-1].peer {
			taken = o.deliver(m, sub) || taken
		}
	}
	return taken
}

func (o *outbox) deliver(m *message, sub *subscription) bool {
	c := sub.client
	switch {
	case m.only != nil && m.only != c:
		return false
	case sub.answer != nil:
		select {
		case sub.answer <- slices.Clone(m.payload):
		default:
		}
		return true
	case c == nil:
		return o.relay(o.router.link(sub.peer), passVerb, m, sub.queue)
	case c == m.except || !c.mayReceive(sub, m.subject, m.topic):
		return false
	}
	count, limit := sub.delivered.Add(1), sub.limit.Load()
	if count >= limit {
		c.unsubscribe(sub)
	}
	if count <= limit {
		o.putBack(appendMessage(*o.parcelFor(c), m, sub.sid, c.options.Headers))
	}
	return count <= limit
}

// relay sends a message to another broker, and reports whether there is a link to it.
func (o *outbox) relay(l *link, verb *protocol.Verb, m *message, queue string) bool {
	if l != nil {
		o.putBack(appendRelayed(*o.parcelFor(l), verb, m, queue))
	}
	return l != nil
}

// listener finds the way to someone who would take a topic's message on a subject, or returns nil.
func (o *outbox) listener(subject []byte, topic string) receiver {
	for _, sub := range o.match(subject) {
		if c := sub.client; c != nil && c.mayReceive(sub, subject, topic) {
			return c
		}
		if sub.peer == "" {
			continue
		}
		if l := o.router.link(sub.peer); l != nil {
			return l
		}
	}
	return nil
}

func (o *outbox) parcelFor(to receiver) *[]byte {
	if o.size >= outboxSize {
		o.flush()
	}
	if o.last == to {
		return o.parcel
	}
	if o.last, o.parcel = to, o.parcels[to]; o.parcel == nil {
		if o.parcels == nil {
			o.parcels = map[receiver]*[]byte{}
		}
		o.parcel = spareParcels.Get().(*[]byte)
		o.parcels[to] = o.parcel
	}
	return o.parcel
}

// putBack takes the last parcel back, now longer.
func (o *outbox) putBack(parcel []byte) {
	o.size += len(parcel) - len(*o.parcel)
	*o.parcel = parcel
}

func (o *outbox) flush() {
	for to, parcel := range o.parcels {
		if len(*parcel) > 0 {
			to.push(*parcel)
			o.congested = o.congested || to.unsent() > congested
		}
		*parcel = protocol.Reuse(*parcel)
		spareParcels.Put(parcel)
	}
	clear(o.parcels)
	o.last, o.parcel, o.size = nil, nil, 0
}

// fill is flush, with a client's own part going into a slot of its connection.
func (o *outbox) fill(c *client, slot protocol.Slot) {
	own := o.parcels[c]
	if own == nil {
		o.flush()
		slot.Fill(nil)
		return
	}
	slot.Fill(*own)
	*own = (*own)[:0]
	o.flush()
}

// respond sends the broker's own answer to a request.
func (o *outbox) respond(reply, header, payload []byte) {
	if len(reply) > 0 {
		o.send(&message{subject: reply, header: header, payload: payload})
	}
}

func appendMessage(dst []byte, m *message, sid string, withHeader bool) []byte {
	header, subject := m.header, m.subject
	if !withHeader {
		header = nil
	}
	if len(m.shown) > 0 {
		subject = m.shown
	}
	if len(header) > 0 {
		dst = append(dst, 'H')
	}
	dst = append(append(append(append(append(dst, "MSG "...), subject...), ' '), sid...), ' ')
	if len(m.reply) > 0 {
		dst = append(append(dst, m.reply...), ' ')
	}
	if len(header) > 0 {
		dst = append(strconv.AppendInt(dst, int64(len(header)), 10), ' ')
	}
	return appendBody(dst, header, m.payload)
}

// appendBody appends the size that ends a line, and what it measures.
func appendBody(dst, header, payload []byte) []byte {
	dst = append(strconv.AppendInt(dst, int64(len(header)+len(payload)), 10), protocol.LineEnd...)
	return append(append(append(dst, header...), payload...), protocol.LineEnd...)
}
