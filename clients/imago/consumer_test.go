package imago_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imago/idcache"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

var errHandler = errors.New("the handler failed")

func join(t testing.TB, client *imago.Client, config imago.ConsumerConfig) *imago.Consumer {
	t.Helper()
	if config.From == nil {
		config.From = new(imago.FromFirst())
	}
	consumer, err := client.NewConsumer(t.Context(), "t", "g", config)
	must(t, err)
	return consumer
}

// start runs a consumer until the function returned is called, or the test ends.
func start(t *testing.T, consumer *imago.Consumer, handle func(context.Context, *imago.Delivery) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- consumer.Run(ctx, handle) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func awaitGroup(t *testing.T, client *imago.Client, holds func(protocol.GroupReport) bool) {
	t.Helper()
	await.Until(t, "the group's state", func() bool {
		report, err := client.Group(t.Context(), "t", "g")
		return err == nil && holds(report)
	})
}

func take(t *testing.T, consumer *imago.Consumer, want string) *imago.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	d, err := consumer.Next(ctx)
	must(t, err)
	if got := fmt.Sprintf("%s/%d", d.Payload, d.Attempt); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	return d
}

func counting(n int) (payloads []string) {
	for i := range n {
		payloads = append(payloads, strconv.Itoa(i))
	}
	return payloads
}

func TestFailuresAreRetriedInOrderAndThenDeadLettered(t *testing.T) {
	for _, mode := range []imago.Mode{imago.Ordered, imago.Shared} {
		for _, batches := range []bool{false, true} {
			client, p := open(t, 1, imago.ProducerConfig{Compression: imago.S2})
			must(t, client.UpdateTopic(t.Context(), "t", imago.MaxAttempts(3)))
			all := counting(300)
			sendAll(t, p, all)
			var done []string
			var failed, panics int
			handle := func(_ context.Context, d *imago.Delivery) error {
				if d.Offset == 100 {
					failed++
					panic("poison")
				}
				if d.Offset%7 == 0 && d.Attempt == 1 {
					return errHandler
				}
				done = append(done, string(d.Payload))
				return nil
			}
			consumer := join(t, client, imago.ConsumerConfig{Mode: mode, Drain: true, RetryInterval: time.Microsecond, OnNotice: func(n imago.Notice) {
				if n.Kind == imago.Panicked {
					panics++
				}
			}})
			if !batches {
				must(t, consumer.Run(t.Context(), handle))
			} else {
				must(t, consumer.RunBatches(t.Context(), func(ctx context.Context, batch []imago.Delivery) error {
					for i := range batch {
						if err := handle(ctx, &batch[i]); err != nil {
							return err
						}
						batch[i].Ack()
					}
					return nil
				}))
			}
			if all = slices.Delete(all, 100, 101); mode == imago.Shared {
				slices.Sort(all)
				slices.Sort(done)
			}
			wantEqual(t, done, all)
			if failed < 2 || failed > 3 || panics != failed {
				t.Errorf("the poison was tried %d times, with %d panics reported", failed, panics)
			}
			if n, err := client.RedriveGroup(t.Context(), "t", "g"); n != 1 || err != nil {
				t.Fatalf("redrove %d: %v", n, err)
			}
			take(t, join(t, client, imago.ConsumerConfig{}), "100/1")
		}
	}
}

func TestOneFailingMessageHoldsUpNoOtherPartition(t *testing.T) {
	client, p := open(t, 2, imago.ProducerConfig{Partitioner: func(m imago.Message, _ int) int { return len(m.Tag) }})
	publish(t, p, text("poison"))
	publish(t, p, text("behind it"))
	var others atomic.Int64
	start(t, join(t, client, imago.ConsumerConfig{RetryInterval: time.Hour}), func(_ context.Context, d *imago.Delivery) error {
		if d.Partition == 1 {
			others.Add(1)
			return nil
		}
		if d.Offset > 0 {
			t.Error("a message overtook one that awaits its retry")
		}
		return errHandler
	})
	awaitGroup(t, client, func(r protocol.GroupReport) bool { return r.Retrying == 1 })
	for range 10 {
		publish(t, p, imago.Message{Tag: []byte("1")})
	}
	await.Until(t, "the other partition", func() bool { return others.Load() == 10 })
}

