package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
	"github.com/imagomq/imago/protocol"
)

const (
	maxBenchProducers = 1000
	maxBenchInFlight  = 1 << 20
)

type benchOptions struct {
	shape                           load.Shape
	count                           int
	duration                        time.Duration
	producers, inFlight, partitions int
}

// benchReport is what imago bench prints. Its times are in seconds.
type benchReport struct {
	Messages int          `json:"messages"`
	Size     int          `json:"size"`
	Publish  benchRate    `json:"publish"`
	Latency  benchLatency `json:"ack_latency_seconds"`
	Read     benchRate    `json:"read"`
	// DiskBytes is what the messages took up on one broker of each shard.
	DiskBytes int64 `json:"disk_bytes"`
}

type benchRate struct {
	Seconds  float64 `json:"seconds"`
	Messages float64 `json:"messages_per_second"`
	Bytes    float64 `json:"bytes_per_second"`
}

type benchLatency struct {
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

func benchCommand() *cobra.Command {
	o := benchOptions{shape: load.Shape{Size: 128}, count: 1_000_000, producers: 1, inFlight: 16384, partitions: 1}
	cmd := withJSON(&cobra.Command{
		Use:   "bench",
		Short: "Measure a running broker under load",
		Long: `Publish random messages to a new topic, read them back, check every one, and delete the topic.

It prints both rates, the time from a publish to its ack, and the disk space taken. The load is real,
and slows the broker's other clients. It needs all rights on the topics named bench-*.`,
		Example: `  imago bench
  imago bench --size 4KiB --duration 10s --partitions 8 --keys 1000
  imago bench --producers 64 --in-flight 1 --duration 5s --json`,
	})
	flags := cmd.Flags()
	flags.Var(parsedFlag(&o.shape.Size, "128", parseBenchSize), "size", "the `SIZE` of each payload, from 16 bytes")
	flags.Var(parsedFlag(&o.count, "", parseCount), "count", "publish `N` messages in all (default 1000000, or 1 GiB if that is fewer)")
	flags.Var(parsedFlag(&o.duration, "", parseBenchDuration), "duration", "publish for this `DURATION` instead")
	flags.Var(parsedFlag(&o.producers, "1", parseCountUpTo(maxBenchProducers)), "producers", "publish on `N` connections")
	flags.Var(parsedFlag(&o.inFlight, "16384", parseCountUpTo(maxBenchInFlight)), "in-flight", "let each producer have `N` messages unacknowledged")
	flags.Var(parsedFlag(&o.partitions, "1", parseCountUpTo(protocol.MaxPartitions)), "partitions", "give the topic `N` partitions on each shard")
	flags.Var(parsedFlag(&o.shape.Keys, "", parseCount), "keys", "spread the messages over `N` keys")
	cmd.MarkFlagsMutuallyExclusive("count", "duration")
	return withClient(cmd, o.run)
}

func (o *benchOptions) run(ctx context.Context, cmd *cobra.Command, client *imago.Client, _ []string) (err error) {
	switch {
	case o.shape.Size > client.MaxPayload():
		return overLimit("--size", client.MaxPayload())
	case o.duration > 0:
		o.count = math.MaxInt
	case !cmd.Flag("count").Changed:
		o.count = min(o.count, 1<<30/o.shape.Size)
	}
	topic := "bench-" + strings.ToLower(rand.Text()[:12])
	// Retention that the topic inherits must not pass for a loss.
	_, err = client.CreateTopic(ctx, topic, imago.PartitionsPerShard(o.partitions), imago.RetentionBytes(0), imago.RetentionAge(7*24*time.Hour))
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := withTimeout(context.WithoutCancel(ctx), cmd)
		defer cancel()
		if failure := client.DeleteTopic(ctx, topic); failure != nil {
			err = errors.Join(err, fmt.Errorf("the topic is left behind; run imago topic delete %s: %w", topic, failure))
		}
	}()

	messages := load.New(o.shape)
	publishing, acks, err := o.publish(ctx, cmd, topic, messages)
	if err != nil {
		return err
	}
	reading, err := readBack(ctx, client, topic, messages)
	if err != nil {
		return err
	}
	stored, err := client.Topic(ctx, topic)
	if err != nil {
		return err
	}
	rate := func(took time.Duration) benchRate {
		each := float64(messages.Sent()) / took.Seconds()
		return benchRate{took.Seconds(), each, each * float64(o.shape.Size)}
	}
	at := func(p float64) float64 { return load.Percentile(acks, p).Seconds() }
	return benchReport{
		Messages: messages.Sent(), Size: o.shape.Size, DiskBytes: stored.Bytes,
		Publish: rate(publishing), Read: rate(reading), Latency: benchLatency{at(50), at(99), at(99.9), at(100)},
	}.print(cmd)
}

func (r benchReport) print(cmd *cobra.Command) error {
	rate := func(r benchRate) string {
		return fmt.Sprintf("%s messages/s, %s/s, for %s", humanize.Comma(int64(r.Messages)), showSize(int64(r.Bytes)), showSeconds(r.Seconds))
	}
	return printReport(cmd, r, func(t table) {
		t.row("messages", fmt.Sprintf("%s of %s, all read back and verified", humanize.Comma(int64(r.Messages)), showSize(int64(r.Size))))
		t.row("publish", rate(r.Publish))
		t.row("ack latency", fmt.Sprintf("p50 %s, p99 %s, p99.9 %s, max %s",
			showSeconds(r.Latency.P50), showSeconds(r.Latency.P99), showSeconds(r.Latency.P999), showSeconds(r.Latency.Max)))
		t.row("read", rate(r.Read))
		t.row("on disk", showSize(r.DiskBytes))
	})
}

func showSeconds(seconds float64) string { return humanize.SIWithDigits(seconds, 1, "s") }

func parseBenchSize(text string) (int, error) {
	size, err := protocol.ParseSize(text)
	if err == nil && (size < load.MinSize || size > protocol.MaxPayload) {
		err = fmt.Errorf("it must be from %d bytes to 1GiB", load.MinSize)
	}
	return int(size), err
}

func parseBenchDuration(text string) (time.Duration, error) {
	period, err := parsePeriod(text)
	if period > 24*time.Hour {
		err = errors.New("it must be at most 1d")
	}
	return period, err
}
