package compat

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/imagomq/imago/clients/imagotest/await"
)

func TestConsumerLifecycle(t *testing.T) {
	compare(t, func(r *run) {
		s, config := r.stream("s.a"), jetstream.ConsumerConfig{Durable: "c"}
		r.note(errorOf(s.UpdateConsumer(r.ctx, config)), errorOf(s.Consumer(r.ctx, "c")))
		made := must(s.CreateConsumer(r.ctx, config)).CachedInfo().Config
		r.note(made.Name, made.Durable, made.AckPolicy, made.AckWait, made.MaxDeliver, made.MaxWaiting, made.MaxAckPending, made.InactiveThreshold)
		r.note(errorOf(s.CreateConsumer(r.ctx, config)))
		config.AckWait = time.Hour
		r.note(errorOf(s.CreateConsumer(r.ctx, config)), must(s.UpdateConsumer(r.ctx, config)).CachedInfo().Config.AckWait)
		config.DeliverPolicy = jetstream.DeliverNewPolicy
		r.note(errorOf(s.UpdateConsumer(r.ctx, config)))
		for name := range s.ConsumerNames(r.ctx).Name() {
			r.note(name)
		}
		for info := range s.ListConsumers(r.ctx).Info() {
			r.note(info.Stream, info.Name, info.NumPending)
		}

		c := must(s.Consumer(r.ctx, "c"))
		r.fetch(c, 1)
		waiting := must(c.Fetch(1, jetstream.FetchMaxWait(patience)))
		await.Until(r.T, "the pull waits", func() bool { return must(c.Info(r.ctx)).NumWaiting == 1 })
		r.note(s.DeleteConsumer(r.ctx, "c"), s.DeleteConsumer(r.ctx, "c"))
		r.take(waiting, nil)

		must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{InactiveThreshold: 500 * time.Millisecond}))
		await.Until(r.T, "the idle consumer is deleted", func() bool { return must(s.Info(r.ctx)).State.Consumers == 0 })
	})
}

func TestAcks(t *testing.T) {
	compare(t, func(r *run) {
		c := must(r.stream("s.a", "s.b", "s.c", "s.d", "s.e").CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c", AckWait: time.Hour}))
		r.noteProgress(c)
		got := r.fetch(c, 4)
		r.noteProgress(c)
		must(dial(r.T, r.addr).nc.Request(got[0].Reply(), nil, patience))
		for i, answer := range []string{"-NAK", "+TERM", "+WPI"} {
			must(r.nc.Request(got[i+1].Reply(), []byte(answer), patience))
		}
		r.noteProgress(c)
		again := r.fetch(c, 2)
		check(again[0].NakWithDelay(20 * time.Millisecond))
		check(again[1].DoubleAck(r.ctx))
		check(r.fetch(c, 1)[0].DoubleAck(r.ctx))
		check(got[3].DoubleAck(r.ctx))
		r.noteProgress(c)
		r.take(c.FetchNoWait(1))
	})
}

func TestAckWaitAndMaxDeliver(t *testing.T) {
	compare(t, func(r *run) {
		c := must(r.stream("s.a").CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c", AckWait: 50 * time.Millisecond, MaxDeliver: 3}))
		r.fetch(c, 3)
		r.take(c.Fetch(1, jetstream.FetchMaxWait(300*time.Millisecond)))
		await.Until(r.T, "the message is given up", func() bool { return must(c.Info(r.ctx)).NumAckPending == 0 })
	})
}

func TestAckPoliciesAndMaxAckPending(t *testing.T) {
	compare(t, func(r *run) {
		s := r.stream("s.a", "s.b", "s.c", "s.d", "s.e")
		all := must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "all", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: 3}))
		got := r.fetch(all, 3)
		r.take(all.Fetch(1, jetstream.FetchMaxWait(100*time.Millisecond)))
		check(got[1].DoubleAck(r.ctx))
		r.noteProgress(all)
		r.fetch(all, 2)
		none := must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "none", AckPolicy: jetstream.AckNonePolicy}))
		r.fetch(none, 2)
		r.noteProgress(none)

		// One at a time keeps the order, also past a message that awaits its retry.
		serial := must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "serial", MaxAckPending: 1, AckWait: time.Hour}))
		check(r.fetch(serial, 1)[0].NakWithDelay(100 * time.Millisecond))
		check(r.fetch(serial, 1)[0].Ack())
		r.fetch(serial, 1)
		check(s.Purge(r.ctx, jetstream.WithPurgeKeep(1)))
		r.fetch(serial, 1)
	})
}

