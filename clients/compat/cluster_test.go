package compat

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/conf"
)

// awaitRoute returns once one client's messages reach another's subscriptions so far.
func awaitRoute(from, to *run) {
	inbox := nats.NewInbox()
	to.serveEcho(inbox)
	await.Until(from.T, "the brokers are linked", func() bool { return errorOf(from.nc.Request(inbox, nil, time.Second)) == nil })
}

// TestCluster has a shard a, which holds every partition 0, with a master and a replica, and a shard b.
func TestCluster(t *testing.T) {
	t.Parallel()
	defer catch(t)
	zooKeeper := must(zktest.Start())
	t.Cleanup(func() { _ = zooKeeper.Close() })
	root := zooKeeper.Root()
	var brokers []*imagotest.Broker
	for i, shard := range []string{"a", "a", "b"} {
		b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
			c.Cluster = &conf.Cluster{ZooKeeper: []string{zooKeeper.Addr()}, Root: root, BrokerID: i + 1, Shard: shard, SessionTimeout: 10 * time.Second}
		}))
		await.Until(t, "the broker is ready", func() bool { return b.Node.Cluster().Ready() == nil })
		brokers = append(brokers, b)
	}
	for _, scenario := range []struct {
		name string
		play func(master, replica, other *run)
	}{
		{"core", playCoreAcrossBrokers},
		{"streams", func(_, replica, other *run) { playStreamsAcrossAHandover(replica, other, brokers[0]) }},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			defer catch(t)
			clients := []*run{dial(t, brokers[0].Addr), dial(t, brokers[1].Addr), dial(t, brokers[2].Addr)}
			for i, from := range clients {
				awaitRoute(from, clients[(i+1)%3])
				awaitRoute(from, clients[(i+2)%3])
			}
			scenario.play(clients[0], clients[1], clients[2])
		})
	}
}

func playCoreAcrossBrokers(a, b, c *run) {
	const count = 300
	clients := []*run{a, b, c}
	var workers, watchers []*nats.Subscription
	for _, r := range clients {
		workers = append(workers, must(r.nc.QueueSubscribeSync("job.*", "q")))
		watchers = append(watchers, must(r.nc.SubscribeSync("job.>")), must(r.nc.SubscribeSync("*.x")))
		awaitRoute(c, r)
	}
	for range count {
		check(c.nc.Publish("job.x", nil))
	}
	total := 0
	for i, r := range clients {
		awaitRoute(c, r)
		share := len(r.received(workers[i]))
		total += share
		c.note(share > 0, len(r.received(watchers[2*i])), len(r.received(watchers[2*i+1])))
	}
	c.note(total)
	c.expect("true 300 300", "true 300 300", "true 300 300", "300")

	a.serveEcho("service")
	awaitRoute(c, a)
	c.note(string(must(c.nc.Request("service", []byte("hi"), patience)).Data))
	c.expect("hi")
	a.nc.Close()
	await.Until(c.T, "the service is known to be gone", func() bool {
		return errorOf(c.nc.Request("service", nil, 100*time.Millisecond)) == nats.ErrNoResponders //nolint:errorlint // it is never wrapped
	})
}

func playStreamsAcrossAHandover(replica, other *run, master *imagotest.Broker) {
	r := other
	s := r.stream("s.a", "s.b", "s.c", "s.d")
	check(s.Purge(r.ctx, jetstream.WithPurgeSequence(2)))
	c := must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c", AckWait: time.Hour}))
	must(replica.nc.Request(r.fetch(c, 1)[0].Reply(), nil, patience))
	must(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "F", MaxBytes: 1500, Discard: jetstream.DiscardNew}))
	for range 2 {
		r.note(errorOf(r.js.Publish(r.ctx, "F", make([]byte, 1000))))
	}
	for info := range r.js.ListStreams(r.ctx).Info() {
		r.note(info.Config.Name, info.State.Msgs, info.State.Consumers)
	}
	r.expect("s.b 2 map[] S {1 2} 1 2", "<nil>", "error 503 10077", "F 1 0", "S 3 1")

	messages := must(c.Messages(jetstream.PullHeartbeat(500 * time.Millisecond)))
	defer messages.Stop()
	next := func() {
		m, err := messages.Next(jetstream.NextContext(r.ctx))
		for err != nil && r.ctx.Err() == nil { // a missed heartbeat
			m, err = messages.Next(jetstream.NextContext(r.ctx))
		}
		check(must(m, err).DoubleAck(r.ctx))
		r.note(string(m.Data()))
	}
	next()
	next()
	master.Stop()
	for i := 5; i <= 6; i++ {
		must(r.js.Publish(r.ctx, "s.e", fmt.Append(nil, i)))
		next()
	}
	r.note(must(s.Info(r.ctx)).State.FirstSeq)
	r.expect("3", "4", "5", "6", "2")
}
