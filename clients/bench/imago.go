package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"strings"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
	"github.com/imagomq/imago/protocol"
)

var (
	imagoGo   = &system{"imago", "imago", startImago, goClient{}.connect}
	imagoText = &system{"imago by text", "imago", startImago, connectText(0)}
	imagoS2   = &system{"imago with S2", "imago", startImago, goClient{codec: imago.S2}.connect}
	imagoZstd = &system{"imago with Zstd", "imago", startImago, goClient{codec: imago.Zstd}.connect}
	imagoNATS = &system{"imago by nats.go", "imago", startImagoStream, stockClient.connect}
)

// launchImago starts a broker. An empty configuration is the defaults.
func (r *run) launchImago(p *process, config string) (err error) {
	if p.web, err = freeAddr(); err != nil {
		return err
	}
	return r.launch(p, "imago.yaml", config, r.binary, "serve", "--listen", p.addr, "--http", p.web, "--config")
}

func startBroker(r *run, config string) (*servers, error) {
	p, err := r.newProcess()
	if err != nil {
		return nil, err
	}
	return &servers{nodes: []*process{p}}, r.launchImago(p, config)
}

func startImago(r *run, partitions int) (*servers, error) {
	s, err := startBroker(r, "")
	if err != nil {
		return nil, err
	}
	return s, createTopic(r.ctx, s, partitions)
}

func startImagoStream(r *run, _ int) (*servers, error) {
	s, err := startBroker(r, "")
	if err != nil {
		return nil, err
	}
	return s, stockClient.createStream(r.ctx, s)
}

func dial(ctx context.Context, s *servers) (*imago.Client, error) {
	var options []imago.Option
	if s.authority != nil {
		options = append(options, imago.WithTLS(&tls.Config{RootCAs: s.authority}))
	}
	return imago.Dial(ctx, strings.Join(s.addrs(), ","), options...)
}

func createTopic(ctx context.Context, s *servers, partitions int) error {
	client, err := dial(ctx, s)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.CreateTopic(ctx, topic, imago.PartitionsPerShard(partitions))
	return err
}

// goClient is imago's Go client.
type goClient struct {
	codec protocol.Codec
	*imago.Client
	producer *imago.Producer
}

func (c goClient) connect(ctx context.Context, s *servers) (_ conn, err error) {
	if c.Client, err = dial(ctx, s); err != nil {
		return nil, err
	}
	c.producer, err = c.NewProducer(ctx, topic, imago.ProducerConfig{Compression: c.codec, BufferBytes: s.windowBytes})
	if err != nil {
		c.Close()
	}
	return &c, err
}

func (c *goClient) close() { c.Close() }

func (c *goClient) publish(ctx context.Context, m *protocol.Message) error {
	_, err := c.producer.Publish(ctx, *m)
	return err
}

func (c *goClient) bulk(ctx context.Context, open func() feed) error {
	next := open()
	for m := next(); m != nil; m = next() {
		if err := c.producer.Send(ctx, *m, nil); err != nil {
			return err
		}
	}
	return c.producer.Flush(ctx)
}

func (c *goClient) read(ctx context.Context, each sink) error {
	return c.readWith(ctx, imago.ReaderConfig{Drain: true}, each)
}

func (c *goClient) readWith(ctx context.Context, config imago.ReaderConfig, each sink) error {
	return load.Read(ctx, c.Client, topic, config, each)
}

func (c *goClient) consume(ctx context.Context, g group, count int, each sink) error {
	config := imago.ConsumerConfig{From: new(imago.FromFirst())}
	if g.shared {
		config.Mode = imago.Shared
	}
	consumer, err := c.NewConsumer(ctx, topic, g.name, config)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	err = consumer.Run(ctx, func(_ context.Context, d *imago.Delivery) error {
		err := each(d.Partition, d.Payload)
		if count--; err != nil || count == 0 {
			end(cmp.Or(err, errEnough))
		}
		return nil
	})
	return cmp.Or(err, unlessEnough(context.Cause(ctx)))
}
