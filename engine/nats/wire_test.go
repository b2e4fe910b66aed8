package nats_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/disk/disktest"
	"github.com/imagomq/imago/engine/nats"
)

// client speaks NATS by hand. Its inbox is _INBOX.<user>.
type client struct {
	*telnet.Conn
	inbox string
}

func dial(t *testing.T, b *imagotest.Broker, user string) client {
	t.Helper()
	c := client{telnet.Dial(t, b.Addr), "_INBOX." + user}
	c.Send(fmt.Sprintf(`CONNECT {"verbose":false,"headers":true,"no_responders":true,"user":%q,"pass":"secret"}`+"\r\nSUB %s 0\r\n", user, c.inbox))
	c.sync()
	return c
}

func (c client) sync() { c.Play("> PING\nPONG") }

func (c client) request(subject, body string) {
	c.Send(fmt.Sprintf("PUB %s %s %d\r\n%s\r\n", subject, c.inbox, len(body), body))
}

// ask expects an answer of one line.
func (c client) ask(subject, body, want string) {
	c.request(subject, body)
	c.Expect("MSG " + c.inbox + " 0 ...")
	c.Expect(want)
}

func (c client) askWithHeader(subject, fields, want string) {
	header := "NATS/1.0\r\n" + fields + "\r\n\r\n"
	c.Send(fmt.Sprintf("HPUB %s %s %d %d\r\n%shi\r\n", subject, c.inbox, len(header), len(header)+2, header))
	c.Expect("MSG " + c.inbox + " 0 ...")
	c.Expect(want)
}

func (c client) createConsumer(stream, config, want string) {
	c.ask("$JS.API.CONSUMER.CREATE."+stream+".c", `{"stream_name":"`+stream+`","config":{"durable_name":"c","ack_policy":"explicit"`+config+`}}`, want)
}

const created = `...create_response","config":...`

func TestOnlyAFirstConnectSwitches(t *testing.T) {
	b := imagotest.Start(t)
	telnet.Dial(t, b.Addr).Play(`
		> PING
		> CONNECT {}
		PONG
		-ERR syntax CONNECT is for NATS clients...`)
	c := telnet.Dial(t, b.Addr)
	c.Play(`
		> connect {"imago_peer":"127.0.0.1:1"}
		+OK
		> sub a..b 1
		-ERR 'Invalid Subject'
		> sub a 1
		+OK
		> pub a 2
		> hi
		+OK
		MSG a 1 2
		hi
		> WANT a
		-ERR 'Unknown Protocol Operation'`)
	c.Rest()
}

func TestBadLinesCloseAsInNATS(t *testing.T) {
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) { c.Limits.MaxMessage = 1024 }))
	for line, want := range map[string]string{
		"PUB a 1025":                "Maximum Payload Violation",
		"PUB a :text":               "Unknown Protocol Operation",
		"PUB a 1\r\nxx":             "Unknown Protocol Operation",
		"HPUB a 3 2\r\nxx":          "Unknown Protocol Operation",
		strings.Repeat("x", 70_000): "Maximum Control Line Exceeded",
		"SUB " + strings.Repeat("x", nats.MaxSubject+1) + " 1": "Maximum Control Line Exceeded",
	} {
		c := dial(t, b, "me")
		c.Send(line + "\r\nPING\r\n")
		if got := c.Rest(); got != "-ERR '"+want+"'\r\n" {
			t.Errorf("%.20q got %q, want %s", line, got, want)
		}
	}
}

func TestSubscriptionsAreLimited(t *testing.T) {
	c := dial(t, imagotest.Start(t), "me")
	var lines strings.Builder
	for sid := 1; sid <= nats.MaxSubscriptions; sid++ {
		fmt.Fprintf(&lines, "SUB a %d\r\n", sid)
	}
	c.Send(lines.String())
	c.Play(`
		-ERR 'maximum subscriptions exceeded'
		> UNSUB 1
		> SUB b 1
		> PUB b 0
		> 
		MSG b 1 0`)
}

func TestSlowConsumerIsCutOff(t *testing.T) {
	b := imagotest.Start(t)
	slow, fast := dial(t, b, "slow"), dial(t, b, "fast")
	const size = 4 << 20
	message, sent := fmt.Sprintf("PUB %s %d\r\n%s\r\n", slow.inbox, size, make([]byte, size)), 0
	for ; sent < nats.MaxUnsent+8*size; sent += size {
		fast.Send(message)
	}
	fast.sync()
	if got, _ := io.Copy(io.Discard, io.LimitReader(slow, int64(sent))); got >= nats.MaxUnsent {
		t.Errorf("the broker kept %d bytes for a client that read nothing", got)
	}
}

