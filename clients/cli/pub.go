package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

type pubOptions struct {
	message   imago.Message // all but the payload
	headers   []string
	file      string
	spread    bool
	partition *int
	producer  imago.ProducerConfig
}

func pubCommand() *cobra.Command {
	var o pubOptions
	cmd := &cobra.Command{
		Use:        "pub <topic> [TEXT]",
		SuggestFor: []string{"publish", "produce", "send"},
		Short:      "Store a message, or each line of standard input",
		Long: `Store TEXT or a file as one message, or else each line of standard input as it arrives.

Lines are split at LF, and every other byte is kept. A run keeps to one partition, and so its order,
unless given --spread. The exit code is 0 only when every message is stored.`,
		Example: `  imago pub orders "first order" --key A17 --tag paid
  imago pub reminders "call back" --delay 30m
  imago pub temperatures -- -5
  imago pub images --file logo.png
  tail -f app.log | imago pub logs`,
		PreRunE: func(_ *cobra.Command, args []string) error { return o.check(len(args) > 1) },
	}
	flags := cmd.Flags()
	flags.Var(textFlag(&o.message.Key), "key", "messages with one `KEY` stay in one partition, in order")
	flags.Var(textFlag(&o.message.Tag), "tag", "a `TAG` for readers to filter by")
	flags.Var(textFlag(&o.message.ID), "id", "store nothing if this `ID` is already stored; needs TEXT or --file")
	flags.StringArrayVar(&o.headers, "header", nil, "add a header, as `NAME=VALUE`; may be repeated")
	flags.Var(parsedFlag(&o.message.Due, "", parseDelay), "delay", "deliver after this `DURATION`, such as 90s or 7d")
	flags.Var(parsedFlag(&o.message.Due, "", parseDue), "at", "deliver at this RFC 3339 `TIME`")
	flags.Var(textFlag(&o.file), "file", "send this `FILE` as one message; - is standard input")
	flags.BoolVar(&o.spread, "spread", false, "spread the lines over all partitions, giving up their order")
	flags.Var(parsedFlag(&o.partition, "", parseNumber), "partition", "store in the partition with this `NUMBER`")
	flags.Var(parsedFlag(&o.producer.Compression, "", parseCodec), "compress", "compress batches with this `CODEC`: s2 or zstd")
	cmd.MarkFlagsMutuallyExclusive("delay", "at")
	cmd.MarkFlagsMutuallyExclusive("spread", "key")
	cmd.MarkFlagsMutuallyExclusive("spread", "partition")
	return withClient(cmd, o.run)
}

func (o *pubOptions) check(hasText bool) error {
	if hasText && o.file != "" {
		return errors.New("give TEXT or --file, not both")
	}
	if len(o.message.ID) > 0 && !hasText && o.file == "" {
		return errors.New("--id needs TEXT or --file, or every line would repeat the first")
	}
	for _, header := range o.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return fmt.Errorf("write the header %s as NAME=VALUE", protocol.Excerpt(header))
		}
		o.message.Headers = o.message.Headers.Append([]byte(name), []byte(value))
	}
	return o.message.Check(0)
}

func (o *pubOptions) run(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) (err error) {
	single := true
	switch {
	case len(args) > 1:
		o.message.Payload = []byte(args[1])
	case o.file != "":
		o.message.Payload, err = interruptible(ctx, func() ([]byte, error) { return readWhole(o.file, client.MaxPayload()) })
	default:
		single = false
	}
	// What is sure to be refused must not create a topic.
	if err := cmp.Or(err, o.message.Check(client.MaxPayload())); err != nil {
		return err
	}
	if o.partition != nil {
		o.producer.Partitioner = imago.ToPartition(*o.partition)
	}
	o.producer.OnePartition = !o.spread && !single
	o.producer.OnCreate = func(topic string) { notef(cmd, "created the topic %s", topic) }
	producer, err := client.NewProducer(ctx, args[0], o.producer)
	if err != nil {
		return err
	}
	if !single {
		return publishLines(ctx, cmd, producer, o.message, client.MaxPayload())
	}
	receipt, err := producer.Publish(ctx, o.message)
	switch {
	case receipt.Duplicate:
		notef(cmd, "that id is already stored, at partition %d, offset %d", receipt.Partition, receipt.Offset)
	case !receipt.Due.IsZero():
		notef(cmd, "stored, and due at %s", showTime(receipt.Due))
	case err == nil && isTerminal(os.Stderr):
		notef(cmd, "stored at partition %d, offset %d", receipt.Partition, receipt.Offset)
	}
	return err
}

func readWhole(path string, limit int) (payload []byte, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	if payload, err = io.ReadAll(io.LimitReader(file, int64(limit)+1)); len(payload) > limit {
		return nil, overLimit(file.Name(), limit)
	}
	return payload, err
}

func overLimit(what string, limit int) error {
	return fmt.Errorf("%s is over the broker's limit of %d bytes; split it, or raise limits.max_message", what, limit)
}

func parseDelay(text string) (protocol.Due, error) {
	delay, err := protocol.ParseDuration(text)
	if delay > protocol.MaxDelay {
		return 0, errors.New("the longest delay is 366d")
	}
	return imago.After(delay), err
}

func parseDue(text string) (protocol.Due, error) {
	t, err := protocol.ParseTime(text)
	if time.Until(t) > protocol.MaxDelay {
		return 0, errors.New("it is more than 366d away")
	}
	return imago.At(t), err
}

func parseCodec(text string) (protocol.Codec, error) {
	codec, ok := map[string]protocol.Codec{"s2": imago.S2, "zstd": imago.Zstd}[strings.ToLower(text)]
	if !ok {
		return codec, errors.New("it must be s2 or zstd")
	}
	return codec, nil
}
