package imago

import (
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Delivery is a message that a consumer holds. Under Run and RunBatches it is valid until the handler
// returns, and is answered for it. One from Next stays valid, and the caller answers it.
type Delivery struct {
	Record
	// Attempt counts from 1. Only a failure or a lapsed lease raises it.
	Attempt int

	fetch    *fetch
	answered bool
	refused  bool // by its own Nak
	repeat   bool // this consumer may have had it before
}

// Ack finishes the message, and unless the mode is Shared all before it in its partition. It does not
// wait: see [Consumer.Flush]. Only a message's first answer counts.
func (d *Delivery) Ack() { d.answer(protocol.Ack, 0) }

// Nak spends an attempt, and has the message tried again after the consumer's RetryInterval. Unless the
// mode is Shared, the later messages of its partition are taken back too, and their answers are ignored.
func (d *Delivery) Nak() { d.answer(protocol.Nak, d.fetch.seat.consumer.config.RetryInterval) }

// NakAfter is Nak with a pause of its own.
func (d *Delivery) NakAfter(pause time.Duration) {
	d.answer(protocol.Nak, min(max(pause, time.Nanosecond), protocol.MaxDelay))
}

// held reports whether the seat still holds a message that it has not answered.
func (d *Delivery) held() bool { return d.fetch.seat.holds(d.fetch, d.Partition, d.Offset) }

func (d *Delivery) answer(verb *protocol.Verb, delay time.Duration) {
	if !d.answered {
		d.answered, d.refused = true, verb == protocol.Nak
		d.fetch.seat.answer(d.fetch, answer{verb, d.Partition, d.Offset, d.Offset + 1, delay})
	}
}

// fetch is the messages of one PULL.
type fetch struct {
	seat     *seat
	number   uint64 // among the seat's
	returned uint64 // how many of the seat's NAKs the broker had seen
	shared   bool   // the group's mode is Shared

	arrived     []parcel
	buffers     [][]byte
	count, size int
	unfinished  int // parcels in the inbox or with a handler
}

// unpack adds the messages of a BATCH frame, verified. A frame has one partition and one attempt.
func (f *fetch) unpack(topic string, id protocol.TopicID, frame *protocol.Frame, attempt int) error {
	c, err := newCursor(topic, id, frame)
	if err != nil || c.left == 0 {
		return err
	}
	f.keep(frame.Payload)
	for i := range c.stretches {
		buf, err := c.stretches[i].open()
		if f.keep(buf); err != nil {
			return err
		}
	}
	f.count += c.left
	partition := c.stretches[0].partition
	if n := len(f.arrived) - 1; n >= 0 && f.arrived[n].partition == partition && f.arrived[n].attempt == attempt {
		for _, s := range c.stretches {
			f.arrived[n].add(s)
		}
	} else {
		f.arrived = append(f.arrived, parcel{cursor: c, fetch: f, partition: partition, attempt: attempt})
	}
	return nil
}

func (f *fetch) keep(buf []byte) {
	if buf != nil {
		f.buffers, f.size = append(f.buffers, buf), f.size+len(buf)
	}
}

func (f *fetch) free() {
	for _, buf := range f.buffers {
		protocol.FreeBuffer(buf)
	}
}

// parcel is messages of one partition and one attempt, which one handler takes in order. They are
// decoded only as it gets to them, as a Delivery is larger than many a message.
type parcel struct {
	cursor
	fetch              *fetch
	partition, attempt int
	count              int    // at first
	reached            uint64 // the consumer has had lower offsets of the partition before
}

// held reports whether the seat still holds the next message.
func (p *parcel) held() bool {
	return p.left > 0 && p.fetch.seat.holds(p.fetch, p.partition, p.stretches[0].offset)
}

// deliver decodes the next message, if there is one. One that does not decode ends the seat.
func (p *parcel) deliver(d *Delivery) bool {
	if p.left == 0 {
		return false
	}
	if gap := p.next(&d.Record); gap != nil {
		p.fetch.seat.conn.fail(gap)
		return false
	}
	d.Attempt, d.fetch, d.answered, d.refused = p.attempt, p.fetch, false, false
	d.repeat = p.attempt > 1 || d.Offset < p.reached
	return true
}

// deliverAll decodes the messages into the memory of an earlier list. It gives none unless it can give all.
func (p *parcel) deliverAll(list []Delivery) []Delivery {
	list = slices.Grow(list[:0], p.left)[:p.left]
	for i := range list {
		if !p.deliver(&list[i]) {
			return list[:0]
		}
	}
	return list
}
