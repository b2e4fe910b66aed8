package imago_test

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/imagomq/imago/clients/imago"
)

func TestSendAndNextAllocateNothingForAMessage(t *testing.T) {
	const messages = 100_000
	client, p := open(t, 1, imago.ProducerConfig{})
	ctx, m := t.Context(), imago.Message{Payload: make([]byte, 16)}
	allocations := testing.AllocsPerRun(1, func() {
		for range messages {
			if err := p.Send(ctx, m, func(imago.Receipt, error) {}); err != nil {
				t.Fatal(err)
			}
		}
		must(t, p.Flush(t.Context()))
		reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{})
		must(t, err)
		defer reader.Close()
		for range messages {
			if _, err := reader.Next(ctx); err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations > messages/10 {
		t.Errorf("client and broker made %v allocations for %d messages", allocations, messages)
	}
}

func BenchmarkSend(b *testing.B) {
	for _, partitions := range []int{1, 256} {
		b.Run(strconv.Itoa(partitions), func(b *testing.B) {
			_, p := open(b, partitions, imago.ProducerConfig{})
			ctx, m, key := b.Context(), imago.Message{Payload: make([]byte, 128)}, make([]byte, 0, 20)
			b.ResetTimer()
			for i := range b.N {
				if partitions > 1 {
					m.Key = strconv.AppendInt(key, int64(i%10_000), 10)
				}
				if err := p.Send(ctx, m, nil); err != nil {
					b.Fatal(err)
				}
			}
			must(b, p.Flush(ctx))
		})
	}
}

func BenchmarkSendAll(b *testing.B) {
	_, p := open(b, 1, imago.ProducerConfig{})
	messages := slices.Repeat([]imago.Message{{Payload: make([]byte, 128)}}, 256)
	b.ResetTimer()
	for left := b.N; left > 0; left -= len(messages) {
		_, err := p.SendAll(b.Context(), messages[:min(left, len(messages))])
		must(b, err)
	}
	must(b, p.Flush(b.Context()))
}

func BenchmarkPublish(b *testing.B) {
	_, p := open(b, 1, imago.ProducerConfig{})
	ctx, m := b.Context(), imago.Message{Payload: make([]byte, 128)}
	b.Run("1", func(b *testing.B) {
		for b.Loop() {
			if _, err := p.Publish(ctx, m); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("64", func(b *testing.B) {
		b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if _, err := p.Publish(ctx, m); err != nil {
					b.Error(err)
				}
			}
		})
	})
}

func BenchmarkRead(b *testing.B) {
	const backlog = 500_000
	client, p := open(b, 1, imago.ProducerConfig{})
	ctx, m := b.Context(), imago.Message{Payload: make([]byte, 128)}
	for range backlog {
		must(b, p.Send(ctx, m, nil))
	}
	must(b, p.Flush(ctx))
	for b.Loop() {
		reader, err := client.NewReader(ctx, "t", 0, imago.ReaderConfig{Drain: true})
		for err == nil {
			_, err = reader.Next(ctx)
		}
		if !errors.Is(err, io.EOF) {
			b.Fatal(err)
		}
		reader.Close()
	}
	b.ReportMetric(float64(b.N)*backlog/b.Elapsed().Seconds(), "msg/s")
}