func TestManualAnswers(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	sendAll(t, p, counting(5))
	consumer := join(t, client, imago.ConsumerConfig{})
	zero, one, two, three := take(t, consumer, "0/1"), take(t, consumer, "1/1"), take(t, consumer, "2/1"), take(t, consumer, "3/1")
	one.Ack()
	zero.Ack()
	two.NakAfter(0)
	take(t, consumer, "2/2")
	take(t, consumer, "3/1")
	three.Ack() // taken back, so it must not acknowledge the two that are held now
	must(t, consumer.Flush(t.Context()))
	must(t, consumer.Close(t.Context()))
	_, err := consumer.Next(t.Context())
	wantError(t, err, imago.ErrClosed)

	consumer = join(t, client, imago.ConsumerConfig{Drain: true})
	var rest []string
	for d, err := range consumer.All(t.Context()) {
		must(t, err)
		rest = append(rest, string(d.Payload))
		d.Ack()
	}
	wantEqual(t, rest, []string{"2", "3", "4"})
	_, err = consumer.Next(t.Context())
	wantError(t, err, io.EOF)
}

func TestSlowHandlerKeepsItsLeaseAndIsLetFinish(t *testing.T) {
	const lease = 600 * time.Millisecond
	client, p := open(t, 1, imago.ProducerConfig{})
	sendAll(t, p, counting(3))
	began, release := make(chan struct{}), make(chan struct{})
	consumer := join(t, client, imago.ConsumerConfig{Lease: lease})
	stop := start(t, consumer, func(ctx context.Context, _ *imago.Delivery) error {
		close(began)
		<-release
		return ctx.Err()
	})
	<-began
	awaitGroup(t, client, func(r protocol.GroupReport) bool {
		return time.Duration(r.LagTime) > 2*lease && r.Cursors[0].Member == consumer.Member()
	})
	time.AfterFunc(100*time.Millisecond, func() { close(release) })
	stop()
	take(t, join(t, client, imago.ConsumerConfig{}), "1/1")
}

func TestPrefetchKeepsToItsBound(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	sendAll(t, p, numbered(2000, 1000))
	consumer := join(t, client, imago.ConsumerConfig{FetchBytes: 10_000, BufferBytes: 30_000, Drain: true})
	for d, err := range consumer.All(t.Context()) {
		must(t, err)
		if d.Ack(); d.Offset%100 == 0 {
			must(t, consumer.Flush(t.Context()))
			if report, err := client.Group(t.Context(), "t", "g"); err != nil || report.InFlight > 40 {
				t.Fatalf("%d messages are held: %v", report.InFlight, err)
			}
		}
	}
}

func TestConsumerOutlivesItsBrokerAndTopic(t *testing.T) {
	broker := imagotest.Start(t)
	client := dial(t, broker.Addr)
	var recreated atomic.Int64
	consumer := join(t, client, imago.ConsumerConfig{From: new(imago.FromLast()), OnNotice: func(n imago.Notice) {
		if n.Kind == imago.TopicRecreated {
			recreated.Add(1)
		}
	}})
	pass := func(client *imago.Client, payload string) {
		p, err := client.NewProducer(t.Context(), "t", imago.ProducerConfig{})
		must(t, err)
		publish(t, p, text(payload))
		must(t, p.Close(t.Context()))
	}
	finish := func(want string) {
		take(t, consumer, want+"/1").Ack()
		must(t, consumer.Flush(t.Context()))
	}
	pass(client, "first")
	finish("first")
	broker.Restart()
	pass(client, "restarted")
	finish("restarted")
	must(t, client.DeleteTopic(t.Context(), "t"))
	pass(client, "recreated")
	finish("recreated")

	// The new folder has a message before the consumer can reach it.
	other := imagotest.Start(t)
	pass(dial(t, other.Addr), "wiped")
	other.Stop()
	broker.Restart(imagotest.WithConfig(func(c *conf.Config) { c.Data = other.Config.Data }))
	finish("wiped")
	if broker.Stop(); recreated.Load() != 2 {
		t.Fatalf("%d new topics were reported", recreated.Load())
	}
}

func TestSeekVoidsWhatAConsumerHasFetched(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	sendAll(t, p, counting(2))
	consumer := join(t, client, imago.ConsumerConfig{})
	take(t, consumer, "0/1").Ack()
	stale := take(t, consumer, "1/1")
	must(t, consumer.Flush(t.Context()))
	must(t, client.SeekGroup(t.Context(), "t", "g", imago.Seek{To: imago.FromFirst(), Partition: new(0)}))
	take(t, consumer, "0/1")
	take(t, consumer, "1/1")
	stale.Ack()
	wantError(t, consumer.Flush(t.Context()), imago.ErrFenced)
	awaitGroup(t, client, func(r protocol.GroupReport) bool { return r.Lag == 2 })
}