func TestMessagesCrossOver(t *testing.T) {
	b := imagotest.Start(t)
	c, native := dial(t, b, "me"), telnet.Dial(t, b.Addr)
	native.Play(`
		> PUB shop.orders key=A tag=paid id=1 h.note="two\r\nlines" h.Nats-Subject="not one" :typed
		+OK ...`)
	c.askWithHeader("shop.orders", "Nats-Msg-Id: 1", `{"stream":"shop~orders","seq":1,"duplicate":true}`)
	c.askWithHeader("shop.orders", "Imago-Key: B\r\nImago-Tag: new\r\nNats-Msg-Id: 2\r\nA: 1\r\nA: 2", `{"stream":"shop~orders","seq":2}`)
	c.createConsumer("shop~orders", "", created)
	c.request("$JS.API.CONSUMER.MSG.NEXT.shop~orders.c", "")
	c.Play(`
		HMSG shop.orders 0 $JS.ACK.shop~orders.c.1.1.1....1 ...
		NATS/1.0
		Nats-Msg-Id: 1
		Imago-Key: A
		Imago-Tag: paid
		note: "two\r\nlines"
		Nats-Subject: not one`)
	native.Play(`
		> GET shop.orders 0 1
		MSG shop.orders 0 1 time=... key=B tag=new id=2 h.A=1 h.A=2 2
		hi
		+OK ...
		> GROUP INFO shop.orders c
		ROW {"topic":"shop.orders","name":"c","mode":"shared","lag":2,..."in_flight":1,...
		+OK`)
}

func TestWhatIsUnsupportedIsRefusedByName(t *testing.T) {
	b := imagotest.Start(t)
	c := dial(t, b, "me")
	for config, name := range map[string]string{
		`"retention":"workqueue"`: "workqueue", `"storage":"memory"`: "memory", `"mirror":{"name":"x"}`: "mirror",
		`"max_msgs":5`: "max_msgs", `"max_msgs_per_subject":1`: "max_msgs_per_subject", `"compression":"s2"`: "compression",
		`"subjects":["$KV.b.>"]`: "key-value", `"subjects":["$O.b.C.>"]`: "object", `"subjects":[">"]`: "overlaps",
		`"num_replicas":3`: "num_replicas", `"allow_rollup_hdrs":true`: "allow_rollup_hdrs", `"yet_to_come":1`: "yet_to_come",
	} {
		c.ask("$JS.API.STREAM.CREATE.S", "{"+config+"}", `..."error":...`+name+"...")
	}
	c.ask("$JS.API.STREAM.CREATE.S", "", created)
	for config, name := range map[string]string{
		`"deliver_subject":"x"`: "push", `"backoff":[1]`: "backoff", `"headers_only":true`: "headers_only", `"replay_policy":"original"`: "original",
		`"deliver_policy":"last_per_subject"`: "last_per_subject", `"ack_wait":1`: "ack_wait",
	} {
		c.createConsumer("S", ","+config, `..."error":...`+name+"...")
	}
	for _, name := range []string{"Nats-Expected-Last-Sequence", "Nats-Rollup", "Nats-TTL", "Nats-Batch-Id", "Nats-Schedule", "a=b"} {
		c.askWithHeader("S", name+": 1", `{"error":...`+name+"...")
	}
	c.askWithHeader("S", strings.Repeat("A: 1\r\n", 64)+"A: 1", `{"error":...65 headers...`)
	c.ask("$JS.API.STREAM.PURGE.S", `{"filter":"S"}`, `..."error":...filter...`)
	c.ask("$JS.API.STREAM.MSG.DELETE.S", "", `{"error":...MSG.DELETE...`)
	c.ask("$JS.API.STREAM.INFO.S", "", `..."messages":0,..."consumer_count":0...`)

	telnet.Dial(t, b.Addr).Play(`
		> TOPIC CREATE wide partitions=2
		+OK ...
		> PULL S c
		+OK ...`)
	c.createConsumer("wide", "", `..."error":...2 partitions...`)
	c.createConsumer("S", "", `..."error":...not a NATS consumer...`)
}

func TestALaterTopicTakesNoSubjectFromAStream(t *testing.T) {
	b := imagotest.Start(t)
	c := dial(t, b, "me")
	c.ask("$JS.API.STREAM.CREATE.S", `{"subjects":["s.*"]}`, created)
	telnet.Dial(t, b.Addr).Play("> PUB s.a :x\n+OK ...")
	c.ask("s.a", "", `{"stream":"S","seq":1}`)
}

func TestALateAckSparesALaterConsumerOfTheName(t *testing.T) {
	c := dial(t, imagotest.Start(t), "me")
	c.ask("$JS.API.STREAM.CREATE.S", "", created)
	c.ask("S", "one", `..."seq":1}`)
	c.createConsumer("S", "", created)
	c.ask("$JS.ACK.S.c.1.1.1.0.0", "+ACK", "")
	c.ask("$JS.API.CONSUMER.INFO.S.c", "", `..."num_pending":1,...`)
}

