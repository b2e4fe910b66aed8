package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/protocol"
)

// JetStream takes bulk publishes in three ways, and which is fastest depends on its settings.
var (
	stockClient = natsClient{send: (*natsClient).sendAsync, fetch: (*natsClient).pull}
	fastClient  = natsClient{send: (*natsClient).sendFast, fetch: (*natsClient).push, batches: true}
	batchClient = natsClient{send: (*natsClient).sendAtomic, fetch: (*natsClient).push, batches: true}

	jetStream             = stockClient.on("JetStream", 1, "")
	jetStreamFast         = fastClient.on("JetStream, fast batches", 1, "")
	jetStreamAlways       = stockClient.on("JetStream always", 1, "sync_interval: always")
	jetStreamAlwaysAtomic = batchClient.on("JetStream always, atomic batches", 1, "sync_interval: always")
	jetStreamR3           = stockClient.on("JetStream R3", replicas, "")
	jetStreamR3Fast       = fastClient.on("JetStream R3, fast batches", replicas, "")
)

const (
	// natsWindow is how many messages are in flight either way. More is no faster.
	natsWindow = 4000
	// atomicBatch is the largest atomic batch that the server takes.
	atomicBatch = 1000
)

// natsClient is nats.go, with a way to publish in bulk and a way to read a backlog.
type natsClient struct {
	send    func(*natsClient, context.Context, func() feed) error
	fetch   func(*natsClient, context.Context, int, sink) error
	batches bool // the stream allows them

	js         jetstream.JetStream
	replicated bool
}

// on makes a system of this client and so many servers.
func (c natsClient) on(name string, replicas int, setting string) *system {
	return &system{name, "jetstream", func(r *run, _ int) (*servers, error) {
		s, err := startNATS(r, replicas, setting)
		if err != nil {
			return nil, err
		}
		return s, r.await(func() error { return c.createStream(r.ctx, s) })
	}, c.connect}
}

func startNATS(r *run, replicas int, setting string) (*servers, error) {
	s, routes := new(servers), []string{}
	for range replicas {
		p, err := r.newProcess()
		route, failure := freeAddr()
		if err := cmp.Or(err, failure); err != nil {
			return nil, err
		}
		s.nodes, routes = append(s.nodes, p), append(routes, route)
	}
	for i, p := range s.nodes {
		config := fmt.Sprintf("server_name: %q\nlisten: %q\njetstream {\nstore_dir: data\n%s\n}\n", strings.ReplaceAll(p.addr, ".", "_"), p.addr, setting)
		if replicas > 1 {
			config += fmt.Sprintf("cluster {name: bench, listen: %q, routes: [\"nats://%s\"]}\n", routes[i], strings.Join(routes, `", "nats://`))
		}
		if err := r.launch(p, "nats.conf", config, "nats-server", "--config"); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (c natsClient) connect(_ context.Context, s *servers) (conn, error) {
	c.replicated = len(s.nodes) > 1
	return &c, c.dial(s.addrs())
}

// dial prefers the first address: that of the stream's leader, which saves a hop.
func (c *natsClient) dial(addrs []string) error {
	nc, err := nats.Connect(strings.Join(addrs, ","), nats.DontRandomize(), nats.ReconnectWait(10*time.Millisecond))
	if err != nil {
		return err
	}
	c.js, err = jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(window))
	return err
}

func (c *natsClient) close() { c.js.Conn().Close() }

func (c natsClient) createStream(ctx context.Context, s *servers) error {
	if err := c.dial(s.addrs()); err != nil {
		return err
	}
	defer c.close()
	// A cluster that has no leader yet does not answer.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	stream, err := c.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: topic, Subjects: []string{topic}, Replicas: len(s.nodes),
		AllowAtomicPublish: c.batches, AllowBatchPublish: c.batches,
	})
	if err == nil && len(s.nodes) > 1 && !s.putFirst(strings.ReplaceAll(stream.CachedInfo().Cluster.Leader, "_", ".")) {
		return errors.New("the stream has no leader")
	}
	return err
}

func natsMessage(m *protocol.Message) *nats.Msg {
	msg := &nats.Msg{Subject: topic, Data: m.Payload}
	if len(m.ID) > 0 {
		msg.Header = nats.Header{jetstream.MsgIDHeader: {string(m.ID)}}
	}
	return msg
}

