package imago_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

// inBubble runs a test on a fake cluster with a fake clock.
func inBubble(t *testing.T, shards string, test func(t *testing.T, c *fakeCluster)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFakeCluster(t, strings.Split(shards, "")...)) })
}

// keyFor finds a key that hashes to a partition among n.
func keyFor(partition, n int) string {
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); protocol.KeySlot([]byte(key), n) == partition {
			return key
		}
	}
}

func TestRetriesStoreEachMessageOnceAndInOrder(t *testing.T) {
	for seed := range uint64(8) {
		inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			faults := []fault{{cut: true}, {refuse: protocol.DiskFull.Errorf("full")}, {slow: time.Millisecond}, {}, {}, {}, {}, {}}
			c.onRequest(func(string, *protocol.Frame) fault { return faults[random.IntN(len(faults))] })
			p := c.producer(imago.ProducerConfig{})
			payloads := numbered(100, 50<<10)
			var offsets, want []uint64
			for i, payload := range payloads {
				want = append(want, uint64(i))
				must(t, p.Send(t.Context(), text(payload), func(r imago.Receipt, _ error) { offsets = append(offsets, r.Offset) }))
			}
			must(t, p.Close(t.Context()))
			wantEqual(t, c.payloads(0), payloads)
			wantEqual(t, offsets, want)
		})
	}
}

func TestARefusedBatchFailsAloneAndFlushReportsItOnce(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.onRequest(func(_ string, request *protocol.Frame) fault {
			if protocol.Batch(request.Payload).Origin().Sequence == 2 {
				return fault{refuse: protocol.TooLarge.Errorf("no")}
			}
			return fault{slow: time.Millisecond}
		})
		p := c.producer(imago.ProducerConfig{})
		payloads := numbered(5, 200<<10)
		sendAll(t, p, payloads)
		err := p.Flush(t.Context())
		if wantError(t, err, imago.ErrTooLarge); imago.MaybeStored(err) {
			t.Errorf("%v: a refusal is not stored", err)
		}
		must(t, p.Flush(t.Context()))
		wantEqual(t, c.payloads(0), slices.Delete(payloads, 1, 2))
	})
}

func TestKeyedMessagesWaitForTheirShardAndThenFail(t *testing.T) {
	for name, test := range map[string]struct {
		fault       fault
		cause       error
		maybeStored bool
	}{
		"refused":     {fault{refuse: protocol.DiskFull.Errorf("full")}, imago.ErrDiskFull, false},
		"uncommitted": {fault{refuse: &protocol.Error{Code: protocol.Unavailable, MaybeStored: true}}, imago.ErrUnavailable, true},
		"silent":      {fault{slow: time.Hour}, imago.ErrConnection, true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, "ab", func(t *testing.T, c *fakeCluster) {
				c.onRequest(always("a:1", test.fault))
				p := c.producer(imago.ProducerConfig{DeliveryTimeout: 3 * time.Second})
				_, err := p.Publish(t.Context(), keyed(keyFor(0, 2), "x"))
				if wantError(t, err, imago.ErrTimeout, test.cause); imago.MaybeStored(err) != test.maybeStored {
					t.Errorf("%v: want MaybeStored %v", err, test.maybeStored)
				}
				wantEqual(t, c.payloads(1), nil)

				c.onRequest(nil)
				_, err = p.Publish(t.Context(), keyed(keyFor(0, 2), "y"))
				must(t, err)
				wantEqual(t, c.payloads(0), []string{"y"})
			})
		})
	}
}

func TestKeylessMessagesLeaveAFailingShard(t *testing.T) {
	for name, f := range map[string]fault{
		"refuses": {refuse: protocol.DiskFull.Errorf("full")},
		"silent":  {slow: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, "ab", func(t *testing.T, c *fakeCluster) {
				c.onRequest(always("a:1", f))
				p := c.producer(imago.ProducerConfig{})
				payloads := numbered(4, 0)
				for _, payload := range payloads {
					_, err := p.Publish(t.Context(), text(payload))
					must(t, err)
				}
				wantEqual(t, c.payloads(1), payloads)
			})
		})
	}
}

