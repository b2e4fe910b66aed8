package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

// traffic is clients that publish and consume until finish.
type traffic struct {
	*history
	pace time.Duration // between a publisher's bursts

	publishing, consuming         context.Context
	stopPublishing, stopConsuming context.CancelFunc
	publishers, consumers         sync.WaitGroup
}

const burst = 4

// newTraffic creates the topic, with so many partitions on each shard.
func newTraffic(c *cluster, partitions int) *traffic {
	c.t.Helper()
	tr := &traffic{history: newHistory(c), pace: 20 * time.Millisecond}
	tr.resume()
	c.t.Cleanup(tr.consumers.Wait)
	c.t.Cleanup(tr.publishers.Wait)
	last := c.brokers[len(c.brokers)-1] // which knows every shard
	client := c.client(last)
	await.Until(c.t, "the topic is created", func() bool {
		_, err := client.CreateTopic(c.t.Context(), topic, imago.PartitionsPerShard(partitions))
		return err == nil
	})
	for _, b := range c.brokers {
		client := c.client(b)
		await.Until(c.t, "the topic is known", func() bool {
			_, err := client.Do(c.t.Context(), imago.Request{Verb: protocol.TopicRoute, Args: []string{topic}})
			return err == nil
		})
		client.Close()
	}
	return tr
}

// resume lets clients be added, as after finish.
func (tr *traffic) resume() {
	tr.publishing, tr.stopPublishing = context.WithCancel(tr.cluster.t.Context())
	tr.consuming, tr.stopConsuming = context.WithCancel(tr.cluster.t.Context())
}

func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// keyFor spreads a publisher's messages over a few keys of its own, or none if it has no name.
func keyFor(name string) string {
	if name == "" {
		return ""
	}
	return name + strconv.Itoa(rand.IntN(32))
}

// produce runs a Go producer.
func (tr *traffic) produce(name string, seeds ...*broker) {
	t := tr.cluster.t
	producer, err := tr.cluster.client(seeds...).NewProducer(t.Context(), topic, imago.ProducerConfig{})
	must(t, err)
	tr.publishers.Go(func() {
		defer producer.Close(t.Context()) // each outcome is in the history
		for rest(tr.publishing, tr.pace) {
			for range burst {
				key := keyFor(name)
				payload := tr.nextPayload(key)
				done := func(r imago.Receipt, err error) { tr.published(payload, place{r.Partition, r.Offset}, err) }
				if err := producer.Send(t.Context(), imago.Message{Key: []byte(key), Payload: []byte(payload)}, done); err != nil {
					done(imago.Receipt{}, err)
				}
			}
		}
	})
}

// consume runs a Go member of a group.
func (tr *traffic) consume(group string, mode imago.Mode, seeds ...*broker) {
	t := tr.cluster.t
	tr.addGroup(group)
	config := imago.ConsumerConfig{Mode: mode, From: new(imago.FromFirst())}
	consumer, err := tr.cluster.client(seeds...).NewConsumer(t.Context(), topic, group, config)
	must(t, err)
	tr.consumers.Go(func() {
		err := consumer.Run(tr.consuming, func(_ context.Context, d *imago.Delivery) error {
			tr.handled(group, string(d.Payload), place{d.Partition, d.Offset})
			return nil
		})
		if err != nil && tr.consuming.Err() == nil {
			tr.problem("the member of %s gave up: %v", group, err)
		}
	})
}

// follow runs a Go reader of one partition, which may stand in on a replica.
func (tr *traffic) follow(partition int, seeds ...*broker) {
	t := tr.cluster.t
	reader, err := tr.cluster.client(seeds...).NewReader(t.Context(), topic, partition, imago.ReaderConfig{})
	must(t, err)
	tr.consumers.Go(func() {
		defer reader.Close()
		for next := uint64(0); ; next++ {
			record, err := reader.Next(tr.consuming)
			if tr.consuming.Err() != nil {
				return
			} else if err != nil || record.Offset != next {
				tr.problem("the reader of partition %d expected offset %d, and got %v, %v", partition, next, record, err)
				return
			}
			tr.handled("", string(record.Payload), place{partition, next})
		}
	})
}

