package imago

import (
	"bytes"
	"fmt"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Message is what is published: a Payload and, if wanted, a Key, a Tag, an ID, Headers and a time at
// which it is Due. Messages with one key keep their order, and a repeated ID is stored once.
type Message = protocol.Message

// Headers are a message's names and values. Start from nil and Append.
type Headers = protocol.Headers

// After is the Due of a message that is delivered d after it is stored.
func After(d time.Duration) protocol.Due { return protocol.DueAfter(d) }

// At is the Due of a message that is delivered at t.
func At(t time.Time) protocol.Due { return protocol.DueAt(t) }

// Receipt says where a message was stored.
type Receipt struct {
	Partition int
	Offset    uint64    // 0 for a delayed message, which gets its offset when it falls due
	Duplicate bool      // the message's ID was already stored, at this offset
	Due       time.Time // when a delayed message will be delivered
}

// Record is a message as it is read. Its slices point into a buffer that is used again: see Clone.
type Record struct {
	Message
	Topic     string
	Partition int
	Offset    uint64

	stored   int64
	topicID  protocol.TopicID
	producer uint64
	serial   uint64
}

// Time is when the broker stored the message, to the millisecond.
func (r *Record) Time() time.Time { return time.UnixMilli(r.stored) }

// ID identifies the message, and is the same each time that it is read. It is Message.ID if the
// publisher gave one. Otherwise it is made from the producer's numbering, which a retry on another
// shard keeps, or failing that from the message's place.
func (r *Record) ID() string {
	switch {
	case len(r.Message.ID) > 0:
		return string(r.Message.ID)
	case r.producer != 0 && r.serial != 0:
		return fmt.Sprintf("%016x-%d", r.producer, r.serial)
	default:
		return fmt.Sprintf("%v-%d-%d", r.topicID, r.Partition, r.Offset)
	}
}

// Clone returns a copy that stays valid.
func (r *Record) Clone() *Record {
	clone := *r
	m := &clone.Message
	m.Payload, m.Key, m.Tag = bytes.Clone(m.Payload), bytes.Clone(m.Key), bytes.Clone(m.Tag)
	m.ID, m.Headers = bytes.Clone(m.ID), bytes.Clone(m.Headers)
	return &clone
}