func TestIDCacheSkipsWhatWasHandled(t *testing.T) {
	for _, batches := range []bool{false, true} {
		client, p := open(t, 1, imago.ProducerConfig{})
		must(t, client.UpdateTopic(t.Context(), "t", imago.DedupeWindow(0)))
		for _, id := range []string{"a", "b", "b", "a", "c"} {
			publish(t, p, imago.Message{ID: []byte(id)})
		}
		cache, err := idcache.NewLRU(10)
		must(t, err)
		var tried []string
		handle := func(_ context.Context, d *imago.Delivery) error {
			if tried = append(tried, d.ID()); len(tried) == 1 {
				return errHandler
			}
			return nil
		}
		consumer := join(t, client, imago.ConsumerConfig{IDCache: cache, Drain: true, RetryInterval: time.Microsecond})
		if !batches {
			must(t, consumer.Run(t.Context(), handle))
		} else {
			must(t, consumer.RunBatches(t.Context(), func(ctx context.Context, batch []imago.Delivery) (err error) {
				for i := range batch {
					err = errors.Join(err, handle(ctx, &batch[i]))
				}
				return err
			}))
		}
		wantEqual(t, tried, []string{"a", "a", "b", "c"})
		awaitGroup(t, client, func(r protocol.GroupReport) bool { return r.Lag == 0 })
	}
}

func TestConsumerRefusals(t *testing.T) {
	client, _ := open(t, 1, imago.ProducerConfig{})
	join(t, client, imago.ConsumerConfig{Mode: imago.Broadcast, Member: "a", Filter: imago.Filter{Tags: []string{"x"}}})
	for i, c := range []struct {
		config imago.ConsumerConfig
		want   error
	}{
		{imago.ConsumerConfig{Member: "a"}, imago.ErrConflict},
		{imago.ConsumerConfig{Member: "b", Mode: imago.Shared}, imago.ErrConflict},
		{imago.ConsumerConfig{Member: "b", Filter: imago.Filter{Tags: []string{"y"}}}, imago.ErrConflict},
		{imago.ConsumerConfig{Member: "b", Filter: imago.Filter{Where: "("}}, imago.ErrBadFilter},
		{imago.ConsumerConfig{Member: "b c"}, imago.ErrBadName},
		{imago.ConsumerConfig{Mode: imago.Broadcast}, imago.ErrSyntax},
		{imago.ConsumerConfig{}, imago.ErrSyntax},
		{imago.ConsumerConfig{Member: "b", Lease: 1}, imago.ErrSyntax},
		{imago.ConsumerConfig{Member: "b", Concurrency: -1}, imago.ErrSyntax},
		{imago.ConsumerConfig{Member: "b", FetchCount: 1 << 20}, imago.ErrTooLarge},
	} {
		if _, err := client.NewConsumer(t.Context(), "t", "g", c.config); !errors.Is(err, c.want) {
			t.Errorf("case %d gave %v, want %v", i, err, c.want)
		}
	}
}

func BenchmarkConsume(b *testing.B) {
	for _, c := range []struct {
		mode imago.Mode
		keys int
	}{{imago.Ordered, 0}, {imago.Shared, 0}, {imago.Shared, 10_000}} {
		b.Run(fmt.Sprintf("%s/keys=%d", c.mode, c.keys), func(b *testing.B) {
			client, p := open(b, 1, imago.ProducerConfig{})
			m := imago.Message{Payload: make([]byte, 128)}
			for i := range b.N {
				if c.keys > 0 {
					m.Key = strconv.AppendInt(m.Key[:0], int64(i%c.keys), 10)
				}
				if err := p.Send(b.Context(), m, nil); err != nil {
					b.Fatal(err)
				}
			}
			must(b, p.Flush(b.Context()))
			b.ReportAllocs()
			b.ResetTimer()
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			left := b.N
			must(b, join(b, client, imago.ConsumerConfig{Mode: c.mode}).Run(ctx, func(context.Context, *imago.Delivery) error {
				if left--; left == 0 {
					stop()
				}
				return nil
			}))
		})
	}
}

func ExampleConsumer_Run() {
	client := withOrders("invoices")
	defer client.Close()

	consumer, err := client.NewConsumer(ctx, "invoices", "billing", imago.ConsumerConfig{From: new(imago.FromFirst()), Drain: true})
	check(err)
	check(consumer.Run(ctx, func(_ context.Context, d *imago.Delivery) error {
		fmt.Printf("%s\n", d.Payload)
		return nil // an error has the message tried again
	}))
	// Output:
	// A17 placed
	// B20 placed
	// A17 paid
}
