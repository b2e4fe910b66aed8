package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// Unordered as a partition tells Check that the message may come in any order.
const Unordered = -1

// Checker finds messages that were altered, repeated, reordered or lost. It is for one goroutine.
type Checker struct {
	load    *Load
	senders []received
	count   int
	bytes   int64
}

// received is what has come from one sender.
type received struct {
	seen              []uint64 // a bit for each number
	partition, number int      // of the latest
}

func (r *received) has(number int) bool {
	return number/64 < len(r.seen) && r.seen[number/64]&(1<<(number&63)) != 0
}

// Checker starts a reading of the load's messages.
func (l *Load) Checker() *Checker { return &Checker{load: l} }

// Check takes the next payload of a partition.
func (c *Checker) Check(partition int, payload []byte) error {
	if len(payload) < MinSize {
		return fmt.Errorf("a message was altered: it has only %d bytes", len(payload))
	}
	label := binary.LittleEndian.Uint64(payload)
	sender, number := int(label>>numberBits), Number(payload)
	if !bytes.Equal(payload[labelSize:], c.load.body(label)) {
		return fmt.Errorf("message %d of sender %d was altered", number, sender)
	}
	for len(c.senders) <= sender {
		c.senders = append(c.senders, received{})
	}
	from := &c.senders[sender]
	switch {
	case from.has(number):
		return fmt.Errorf("message %d of sender %d came twice", number, sender)
	case partition != Unordered && partition == from.partition && number < from.number:
		return fmt.Errorf("message %d of sender %d came out of order, after %d", number, sender, from.number)
	}
	for len(from.seen) <= number/64 {
		from.seen = append(from.seen, 0)
	}
	from.seen[number/64] |= 1 << (number & 63)
	from.partition, from.number = partition, number
	c.count++
	c.bytes += int64(len(payload))
	return nil
}

// Count is how many messages have passed.
func (c *Checker) Count() int { return c.count }

// Bytes is the size of their payloads.
func (c *Checker) Bytes() int64 { return c.bytes }

// Complete reports whether exactly the messages that were sent have come. No sender may be running.
func (c *Checker) Complete() error {
	for sender, s := range c.load.senders {
		for number := range s.sent {
			if sender >= len(c.senders) || !c.senders[sender].has(number) {
				return fmt.Errorf("message %d of sender %d was lost: %d of %d came back", number, sender, c.count, c.load.Sent())
			}
		}
	}
	if sent := c.load.Sent(); c.count != sent {
		return fmt.Errorf("%d messages came back, but only %d were sent", c.count, sent)
	}
	return nil
}
