package compat

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func (r *run) noteStream(s jetstream.Stream) {
	info := must(s.Info(r.ctx))
	c, state := info.Config, info.State
	r.note(c.Name, c.Description, c.Subjects, c.Retention, c.Discard, c.MaxAge, c.MaxBytes, c.MaxMsgs, c.MaxMsgSize, c.Duplicates, c.Replicas)
	r.note(state.Msgs, state.FirstSeq, state.LastSeq, state.Consumers)
}

func TestStreamLifecycle(t *testing.T) {
	compare(t, func(r *run) {
		s := r.stream()
		r.noteStream(s)
		r.stream("s.a", "s.b")
		r.note(errorOf(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"other"}})))
		r.note(errorOf(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "T", Subjects: []string{"s.*.x"}})))
		r.note(errorOf(r.js.UpdateStream(r.ctx, jetstream.StreamConfig{Name: "T"})))
		r.noteStream(must(r.js.CreateOrUpdateStream(r.ctx, jetstream.StreamConfig{Name: "T", MaxAge: time.Minute})))
		r.noteStream(must(r.js.UpdateStream(r.ctx, jetstream.StreamConfig{Name: "S", Description: "d", Subjects: []string{"n.*"}, MaxBytes: 1 << 20})))
		for _, subject := range []string{"s.a", "S", "n.a", "T"} {
			r.note(r.js.Publish(r.ctx, subject, nil, jetstream.WithRetryAttempts(0)))
		}
		for name := range r.js.StreamNames(r.ctx).Name() {
			r.note(name)
		}
		for info := range r.js.ListStreams(r.ctx).Info() {
			r.note(info.Config.Name, info.State.Msgs)
		}
		r.note(r.js.StreamNameBySubject(r.ctx, "n.z"))
		r.note(must(r.js.AccountInfo(r.ctx)).Streams)
		r.note(r.js.DeleteStream(r.ctx, "S"), r.js.DeleteStream(r.ctx, "S"), errorOf(r.js.Stream(r.ctx, "S")))
	})
}

func TestPublishAcks(t *testing.T) {
	compare(t, func(r *run) {
		s := must(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, MaxMsgSize: 200}))
		live := must(r.nc.SubscribeSync("s.live"))
		for _, id := range []string{"a", "b", "a"} {
			r.note(r.js.Publish(r.ctx, "s.x", nil, jetstream.WithMsgID(id), jetstream.WithExpectStream("S")))
		}
		r.note(r.js.Publish(r.ctx, "s.x", nil, jetstream.WithExpectStream("T")))
		r.note(r.js.Publish(r.ctx, "s.x", make([]byte, 201)))
		check(r.nc.PublishMsg(&nats.Msg{Subject: "s.live", Data: []byte("core"), Header: nats.Header{"A": {"1", "2"}, "Nats-Subject": {"s.fake"}}}))
		r.note(r.received(live))

		var futures []jetstream.PubAckFuture
		for range 3000 {
			futures = append(futures, must(r.js.PublishAsync("s.bulk", []byte("x"))))
		}
		for _, future := range futures {
			select {
			case ack := <-future.Ok():
				r.note(ack.Sequence)
			case err := <-future.Err():
				r.Fatal(err)
			}
		}
		m := must(s.GetMsg(r.ctx, 3))
		r.note(m.Subject, m.Sequence, m.Header, string(m.Data), errorOf(s.GetMsg(r.ctx, 9999)))
	})
}

func TestPurgeAndFullStream(t *testing.T) {
	compare(t, func(r *run) {
		s := r.stream("s.a", "s.a", "s.a", "s.a", "s.a", "s.a")
		c := must(s.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "c"}))
		for _, options := range [][]jetstream.StreamPurgeOpt{{jetstream.WithPurgeSequence(3)}, {jetstream.WithPurgeKeep(2)}, nil} {
			check(s.Purge(r.ctx, options...))
			r.noteStream(s)
			r.note(must(c.Info(r.ctx)).NumPending)
		}
		r.note(r.js.Publish(r.ctx, "s.a", nil))
		r.fetch(c, 1)

		full := must(r.js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "F", MaxBytes: 2500, Discard: jetstream.DiscardNew}))
		for range 3 {
			r.note(r.js.Publish(r.ctx, "F", make([]byte, 1000)))
		}
		check(full.Purge(r.ctx))
		r.note(r.js.Publish(r.ctx, "F", make([]byte, 1000)))
	})
}
