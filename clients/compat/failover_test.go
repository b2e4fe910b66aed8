package compat

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/cluster/zktest"
)

// startShard runs three broker processes, of which the first is the master.
func startShard(t *testing.T) (brokers []*process.Broker) {
	zooKeeper := must(zktest.Start())
	t.Cleanup(func() { _ = zooKeeper.Close() })
	for id := 1; id <= 3; id++ {
		config := fmt.Sprintf("cluster: {zookeeper: [%q], broker_id: %d, shard: a, session_timeout: 30s}", zooKeeper.Addr(), id)
		brokers = append(brokers, process.Start(t, process.Options{Config: config, Args: []string{"--listen", must(zktest.FreeAddr())}}))
	}
	await.Until(t, "the replicas are in sync", func() bool {
		status, _ := brokers[0].Command("cluster", "status").Output()
		return strings.Count(string(status), "in sync") == 2
	})
	return brokers
}

// TestClientsGoOnAcrossAKilledMaster has one client on the master, which must reconnect, and one on a
// replica. Each publishes with ids, repeating what gets no ack, and has a consumer of its own.
func TestClientsGoOnAcrossAKilledMaster(t *testing.T) {
	t.Parallel()
	defer catch(t)
	brokers := startShard(t)
	clients := []*run{dial(t, brokers[0].Addr+","+brokers[2].Addr, nats.DontRandomize()), dial(t, brokers[1].Addr)}
	awaitRoute(clients[0], clients[1])
	awaitRoute(clients[1], clients[0])
	stream := clients[1].stream()
	clients[0].serveEcho("service")

	var acked sync.Map // payload -> sequence
	var handled [2]sync.Map
	var published [2]atomic.Int64
	publishing, stop := context.WithCancel(t.Context())
	var publishers sync.WaitGroup
	defer publishers.Wait()
	defer stop()
	for i, r := range clients {
		var consumer jetstream.Consumer
		await.Until(t, "the broker knows the stream", func() bool {
			consumer, _ = r.js.CreateConsumer(r.ctx, "S", jetstream.ConsumerConfig{Durable: fmt.Sprint("c", i), AckWait: time.Second})
			return consumer != nil
		})
		defer must(consumer.Consume(func(m jetstream.Msg) {
			handled[i].Store(string(m.Data()), true)
			_ = m.Ack() // one that is lost brings the message again
		}, jetstream.PullHeartbeat(500*time.Millisecond))).Stop()
		publishers.Go(func() {
			for publishing.Err() == nil && r.ctx.Err() == nil {
				payload := fmt.Sprint(i, "/", published[i].Load())
				for r.ctx.Err() == nil {
					ctx, cancel := context.WithTimeout(r.ctx, time.Second)
					ack, err := r.js.Publish(ctx, "s."+strconv.Itoa(i), []byte(payload), jetstream.WithMsgID(payload))
					if cancel(); err == nil {
						acked.Store(payload, ack.Sequence)
						published[i].Add(1)
						break
					}
				}
			}
		})
	}
	awaitProgress := func() {
		for i := range clients {
			goal := published[i].Load() + 50
			await.Until(t, "messages are stored and handled", func() bool {
				_, ok := handled[i].Load(fmt.Sprint(i, "/", goal))
				return ok
			})
		}
	}

	awaitProgress()
	brokers[0].Kill()
	awaitProgress()
	await.Until(t, "the service that moved answers", func() bool { return errorOf(clients[1].nc.Request("service", nil, time.Second)) == nil })
	stop()
	publishers.Wait()

	r := clients[1]
	var sequences []uint64
	for payload, sequence := range acked.Range {
		sequences = append(sequences, sequence.(uint64))
		if stored := must(stream.GetMsg(r.ctx, sequence.(uint64))); string(stored.Data) != payload {
			t.Fatalf("%s was acknowledged as %d, which holds %s", payload, sequence, stored.Data)
		}
		await.Until(t, fmt.Sprint("both consumers have had ", payload), func() bool {
			_, first := handled[0].Load(payload)
			_, second := handled[1].Load(payload)
			return first && second
		})
	}
	if state := must(stream.Info(r.ctx)).State; state.Msgs != uint64(len(sequences)) || state.LastSeq != slices.Max(sequences) {
		t.Fatalf("%d messages were acknowledged, and the stream has %+v", len(sequences), state)
	}
}
