package engine_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/process"
)

// doomedConn breaks in the middle of a write, once it has sent its allowance.
type doomedConn struct {
	net.Conn
	allowance int
}

func (c *doomedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.allowance)])
	if c.allowance -= n; n < len(p) {
		c.Close()
		return n, net.ErrClosed
	}
	return n, err
}

func TestSoakCutsAndKillsStoreAndDeliverEachMessageOnce(t *testing.T) {
	count, kills := 40_000, 4
	if os.Getenv("IMAGO_SOAK") == "1" {
		count, kills = 1_000_000, 25
	}
	for name, due := range map[string]time.Duration{"at once": 0, "delayed": 20 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			broker := process.Start(t, process.Options{})
			var dials atomic.Uint64
			client, err := imago.Dial(t.Context(), broker.Addr, imago.WithTimeout(5*time.Minute),
				imago.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := new(net.Dialer).DialContext(ctx, network, addr)
					return &doomedConn{conn, 1000 + rand.New(rand.NewPCG(dials.Add(1), 0)).IntN(1<<20)}, err
				}))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			producer, err := client.NewProducer(t.Context(), "t", imago.ProducerConfig{BufferBytes: 256 << 10})
			if err != nil {
				t.Fatal(err)
			}
			random, payload := rand.New(rand.NewPCG(1, 0)), make([]byte, 64)
			for number := range count {
				binary.LittleEndian.PutUint64(payload, uint64(number))
				if err := producer.Send(t.Context(), imago.Message{Payload: payload, Due: imago.After(due)}, nil); err != nil {
					t.Fatal(err)
				}
				if random.IntN(count/kills) == 0 || number == count/2 {
					broker.Restart()
				}
			}
			// The last message shows that no copy follows the others.
			binary.LittleEndian.PutUint64(payload, uint64(count))
			if err := producer.Flush(t.Context()); err != nil {
				t.Fatal(err)
			}
			broker.Restart()
			if _, err := producer.Publish(t.Context(), imago.Message{Payload: payload, Due: imago.After(due)}); err != nil {
				t.Fatal(err)
			}

			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			reader, err := client.NewReader(ctx, "t", 0, imago.ReaderConfig{})
			if err != nil {
				t.Fatal(err)
			}
			for number := range uint64(count + 1) {
				if record, err := reader.Next(ctx); err != nil || binary.LittleEndian.Uint64(record.Payload) != number {
					t.Fatalf("in the place of message %d came %+v and %v", number, record, err)
				}
			}
		})
	}
}