func TestRights(t *testing.T) {
	hash := credentials.Hash("secret")
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.Users = []conf.User{
			{Name: "root", PasswordHash: hash, Admin: []string{"*"}},
			{Name: "ann", PasswordHash: hash, Publish: []string{"open.*"}, Consume: []string{"open.*", "S"}, Admin: []string{"OWN"}},
		}
	}))
	stranger := telnet.Dial(t, b.Addr)
	stranger.Send("CONNECT {\"user\":\"ann\",\"pass\":\"wrong\"}\r\nPING\r\n")
	if got := stranger.Rest(); got != "-ERR 'Authorization Violation'\r\n" {
		t.Errorf("a wrong password got %q", got)
	}

	root, ann := dial(t, b, "root"), dial(t, b, "ann")
	root.ask("$JS.API.STREAM.CREATE.S", "", created)
	root.ask("$JS.API.STREAM.CREATE.T", `{"subjects":["open.t"]}`, created)
	ann.ask("$JS.API.STREAM.NAMES", "", `..."streams":["S"]...`)
	ann.ask("$JS.API.STREAM.DELETE.S", "", `..."code":403...admin right...`)
	ann.ask("$JS.API.STREAM.CREATE.OWN", `{"subjects":["closed.>"]}`, `..."code":403...`)
	ann.ask("S", "", `{"error":{"code":403...`)
	ann.Play(`
		-ERR 'Permissions Violation for Publish to "S"'
		> PUB closed 0
		> 
		-ERR 'Permissions Violation for Publish to "closed"'
		> PUB $JS.API.INFO closed 0
		> 
		-ERR 'Permissions Violation for Publish to "closed"'
		> PUB $JS.ACK.T.c.1.1.1.0.0 0
		> 
		-ERR 'Permissions Violation for Publish to "$JS.ACK.T...
		> SUB open.t q 1
		-ERR 'Permissions Violation for Subscription to "open.t" using queue "q"'
		> SUB > 2
		> SUB _INBOX.* 3
		> PING
		PONG`)
	root.Send("PUB closed 0\r\n\r\nPUB open.t 0\r\n\r\nPUB _INBOX.other 0\r\n\r\nPUB open.a 1\r\nx\r\n")
	ann.Play("MSG open.a 2 1\nx")

	root.createConsumer("S", "", created)
	ann.request("$JS.API.CONSUMER.MSG.NEXT.S.c", "")
	ann.sync()
	b.Config.Users = []conf.User{b.Config.Users[0], {Name: "ann", PasswordHash: hash, Consume: []string{"other"}}}
	reload(t, b)
	root.Send("PUB open.a 0\r\n\r\n")
	root.ask("S", "kept", `..."seq":1}`)
	root.request("$JS.API.CONSUMER.MSG.NEXT.S.c", "")
	root.Play("MSG S 0 $JS.ACK.S.c.1.1.1...\nkept")
	ann.sync()

	b.Config.Users = b.Config.Users[:1]
	reload(t, b)
	ann.Play("> PING\n-ERR 'Authorization Violation'")
}

func reload(t *testing.T, b *imagotest.Broker) {
	t.Helper()
	if _, err := b.Node.Reload(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func on(fsys disk.FS) imagotest.Option { return func(_ *conf.Config, o *node.Options) { o.FS = fsys } }

func TestWhatIsAcknowledgedSurvivesAPowerCut(t *testing.T) {
	atOnce, cancel := context.WithCancel(t.Context()) // or a shutdown waits for acks
	cancel()
	for seed := range uint64(4) {
		fsys := disktest.New(seed)
		b := imagotest.Start(t, on(fsys))
		c := dial(t, b, "me")
		cut := func() {
			fsys = fsys.PowerCut()
			_ = b.Node.Shutdown(atOnce) // its disk is gone
			b.Node = nil
			b.Restart(on(fsys))
			c = dial(t, b, "me")
		}
		c.ask("$JS.API.STREAM.CREATE.S", `{"subjects":["s.*"]}`, created)
		for i := range 4 {
			c.ask("s.a", fmt.Sprint(i+1), `{"stream":"S"...`)
		}
		cut()
		c.ask("$JS.API.STREAM.PURGE.S", `{"seq":2}`, `..."purged":1}`)
		cut()
		telnet.Dial(t, b.Addr).Play("> GET S 0 0\n-ERR out_of_range first=1 next=4 ...")
		c.createConsumer("S", "", created)
		c.request("$JS.API.CONSUMER.MSG.NEXT.S.c", "2")
		c.Play("MSG s.a 0 $JS.ACK.S.c.1.2.1...\n2\nMSG s.a 0 $JS.ACK.S.c.1.3.2...\n3")
		c.ask("$JS.ACK.S.c.1.3.2.0.1", "+ACK", "")
		cut()
		c.request("$JS.API.CONSUMER.MSG.NEXT.S.c", "2")
		c.Play("MSG s.a 0 $JS.ACK.S.c.1.2...\n2\nMSG s.a 0 $JS.ACK.S.c.1.4...\n4")
		c.ask("$JS.ACK.S.c.1.2.1.0.1", "+ACK", "")
		c.ask("$JS.ACK.S.c.1.4.2.0.0", "+ACK", "")
	}
}
