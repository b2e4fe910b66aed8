package imago

import (
	"github.com/imagomq/imago/protocol"
)

// stretch is consecutive messages of one batch, whose header is sound.
type stretch struct {
	batch     protocol.Batch
	partition int
	offset    uint64
	count     int
	records   protocol.Records // nil until it is opened
}

func wholeBatch(b protocol.Batch, partition int) stretch {
	return stretch{batch: b, partition: partition, offset: b.Offset(), count: b.Count()}
}

// open verifies the batch. If that is compressed, it unpacks it into a buffer, which it returns.
func (s *stretch) open() (buf []byte, err error) {
	if !s.batch.BodyIntact() {
		return nil, ErrCorrupt.Errorf("the batch at offset %d of partition %d fails its checksum", s.offset, s.partition)
	}
	if s.batch.Codec() != protocol.Uncompressed {
		buf = protocol.NewBuffer(s.batch.RecordsSize())
	}
	s.records, err = s.batch.Records(&buf)
	return buf, err
}

// cursor walks stretches, with no allocation for each message.
type cursor struct {
	topic     string
	topicID   protocol.TopicID
	stretches []stretch
	left      int // messages

	frames   [][]byte // the buffers that it owns
	unpacked []byte
}

// newCursor takes over the buffers of BATCH frames. A damaged header is ErrCorrupt, and the cursor then
// holds what came before it.
func newCursor(topic string, id protocol.TopicID, frames ...*protocol.Frame) (cursor, error) {
	c := cursor{topic: topic, topicID: id}
	for _, f := range frames {
		if f.Verb != protocol.Batches {
			return c, unexpected(f)
		}
		operands := f.Operands()
		partition := operands.Partition(1)
		if err := operands.Err(); err != nil {
			return c, err
		}
		c.frames = append(c.frames, f.Payload)
		for data := f.Payload; len(data) > 0; {
			batch, ok := protocol.FirstBatch(data)
			if !ok || batch.RecordsSize() > protocol.MaxBatch(protocol.MaxPayload) {
				return c, ErrCorrupt.Errorf("a batch of partition %d arrived with a damaged header", partition)
			}
			c.add(wholeBatch(batch, partition))
			data = data[len(batch):]
		}
	}
	return c, nil
}

func (c *cursor) add(s stretch) { c.stretches, c.left = append(c.stretches, s), c.left+s.count }

// next decodes the next message into r, where it is valid until the next call. The caller has seen that
// c.left is above 0. A batch that is damaged is skipped.
func (c *cursor) next(r *Record) *GapError {
	s := &c.stretches[0]
	if s.records == nil { // verifying it only now brings it into the cache of the processor that decodes it
		var err error
		protocol.FreeBuffer(c.unpacked)
		if c.unpacked, err = s.open(); err != nil {
			return c.skip(err)
		}
	}
	if !s.records.Next(&r.Message) {
		return c.skip(ErrCorrupt.Errorf("a batch has fewer messages than its header says"))
	}
	r.Topic, r.Partition, r.Offset, r.topicID, r.stored = c.topic, s.partition, s.offset, c.topicID, s.batch.Time()
	r.producer, r.serial = s.batch.Serial(s.offset)
	c.pass(1)
	return nil
}

func (c *cursor) skip(cause error) *GapError {
	s := c.stretches[0]
	c.pass(s.count)
	return &GapError{Topic: c.topic, Partition: s.partition, From: s.offset, Next: s.offset + uint64(s.count), Err: cause}
}

// pass counts off messages of the first stretch.
func (c *cursor) pass(n int) {
	s := &c.stretches[0]
	s.offset, s.count, c.left = s.offset+uint64(n), s.count-n, c.left-n
	if s.count == 0 {
		c.stretches = c.stretches[1:]
	}
}

// cut takes the first n messages from a cursor whose stretches are open.
func (c *cursor) cut(n int) cursor {
	head := cursor{topic: c.topic, topicID: c.topicID}
	for head.left < n {
		s := c.stretches[0]
		if s.count > n-head.left {
			s.count = n - head.left
			s.records = c.stretches[0].records.Take(s.count)
		}
		head.add(s)
		c.pass(s.count)
	}
	return head
}

// end is the offset after the last message. The cursor is not empty.
func (c *cursor) end() uint64 {
	last := &c.stretches[len(c.stretches)-1]
	return last.offset + uint64(last.count)
}

// free empties the cursor and gives up its buffers, so no record from it may be in use.
func (c *cursor) free() {
	for _, buf := range c.frames {
		protocol.FreeBuffer(buf)
	}
	protocol.FreeBuffer(c.unpacked)
	*c = cursor{}
}
