package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
)

func BenchmarkKeyedBacklog(b *testing.B) {
	const count = 2_000_000
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	client, err := imago.Dial(b.Context(), imagotest.Start(b).Addr)
	check(err)
	defer client.Close()
	producer, err := client.NewProducer(b.Context(), "t", imago.ProducerConfig{})
	check(err)
	m := imago.Message{Payload: make([]byte, 128)}
	for i := range count {
		m.Key, m.Tag = fmt.Append(m.Key[:0], "key", i), fmt.Append(m.Tag[:0], "tag", i%100)
		check(producer.Send(b.Context(), m, nil))
	}
	check(producer.Close(b.Context()))

	find := func() {
		found, err := client.Find(b.Context(), "t", imago.Query{Key: fmt.Sprint("key", rand.IntN(count))})
		if check(err); len(found) != 1 {
			b.Fatalf("found %d messages", len(found))
		}
	}
	find() // which starts the indexing of what upkeep has left
	b.Run("find", func(b *testing.B) {
		for b.Loop() {
			find()
		}
	})
	for name, tags := range map[string][]string{"all": nil, "one in a hundred": {"tag7"}, "none": {"other"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				reader, err := client.NewReader(b.Context(), "t", 0, imago.ReaderConfig{Drain: true, Filter: imago.Filter{Tags: tags}})
				check(err)
				for _, err := range reader.All(b.Context()) {
					check(err)
				}
				reader.Close()
			}
			b.ReportMetric(count*float64(b.N)/b.Elapsed().Seconds(), "scanned/s")
		})
	}
}

func BenchmarkDelayLateness(b *testing.B) {
	client, err := imago.Dial(b.Context(), imagotest.Start(b).Addr)
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	producer, err := client.NewProducer(b.Context(), "t", imago.ProducerConfig{})
	if err != nil {
		b.Fatal(err)
	}
	reader, err := client.NewReader(b.Context(), "t", 0, imago.ReaderConfig{})
	if err != nil {
		b.Fatal(err)
	}
	start := time.Now().Add(200 * time.Millisecond).Truncate(time.Millisecond)
	due := func(i int) time.Time { return start.Add(time.Duration(i) * time.Millisecond) }
	for _, i := range rand.Perm(b.N) {
		if err := producer.Send(b.Context(), imago.Message{Due: imago.At(due(i))}, nil); err != nil {
			b.Fatal(err)
		}
	}
	late := make([]time.Duration, b.N)
	for i := range late {
		if _, err := reader.Next(b.Context()); err != nil {
			b.Fatal(err)
		}
		late[i] = time.Since(due(i))
	}
	slices.Sort(late)
	b.ReportMetric(late[b.N*99/100].Seconds()*1000, "p99-ms")
}