func TestAKeylessBatchTriesThreeShards(t *testing.T) {
	inBubble(t, "abcde", func(t *testing.T, c *fakeCluster) {
		tried := map[string]bool{}
		c.onRequest(func(broker string, _ *protocol.Frame) fault {
			tried[broker] = true
			return fault{refuse: protocol.DiskFull.Errorf("full")}
		})
		_, err := c.producer(imago.ProducerConfig{DeliveryTimeout: time.Second}).Publish(t.Context(), text("x"))
		if wantError(t, err, imago.ErrTimeout, imago.ErrDiskFull); len(tried) != 3 {
			t.Errorf("tried %v", tried)
		}
	})
}

func TestACopyOnAnotherShardKeepsItsID(t *testing.T) {
	inBubble(t, "ab", func(t *testing.T, c *fakeCluster) {
		c.onRequest(always("a:1", fault{cut: true}))
		p := c.producer(imago.ProducerConfig{})
		for len(c.payloads(0)) == 0 {
			_, err := p.Publish(t.Context(), text("x"))
			must(t, err)
		}
		c.onRequest(nil)
		onA, onB := drain(t, c.client(), "t", 0, imago.ReaderConfig{}), drain(t, c.client(), "t", 1, imago.ReaderConfig{})
		wantEqual(t, []string{onA[0].ID()}, []string{onB[len(onB)-1].ID()})
	})
}

func TestFailoverStoresNoCopy(t *testing.T) {
	for name, f := range map[string]fault{"killed": {cut: true}, "paused": {slow: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, "ab", func(t *testing.T, c *fakeCluster) {
				c.onRequest(always("a:1", f))
				p := c.producer(imago.ProducerConfig{DeliveryTimeout: 10 * time.Second})
				payloads := numbered(6, 200<<10)
				sendAll(t, p, payloads)
				time.Sleep(time.Second)
				c.change(func() { c.route.Brokers["a"] = protocol.ShardRoute{Master: "a:2"} })
				must(t, p.Close(t.Context()))
				stored := append(c.payloads(0), c.payloads(1)...)
				slices.Sort(stored)
				wantEqual(t, stored, payloads)
			})
		})
	}
}

func TestTheClientOutlivesItsSeedAndFindsANewShard(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		p := c.producer(imago.ProducerConfig{})
		_, err := p.Publish(t.Context(), text("x"))
		must(t, err)
		c.kill("seed:1")
		c.change(func() {
			c.route.Shards = []string{"a", "b"}
			c.route.Brokers["b"] = protocol.ShardRoute{Master: "b:1"}
		})
		c.announce()
		for range 4 {
			_, err := p.Publish(t.Context(), text("x"))
			must(t, err)
			time.Sleep(100 * time.Millisecond)
		}
		if len(c.payloads(1)) == 0 {
			t.Error("the new shard got nothing")
		}
	})
}

func TestAnIdleProducerDoesNotCreateItsTopicAgain(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.onRequest(always("a:1", fault{slow: time.Millisecond}))
		_, err := c.producer(imago.ProducerConfig{}).Publish(t.Context(), text("x"))
		must(t, err)
		c.announce()
		time.Sleep(time.Second)
		wantEqual(t, []int{c.count("seed:1 TOPIC ROUTE"), c.count("create")}, []int{2, 1})
	})
}

func TestRespreadKeepsEachKeysOrder(t *testing.T) {
	inBubble(t, "abab", func(t *testing.T, c *fakeCluster) {
		c.route.Keyed = []int{0, 1}
		c.onRequest(always("b:1", fault{slow: 300 * time.Millisecond}))
		p := c.producer(imago.ProducerConfig{Compression: imago.S2})
		c.change(func() { c.route.Keyed, c.route.KeyVersion = []int{3, 2, 1}, 2 })

		want := map[int][]string{}
		receipts := make([]imago.Receipt, 400)
		for i := range receipts {
			key := strconv.Itoa(i % 7)
			partition, payload := c.route.PartitionFor([]byte(key)), fmt.Sprint(key, ":", i)
			want[partition] = append(want[partition], payload)
			must(t, p.Send(t.Context(), keyed(key, payload), func(r imago.Receipt, _ error) { receipts[i] = r }))
			time.Sleep(time.Millisecond)
		}
		must(t, p.Close(t.Context()))
		byKey := func(a, b string) int { return int(a[0]) - int(b[0]) }
		for partition := range 4 {
			got := c.payloads(partition)
			slices.SortStableFunc(got, byKey)
			slices.SortStableFunc(want[partition], byKey)
			wantEqual(t, got, want[partition])
		}
		for i, r := range receipts {
			wantEqual(t, []string{c.payloads(r.Partition)[r.Offset]}, []string{fmt.Sprint(i%7, ":", i)})
		}
	})
}

