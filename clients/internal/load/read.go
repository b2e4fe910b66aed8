package load

import (
	"context"

	"github.com/imagomq/imago/clients/imago"
)

// Read gives each payload of a topic, one partition after another.
func Read(ctx context.Context, client *imago.Client, topic string, config imago.ReaderConfig, each func(partition int, payload []byte) error) error {
	read := func(partition int) error {
		reader, err := client.NewReader(ctx, topic, partition, config)
		if err != nil {
			return err
		}
		defer reader.Close()
		for record, err := range reader.All(ctx) {
			if err != nil {
				return err
			}
			if err := each(partition, record.Payload); err != nil {
				return err
			}
		}
		return nil
	}
	partitions, err := client.Partitions(ctx, topic)
	for i := 0; err == nil && i < len(partitions); i++ {
		err = read(partitions[i])
	}
	return err
}
