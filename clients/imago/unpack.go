package imago

import "github.com/imagomq/imago/protocol"

// Unpack calls each with the messages of a stored batch whose header is sound, such as one
// from an archived segment, until it returns an error. A record is valid only during its call.
func Unpack(topic string, partition int, b protocol.Batch, each func(*Record) error) error {
	c := cursor{topic: topic}
	defer c.free()
	c.add(wholeBatch(b, partition))
	for record := new(Record); c.left > 0; {
		if gap := c.next(record); gap != nil {
			return gap
		}
		if err := each(record); err != nil {
			return err
		}
	}
	return nil
}
