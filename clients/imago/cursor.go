package imago

import (
	"github.com/imagomq/imago/protocol"
)

// cursor walks the messages of BATCH frames, with no allocation for each.
type cursor struct {
	record  Record
	left    int // messages in all
	inBatch int // messages left in records
	records protocol.Records
	batches []checkedBatch // those not yet begun
	buffers [][]byte
	scratch []byte
}

// checkedBatch is a batch that has passed its checksums.
type checkedBatch struct {
	protocol.Batch
	partition int
}

// newCursor verifies the batches in the frames and takes over their buffers. Damage is ErrCorrupt,
// and the cursor then holds what came before it; the error's Next is set if the header was sound.
func newCursor(topic string, id protocol.TopicID, frames []*protocol.Frame) (cursor, error) {
	c := cursor{record: Record{Topic: topic, topicID: id}}
	for _, f := range frames {
		if f.Verb != protocol.Batches {
			return c, unexpected(f)
		}
		operands := f.Operands()
		partition := operands.Partition(1)
		if err := operands.Err(); err != nil {
			return c, err
		}
		c.buffers = append(c.buffers, f.Payload)
		for data := f.Payload; len(data) > 0; {
			batch, ok := protocol.FirstBatch(data)
			if !ok || batch.RecordsSize() > protocol.MaxBatch(protocol.MaxPayload) {
				return c, ErrCorrupt.Errorf("a batch of partition %d arrived with a damaged header", partition)
			}
			if !batch.BodyIntact() {
				damage := ErrCorrupt.Errorf("the batch at offset %d of partition %d fails its checksum", batch.Offset(), partition)
				damage.Next = batch.Next()
				return c, damage
			}
			c.batches = append(c.batches, checkedBatch{batch, partition})
			c.left += batch.Count()
			data = data[len(batch):]
		}
	}
	return c, nil
}

// next returns the next message, which is valid until the next call. The caller has seen that
// c.left is above 0. A batch that does not decode is skipped with a *GapError.
func (c *cursor) next() (*Record, error) {
	if c.inBatch > 0 {
		c.record.Offset++
	} else if err := c.beginBatch(); err != nil {
		return nil, c.skipBatch(err)
	}
	if !c.records.Next(&c.record.Message) {
		return nil, c.skipBatch(ErrCorrupt.Errorf("a batch has fewer messages than its header says"))
	}
	c.inBatch--
	c.left--
	return &c.record, nil
}

func (c *cursor) beginBatch() (err error) {
	b, r := c.batches[0], &c.record
	c.batches, c.inBatch = c.batches[1:], b.Count()
	r.Partition, r.Offset, r.stored, r.producer = b.partition, b.Offset(), b.Time(), 0
	if origin := b.Origin(); origin.Serial != 0 {
		r.producer, r.toSerial = origin.Producer, origin.Serial-b.Offset()
	}
	if b.Codec() != protocol.Uncompressed && cap(c.scratch) < b.RecordsSize() {
		freeBuffer(c.scratch)
		c.scratch = newBuffer(b.RecordsSize())
	}
	c.records, err = b.Records(&c.scratch)
	return err
}

func (c *cursor) skipBatch(cause error) error {
	r := &c.record
	gap := &GapError{Topic: r.Topic, Partition: r.Partition, From: r.Offset, Next: r.Offset + uint64(c.inBatch), Err: cause}
	c.left -= c.inBatch
	c.inBatch = 0
	return gap
}

// free empties the cursor and gives up its buffers, so no record from it may be in use.
func (c *cursor) free() {
	for _, buf := range c.buffers {
		freeBuffer(buf)
	}
	freeBuffer(c.scratch)
	*c = cursor{}
}
