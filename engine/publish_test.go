package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

func connect(t *testing.T, options ...imagotest.Option) (*imagotest.Broker, *telnet.Conn) {
	t.Helper()
	b := imagotest.Start(t, options...)
	return b, telnet.Dial(t, b.Addr)
}

func TestPublishAndReadByHand(t *testing.T) {
	b, c := connect(t)
	c.Play(`
		> PUB orders key=A17 tag=paid :first order, typed by hand
		+OK partition=0 offset=0 created=true
		> pub orders H.region="eu west" 5
		> hello
		+OK partition=0 offset=1
		> GET orders 0 0 max=1
		MSG orders 0 0 time=...Z key=A17 tag=paid 26
		first order, typed by hand
		+OK count=1 next=1 end=2`)
	b.Restart()
	telnet.Dial(t, b.Addr).Play(`
		> PUB orders :after the restart
		> GET orders 0 1
		+OK partition=0 offset=2
		MSG orders 0 1 time=...Z h.region="eu west" 5
		hello
		MSG orders 0 2 time=...Z 17
		after the restart
		+OK count=2 next=3 end=3
		> GET orders 0 last
		+OK count=0 next=3 end=3`)
}

func TestRefusalsKeepTheirPlaceAndStoreNothing(t *testing.T) {
	_, c := connect(t, imagotest.WithConfig(func(c *conf.Config) { c.Limits.MaxMessage = 1024 }))
	c.Play(`
		> PUB t :one
		> PUB t hello
		> PUB t colour=red 4
		> QUIT
		> PUB t/u :x
		> PUB t.dead :x
		> PUB t partition=1 :x
		> PUB t key=` + strings.Repeat("k", protocol.MaxKey+1) + ` :x
		> PUB t :` + strings.Repeat("x", 1025) + `
		> PUB t 1025
		> ` + strings.Repeat("x", 1025) + `
		> PUB t delay=5 :x
		> PUB t delay=1s at=2027-01-01T00:00:00Z :x
		> PUB t at=2999-01-01T00:00:00Z :x
		> BPUB t 0 4
		> junk
		> FROB
		> PING
		> PUB t :two
		+OK partition=0 offset=0 created=true
		-ERR syntax ...:text...
		-ERR syntax there is no option "colour"...
		-ERR bad_name ...
		-ERR bad_name ...
		-ERR no_partition ...
		-ERR too_large the key ...
		-ERR too_large the payload ...
		-ERR too_large the payload ...
		-ERR syntax for delay, ...
		-ERR syntax give delay or at...
		-ERR too_large the due time ...
		-ERR corrupt ...
		-ERR unknown_verb ...
		PONG
		+OK partition=0 offset=1
		> GET t 0 3
		-ERR out_of_range first=0 next=2 ...
		> GET t 0 soon
		-ERR syntax for the position, ...
		> GET nothing 0 0
		-ERR no_topic ...
		> QUIT
		+OK`)
	if rest := c.Rest(); rest != "" {
		t.Errorf("after QUIT came %q", rest)
	}
}

func TestHalfCloseGetsEveryReply(t *testing.T) {
	_, c := connect(t)
	const count = 50_000
	go func() {
		_, _ = c.Write([]byte(strings.Repeat("PUB t :line\n", count)))
		_ = c.CloseWrite()
	}()
	replies := strings.Split(strings.TrimSpace(c.Rest()), "\r\n")
	if len(replies) != count {
		t.Fatalf("got %d replies, want %d", len(replies), count)
	}
	for i, reply := range replies[1:] {
		if want := fmt.Sprintf("+OK partition=0 offset=%d", i+1); reply != want {
			t.Fatalf("got %q, want %q", reply, want)
		}
	}
}

func TestLongPollEndsAtTheFirstMessage(t *testing.T) {
	b, c := connect(t)
	c.Play(`
		> TOPIC CREATE t partitions=2
		+OK created=true
		> GET t 0 0 wait=1ms
		+OK count=0 next=0 end=0
		> @1 GET t 0 0 wait=1h
		> @2 GET t 1 0 wait=1h tag=wanted
		> PING
		PONG`)
	telnet.Dial(t, b.Addr).Play(`
		> PUB t partition=1 tag=other :no
		+OK partition=1 offset=0
		> PUB t partition=1 tag=wanted :yes
		+OK partition=1 offset=1`)
	c.Play(`
		@2 MSG t 1 1 time=... tag=wanted 3
		yes
		@2 +OK count=1 next=2 end=2`)
	telnet.Dial(t, b.Addr).Play("> TOPIC DELETE t\n+OK")
	c.Expect("@1 -ERR no_topic ...")
}

func TestKeysStayPutUntilRespread(t *testing.T) {
	_, c := connect(t)
	c.Play("> TOPIC CREATE t partitions=2\n+OK created=true")
	place := func(options string) (partitions []string) {
		for i := range 40 {
			reply := c.Ask("PUB t " + strings.ReplaceAll(options, "N", fmt.Sprint(i)) + " :x")[0]
			partitions = append(partitions, strings.Fields(reply)[1])
		}
		return partitions
	}
	before := place("key=kN")
	for i, got := range before {
		if want := fmt.Sprintf("partition=%d", protocol.KeySlot(fmt.Appendf(nil, "k%d", i), 2)); got != want {
			t.Errorf("key %d went to %s, want %s", i, got, want)
		}
	}
	c.Play("> TOPIC UPDATE t partitions=4\n+OK")
	if after := place("key=kN"); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("growth moved keys from %v to %v", before, after)
	}
	if keyless := fmt.Sprint(place("")); strings.Count(keyless, "partition=3") != 10 {
		t.Errorf("keyless messages went to %v", keyless)
	}
	c.Play("> TOPIC RESPREAD t\n+OK")
	if after := fmt.Sprint(place("key=kN")); !strings.Contains(after, "partition=3") {
		t.Errorf("after a respread keys went to %v", after)
	}
}

func TestRepeatedIDsAcrossRestartAndRetention(t *testing.T) {
	b, c := connect(t)
	c.Play(`
		> PUB t id=a :first
		> PUB t id=b :second
		> PUB t id=a :again
		+OK partition=0 offset=0 created=true
		+OK partition=0 offset=1
		+OK partition=0 offset=0 duplicate=true
		> TOPIC UPDATE t retention.age=1ms
		+OK`)
	await.Until(t, "the messages expire", func() bool { return strings.HasPrefix(c.Ask("GET t 0 1")[0], "-ERR out_of_range first=2 next=2 ") })
	b.Restart()
	telnet.Dial(t, b.Addr).Play(`
		> PUB t id=b :again
		+OK partition=0 offset=1 duplicate=true
		> PUB t id=c :third
		+OK partition=0 offset=2`)
}