// textConn is a plain client's connection, on which a failure is no fault of the test.
type textConn struct {
	net.Conn
	replies *protocol.ReplyReader
}

func (c textConn) next() (*protocol.Frame, error) {
	for {
		if f, err := c.replies.Next(); err != nil || f.Verb != protocol.Greeting {
			return f, err
		}
	}
}

// converse calls talk with a connection to any of the brokers, and again each time that it returns.
func (tr *traffic) converse(ctx context.Context, brokers []*broker, talk func(textConn)) func() {
	var addrs []string
	for _, b := range brokers {
		addrs = append(addrs, b.Addr)
	}
	return func() {
		for rest(ctx, tr.pace) {
			if conn, err := net.Dial("tcp", addrs[rand.IntN(len(addrs))]); err == nil {
				stop := context.AfterFunc(tr.cluster.t.Context(), func() { conn.Close() })
				talk(textConn{conn, protocol.NewReplyReader(conn)})
				stop()
				conn.Close()
			}
		}
	}
}

// pub runs a text publisher, which pipelines each burst and repeats nothing.
func (tr *traffic) pub(name string, via ...*broker) {
	tr.publishers.Go(tr.converse(tr.publishing, via, func(conn textConn) {
		for broken := error(nil); broken == nil && rest(tr.publishing, tr.pace); {
			var payloads []string
			requests := ""
			for range burst {
				key, option := keyFor(name), ""
				if key != "" {
					option = " key=" + key
				}
				payloads = append(payloads, tr.nextPayload(key))
				requests += "PUB " + topic + option + " :" + payloads[len(payloads)-1] + "\n"
			}
			_, broken = fmt.Fprint(conn, requests)
			for _, payload := range payloads {
				var f *protocol.Frame
				if broken == nil {
					f, broken = conn.next()
				}
				switch {
				case broken != nil:
					tr.published(payload, place{}, &protocol.Error{Code: protocol.Unavailable, Text: broken.Error(), MaybeStored: true})
				case f.Err != nil:
					tr.published(payload, place{}, new(*f.Err))
				default:
					o := f.Operands()
					tr.published(payload, place{int(o.Uint("partition")), o.Uint("offset")}, nil)
				}
			}
		}
	}))
}

// take runs a text member of a group, with the verb PULL or SUB.
func (tr *traffic) take(verb, group string, via ...*broker) {
	tr.addGroup(group)
	request := verb + " " + topic + " " + group + " from=first wait=200ms\n"
	tr.consumers.Go(tr.converse(tr.consuming, via, func(conn textConn) {
		defer context.AfterFunc(tr.consuming, func() { conn.Close() })()
		fmt.Fprint(conn, request)
		for acks := ""; ; {
			f, err := conn.next()
			switch {
			case err != nil:
				return
			case f.Verb == protocol.Msg:
				o := f.Operands()
				at := place{o.Partition(1), o.Arg(2, 1<<62)}
				tr.handled(group, string(f.Payload), at)
				if acks += fmt.Sprintf("ACK %s %s %d %d\n", topic, group, at.partition, at.offset); verb == "SUB" {
					fmt.Fprint(conn, acks)
					acks = ""
				}
			case f.Err != nil && f.Err.Code != protocol.Fenced && f.Err.Code != protocol.NotHeld:
				return
			case f.Err == nil && verb == "PULL" && hasCount(f):
				fmt.Fprint(conn, acks+request)
				acks = ""
			}
		}
	}))
}

func hasCount(f *protocol.Frame) bool {
	o := f.Operands()
	return o.Has("count")
}

// finish stops the traffic once every group has had every message, and checks the history. Every broker
// must be running.
func (tr *traffic) finish() {
	c := tr.cluster
	c.t.Helper()
	tr.stopPublishing()
	tr.publishers.Wait()
	shards := map[string][]*broker{}
	for _, b := range c.brokers {
		shards[b.shard] = c.in(b.shard)
	}
	for shard := range shards {
		c.awaitCalm(shard)
	}
	client := c.client(c.brokers...)
	tr.awaitDelivered(c.readAll(client))
	tr.stopConsuming()
	tr.consumers.Wait()
	tr.checkStored(c.readAll(client))
	for _, brokers := range shards {
		c.awaitIdentical(brokers, false)
	}
}
