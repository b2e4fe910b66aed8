package imago

import "github.com/imagomq/imago/protocol"

// Unpack calls each with the messages of a stored batch that has passed its checksums, such as one
// from an archived segment, until it returns an error. A record is valid only during its call.
func Unpack(topic string, partition int, b protocol.Batch, each func(*Record) error) error {
	c := cursor{record: Record{Topic: topic}, left: b.Count(), batches: []checkedBatch{{b, partition}}}
	defer c.free()
	for c.left > 0 {
		record, err := c.next()
		if err == nil {
			err = each(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
