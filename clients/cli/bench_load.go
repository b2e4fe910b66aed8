package cli

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
)

// publish returns how long the load took to store, and a sample of the waits for an ack.
func (o *benchOptions) publish(ctx context.Context, cmd *cobra.Command, topic string, messages *load.Load) (time.Duration, []time.Duration, error) {
	producers := make([]*imago.Producer, o.producers)
	for i := range producers {
		client, err := dial(ctx, cmd)
		if err != nil {
			return 0, nil, err
		}
		defer client.Close()
		if producers[i], err = client.NewProducer(ctx, topic, imago.ProducerConfig{}); err != nil {
			return 0, nil, err
		}
	}
	acks := &ackTimes{progress: newProgress("messages stored", true)}
	defer func() { _ = acks.progress.Finish() }()

	began := time.Now()
	if o.duration > 0 {
		defer time.AfterFunc(o.duration, messages.Stop).Stop()
	}
	senders, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, messages.Stop)()
	for i, producer := range producers {
		share := o.count / o.producers
		if i < o.count%o.producers {
			share++
		}
		senders.Go(func() error { return keepInFlight(ctx, producer, messages.Sender(share), o.inFlight, acks) })
	}
	err := senders.Wait()
	return time.Since(began), acks.sample, err
}

// keepInFlight sends the messages in runs of a sixteenth of the window, or less. The next run waits
// until there is room for all of it, and one ack in each is timed.
func keepInFlight(ctx context.Context, producer *imago.Producer, sender *load.Sender, window int, acks *ackTimes) error {
	run := min(max(window/16, 1), 256)
	runs := make(chan struct{}, window/run)
	var failed atomic.Bool
	for m := sender.Next(); m != nil && !failed.Load(); {
		select {
		case runs <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		// A producer's callbacks run one at a time, and a short last run never needs its room back.
		left, began := run, time.Now()
		acked := func(_ imago.Receipt, err error) {
			if err != nil {
				failed.Store(true)
			}
			if left--; left == run-1 {
				acks.add(time.Since(began), run)
			}
			if left == 0 {
				<-runs
			}
		}
		for i := 0; i < run && m != nil; i, m = i+1, sender.Next() {
			if err := producer.Send(ctx, *m, acked); err != nil {
				return err
			}
		}
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	return ctx.Err()
}

// ackTimes keeps an even sample of bounded size.
type ackTimes struct {
	progress *progressbar.ProgressBar

	mu     sync.Mutex
	sample []time.Duration
	seen   int
}

func (a *ackTimes) add(wait time.Duration, messages int) {
	const most = 1 << 20
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen++; a.seen <= most {
		a.sample = append(a.sample, wait)
	} else if i := rand.N(a.seen); i < most {
		a.sample[i] = wait
	}
	_ = a.progress.Add(messages)
}

// readBack returns how long it took to read and check the topic.
func readBack(ctx context.Context, client *imago.Client, topic string, messages *load.Load) (time.Duration, error) {
	progress := newProgress("messages verified", true)
	defer func() { _ = progress.Finish() }()
	began, checker := time.Now(), messages.Checker()
	err := load.Read(ctx, client, topic, imago.ReaderConfig{Drain: true}, func(partition int, payload []byte) error {
		if checker.Count()%1024 == 0 {
			_ = progress.Set(checker.Count())
		}
		return checker.Check(partition, payload)
	})
	if err != nil {
		return 0, err
	}
	return time.Since(began), checker.Complete()
}