func TestARetiredPartitionFailsOnlyWhatWasPinnedToIt(t *testing.T) {
	inBubble(t, "ab", func(t *testing.T, c *fakeCluster) {
		hashed, pinned := c.producer(imago.ProducerConfig{}), c.producer(imago.ProducerConfig{Partitioner: imago.ToPartition(0)})
		c.kill("a:1")
		c.change(func() { c.route.Shards[0], c.route.Keyed, c.route.KeyVersion = protocol.Retired, []int{1}, 2 })
		_, err := pinned.Publish(t.Context(), text("pinned"))
		wantError(t, err, imago.ErrNoPartition)
		_, err = hashed.Publish(t.Context(), keyed(keyFor(0, 2), "hashed"))
		must(t, err)
		wantEqual(t, c.payloads(1), []string{"hashed"})
	})
}

func TestAFullBufferBlocksUntilTheContextEndsOrThereIsRoom(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		release := make(chan struct{})
		c.onRequest(always("a:1", fault{hold: release}))
		p := c.producer(imago.ProducerConfig{BufferBytes: 1000})
		payloads := numbered(2, 5000)
		sendAll(t, p, payloads[:1])
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, p.Send(ctx, text("dropped"), nil), context.DeadlineExceeded)

		time.AfterFunc(time.Second, func() { close(release) })
		sendAll(t, p, payloads[1:])
		must(t, p.Close(t.Context()))
		wantEqual(t, c.payloads(0), payloads)
	})
}

func TestCancellingAndClosingLeaveNoOneWaiting(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.onRequest(always("a:1", fault{slow: time.Hour}))
		p := c.producer(imago.ProducerConfig{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := p.Publish(ctx, text("x"))
		if wantError(t, err, context.DeadlineExceeded); !imago.MaybeStored(err) {
			t.Errorf("%v: the batch is in flight", err)
		}
		var outcome error
		must(t, p.Send(t.Context(), text("y"), func(_ imago.Receipt, err error) { outcome = err }))
		wantError(t, p.Close(ctx), context.DeadlineExceeded)
		wantError(t, outcome, imago.ErrClosed)
		wantError(t, p.Send(t.Context(), text("z"), nil), imago.ErrClosed)
	})
}

func TestBlockedGoroutinesShareBatches(t *testing.T) {
	inBubble(t, strings.Repeat("a", 256), func(t *testing.T, c *fakeCluster) {
		const goroutines, each = 64, 20
		c.onRequest(always("a:1", fault{slow: time.Millisecond}))
		p := c.producer(imago.ProducerConfig{})
		var publishers sync.WaitGroup
		for range goroutines {
			publishers.Go(func() {
				for range each {
					if _, err := p.Publish(t.Context(), text("x")); err != nil {
						t.Error(err)
					}
				}
			})
		}
		publishers.Wait()
		if batches := c.count("a:1 BPUB"); batches > 2*each+1 {
			t.Errorf("%d messages took %d batches", goroutines*each, batches)
		}
	})
}

func TestKeysOverManyPartitionsMakeLargeBatches(t *testing.T) {
	inBubble(t, strings.Repeat("a", 256), func(t *testing.T, c *fakeCluster) {
		c.onRequest(always("a:1", fault{slow: time.Millisecond}))
		p := c.producer(imago.ProducerConfig{})
		for i := range 20_000 {
			must(t, p.Send(t.Context(), keyed(strconv.Itoa(i), "x"), nil))
		}
		must(t, p.Close(t.Context()))
		if batches := c.count("a:1 BPUB"); batches > 2*256 {
			t.Errorf("two rounds took %d batches", batches)
		}
	})
}
