package compat

import (
	"bytes"
	"testing"

	"github.com/nats-io/nats.go"
)

// received lists what has reached a subscription, once the server has answered all before.
func (r *run) received(sub *nats.Subscription) (messages []string) {
	r.flush()
	for count, _, _ := sub.Pending(); count > 0; count-- {
		m := must(sub.NextMsg(patience))
		messages = append(messages, m.Subject+"|"+m.Reply+"|"+string(m.Data))
	}
	return messages
}

func (r *run) serveEcho(subject string) {
	must(r.nc.Subscribe(subject, func(m *nats.Msg) { check(m.RespondMsg(&nats.Msg{Header: m.Header, Data: m.Data})) }))
	r.flush()
}

func TestWildcardsAndOddSubjects(t *testing.T) {
	compare(t, func(r *run) {
		var subs []*nats.Subscription
		for _, pattern := range []string{"a", "a.*", "a.>", "*.b", "*", "a.*.c", "a*", "@1", ":x.>", `k="v"`, "é.ü", "5"} {
			subs = append(subs, must(r.nc.SubscribeSync(pattern)))
		}
		for _, subject := range []string{"a", "a.b", "a.c", "a.b.c", "b.b", "a*", "@1", ":x.y", `k="v"`, "é.ü", "5"} {
			for _, reply := range []string{"", "@2", ":text", "7"} {
				check(r.nc.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: []byte("PING\r\n")}))
			}
		}
		for _, sub := range subs {
			r.note(sub.Subject, r.received(sub))
		}
	})
}

func TestQueueGroupsEchoAndUnsubscribe(t *testing.T) {
	compare(t, func(r *run) {
		quiet := dial(r.T, r.addr, nats.NoEcho())
		own := must(quiet.nc.SubscribeSync("job.x"))
		a, b := must(r.nc.QueueSubscribeSync("job.*", "q")), must(r.nc.QueueSubscribeSync("job.x", "q"))
		other, few, gone := must(r.nc.QueueSubscribeSync("job.>", "p")), must(r.nc.SubscribeSync("job.x")), must(r.nc.SubscribeSync("job.x"))
		check(few.AutoUnsubscribe(3))
		check(gone.Unsubscribe())
		r.flush()
		for range 200 {
			check(quiet.nc.Publish("job.x", nil))
		}
		r.note(len(quiet.received(own)))
		forA, forB := len(r.received(a)), len(r.received(b))
		r.note(forA+forB, forA > 0, forB > 0, len(r.received(other)), len(r.received(few)), r.nc.Stats().InMsgs)
	})
}

func TestRequestsHeadersAndLargePayloads(t *testing.T) {
	compare(t, func(r *run) {
		r.serveEcho("echo")
		asker, payload := dial(r.T, r.addr), bytes.Repeat([]byte("\x00\r\n\xff"), 200_000)
		answer := must(asker.nc.RequestMsg(&nats.Msg{Subject: "echo", Header: nats.Header{"A": {"1", "2"}, "b": {"x: y"}}, Data: payload}, patience))
		r.note(answer.Header, bytes.Equal(answer.Data, payload))
		r.note(errorOf(asker.nc.Request("nobody", nil, patience)))
	})
}