func TestFiltersAndDeliverPolicies(t *testing.T) {
	compare(t, func(r *run) {
		s := r.stream("s.a", "s.a.x", "s.b.x", "s.ab", "s.a.x.y", `s.'"\.x`, "s.(+", "s.a")
		past := time.Now().Add(-time.Hour)
		var consumers []jetstream.Consumer
		for _, config := range []jetstream.ConsumerConfig{
			{FilterSubject: "s.a"}, {FilterSubject: "s.a.>"}, {FilterSubject: "s.*"}, {FilterSubject: "s.*.x"}, {FilterSubject: "*.(+"},
			{FilterSubject: `s.'"\.*`}, {FilterSubjects: []string{"s.ab", "s.b.*"}}, {FilterSubject: "s.none"},
			{DeliverPolicy: jetstream.DeliverLastPolicy}, {DeliverPolicy: jetstream.DeliverLastPolicy, FilterSubject: "s.*.x"},
			{DeliverPolicy: jetstream.DeliverNewPolicy}, {DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 7},
			{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &past},
		} {
			config.InactiveThreshold = time.Hour
			consumers = append(consumers, must(s.CreateConsumer(r.ctx, config)))
		}
		must(r.js.Publish(r.ctx, "s.b.x", nil))
		for i, c := range consumers {
			r.note("consumer", i, c.CachedInfo().NumPending)
			r.take(c.FetchNoWait(20))
		}
	})
}

func TestPullStatuses(t *testing.T) {
	compare(t, func(r *run) {
		must(r.stream("s.a", "s.b", "s.c").CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c", MaxWaiting: 1, MaxRequestBatch: 10}))
		// pull notes what comes, up to the first status.
		pull := func(consumer, request string) {
			inbox := must(r.nc.SubscribeSync(nats.NewInbox()))
			check(r.nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.S."+consumer, inbox.Subject, []byte(request)))
			m, err := inbox.NextMsg(patience)
			for ; err == nil && m.Header == nil; m, err = inbox.NextMsg(patience) {
				r.note(m.Subject)
			}
			if errors.Is(err, nats.ErrNoResponders) {
				r.note(err)
			} else {
				r.note(request, must(m, err).Header)
			}
		}
		pull("missing", "1")
		pull("c", `{"batch":11}`)
		pull("c", `{"batch":2,"max_bytes":5}`)
		pull("c", `{"batch":1,"max_bytes":1000}`)
		pull("c", `{"batch":5,"expires":500000000}`)
		pull("c", `{"batch":1,"no_wait":true}`)
		pull("c", `{"expires":1000,"idle_heartbeat":900}`)
		pull("c", `{"batch":1,"expires":60000000000,"idle_heartbeat":20000000}`)
		pull("c", "1")
	})
}

func TestConsumeOrderedAndTheOlderAPI(t *testing.T) {
	compare(t, func(r *run) {
		const count = 1500
		s := r.stream()
		for range count {
			must(r.js.PublishAsync("s.a", []byte("x")))
		}
		<-r.js.PublishAsyncComplete()
		for _, c := range []jetstream.Consumer{
			must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c"})), must(s.OrderedConsumer(r.ctx, jetstream.OrderedConsumerConfig{})),
		} {
			// nats.go skips a pull if it is still sending the last, and finds that out by a missed heartbeat. It then
			// makes an ordered consumer anew, so that one's own sequence is not the same in every run.
			messages := must(c.Messages(jetstream.PullMaxBytes(10_000), jetstream.PullHeartbeat(5*time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(false)))
			for range count {
				m := must(messages.Next(jetstream.NextContext(r.ctx)))
				meta := must(m.Metadata())
				if meta.Consumer != "c" {
					meta.Sequence.Consumer = 0
				}
				r.note(meta.Sequence, m.Ack())
			}
			messages.Stop()
		}
		sub := must(must(r.nc.JetStream(nats.MaxWait(patience))).PullSubscribe("s.a", "old"))
		for _, m := range must(sub.Fetch(2)) {
			r.note(m.Subject, must(m.Metadata()).Sequence, m.AckSync())
		}
	})
}