// publish retries a message that has an id often, so that a stall is the servers' and not the client's.
func (c *natsClient) publish(ctx context.Context, m *protocol.Message) error {
	if !c.replicated || len(m.ID) == 0 {
		_, err := c.js.PublishMsg(ctx, natsMessage(m))
		return err
	}
	for {
		try, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		_, err := c.js.PublishMsg(try, natsMessage(m), jetstream.WithRetryWait(10*time.Millisecond))
		if cancel(); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

func (c *natsClient) bulk(ctx context.Context, open func() feed) error { return c.send(c, ctx, open) }

// sendAsync keeps a ring of futures. The client holds on to a payload until its ack.
func (c *natsClient) sendAsync(ctx context.Context, open func() feed) (err error) {
	futures, payloads := make([]jetstream.PubAckFuture, natsWindow), make([][]byte, natsWindow)
	next, slot := open(), 0
	for m := next(); m != nil; m, slot = next(), (slot+1)%natsWindow {
		if err := awaitFuture(ctx, futures[slot]); err != nil {
			return err
		}
		msg := natsMessage(m)
		payloads[slot] = append(payloads[slot][:0], m.Payload...)
		msg.Data = payloads[slot]
		if futures[slot], err = c.js.PublishMsgAsync(msg); err != nil {
			return err
		}
	}
	for _, future := range futures {
		err = cmp.Or(err, awaitFuture(ctx, future))
	}
	return err
}

func awaitFuture(ctx context.Context, future jetstream.PubAckFuture) error {
	if future == nil {
		return nil
	}
	select {
	case <-future.Ok():
		return nil
	case err := <-future.Err():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sendFast sends one fast-ingest batch, which the server acknowledges a range at a time.
func (c *natsClient) sendFast(ctx context.Context, open func() feed) error {
	const acks = 4
	batch, err := jetstreamext.NewFastPublisher(c.js, jetstreamext.FastPublishFlowControl{Flow: natsWindow / 2, MaxOutstandingAcks: acks})
	if err != nil {
		return err
	}
	next, count := open(), 0
	for m := next(); m != nil; m, count = next(), count+1 {
		if _, err := batch.AddMsg(natsMessage(m)); err != nil {
			return err
		}
	}
	if count > 0 {
		_, err = batch.Close(ctx)
	}
	return err
}

// sendAtomic keeps several atomic batches in flight, each of which costs the server few syncs.
func (c *natsClient) sendAtomic(ctx context.Context, open func() feed) error {
	var senders errgroup.Group
	for range natsWindow / atomicBatch {
		senders.Go(func() (err error) {
			for next, more := open(), true; more && err == nil; {
				more, err = c.commitBatch(ctx, next)
			}
			return err
		})
	}
	return senders.Wait()
}

func (c *natsClient) commitBatch(ctx context.Context, next feed) (more bool, err error) {
	batch, err := jetstreamext.NewBatchPublisher(c.js, jetstreamext.BatchFlowControl{AckFirst: false})
	for err == nil {
		switch m := next(); {
		case m == nil && batch.Size() == 0:
			return false, nil
		case m == nil:
			_, err = batch.Close(ctx)
			return false, err
		case batch.Size() == atomicBatch-1:
			_, err = batch.CommitMsg(ctx, natsMessage(m))
			return true, err
		default:
			err = batch.AddMsg(natsMessage(m))
		}
	}
	return false, err
}

func (c *natsClient) read(ctx context.Context, each sink) error {
	stream, err := c.js.Stream(ctx, topic)
	if err != nil || stream.CachedInfo().State.Msgs == 0 {
		return err
	}
	return c.fetch(c, ctx, int(stream.CachedInfo().State.Msgs), each)
}

// push reads with an ordered push consumer, which the server drives.
func (c *natsClient) push(ctx context.Context, count int, each sink) error {
	js, err := c.js.Conn().JetStream()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	subscription, err := js.Subscribe(topic, func(msg *nats.Msg) {
		if count--; ctx.Err() == nil {
			if err := each(0, msg.Data); err != nil || count == 0 {
				end(cmp.Or(err, errEnough))
			}
		}
	}, nats.OrderedConsumer())
	if err != nil {
		return err
	}
	<-ctx.Done()
	return errors.Join(unlessEnough(context.Cause(ctx)), subscription.Unsubscribe())
}

func (c *natsClient) pull(ctx context.Context, count int, each sink) error {
	return c.pullWith(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}, count, each)
}

func (c *natsClient) consume(ctx context.Context, g group, count int, each sink) error {
	config := jetstream.ConsumerConfig{Durable: g.name, AckPolicy: jetstream.AckAllPolicy, MaxAckPending: window}
	if g.shared {
		config.AckPolicy = jetstream.AckExplicitPolicy
	}
	return c.pullWith(ctx, config, count, each)
}

// pullWith acknowledges as seldom as the policy allows.
func (c *natsClient) pullWith(ctx context.Context, config jetstream.ConsumerConfig, count int, each sink) error {
	consumer, err := c.js.CreateConsumer(ctx, topic, config)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	pulling, err := consumer.Consume(func(msg jetstream.Msg) {
		err := each(0, msg.Data())
		switch count--; {
		case err != nil || config.AckPolicy == jetstream.AckNonePolicy:
		case count == 0:
			err = msg.DoubleAck(ctx)
		case config.AckPolicy == jetstream.AckExplicitPolicy || count%(natsWindow/4) == 0:
			err = msg.Ack()
		}
		if err != nil || count == 0 {
			end(cmp.Or(err, errEnough))
		}
	}, jetstream.PullMaxMessages(natsWindow))
	if err != nil {
		return err
	}
	<-ctx.Done()
	closed := pulling.Closed()
	pulling.Stop()
	<-closed
	return unlessEnough(context.Cause(ctx))
}
