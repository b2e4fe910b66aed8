package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

// askUntil repeats a request until its reply has some text, and returns that reply.
func askUntil(t *testing.T, c *telnet.Conn, request, want string) string {
	t.Helper()
	var reply string
	if !await.Holds(func() bool {
		reply = strings.Join(c.Ask(request), "\n")
		return strings.Contains(reply, want)
	}) {
		t.Fatalf("%s still gives\n%s\nwithout %s", request, reply, want)
	}
	return reply
}

// fill publishes the messages m0, m1 and so on, each in a batch of its own.
func fill(t *testing.T, c *telnet.Conn, topicAndOptions string, n int) {
	t.Helper()
	for i := range n {
		c.Play(fmt.Sprintf("> PUB %s :m%d\n+OK ...", topicAndOptions, i))
	}
}

func TestGroupByHand(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t key=A17", 3)
	c.Play(`
		> PULL t late
		+OK count=0 skipped=3
		> PULL t g from=first max=2
		MSG t 0 0 time=...Z key=A17 attempt=1 2
		m0
		MSG t 0 1 time=...Z key=A17 attempt=1 2
		m1
		+OK count=2 skipped=0
		> ACK t g 0 0
		> NAK t g 0 1 delay=0s
		> PULL t g bytes=1
		+OK
		+OK
		MSG t 0 1 ... attempt=2 2
		m1
		+OK count=1
		> GROUP INFO t g
		ROW {"topic":"t","name":"g","mode":"ordered","lag":2,"lag_time":"...","in_flight":1,"retrying":1,...,"offset":1,"end":3,...
		+OK`)
	b.Restart()
	telnet.Dial(t, b.Addr).Play(`
		> PULL t g from=last
		MSG t 0 1 ... attempt=2 2
		m1
		MSG t 0 2 ... attempt=1 2
		m2
		+OK count=2
		> PULL t g
		+OK count=0 reason=unacked
		> RENEW t g
		> RELEASE t g 0 2
		> PULL t g
		+OK
		+OK
		MSG t 0 2 ... attempt=1 2
		m2
		+OK count=1
		> ACK t g 0 2
		> PULL t g
		> LEAVE t g
		> GROUP LIST
		+OK
		+OK count=0
		+OK
		ROW {"topic":"t","name":"g",...,"lag":0,...,"members":[]}
		ROW {"topic":"t","name":"late",...
		+OK count=2
		> GROUP SEEK t g 2
		> PULL t g
		+OK count=1
		MSG t 0 2 ...
		m2
		+OK count=1
		> GROUP DELETE t g
		> ACK t g 0 2
		> PULL t g
		> PULL t g
		+OK
		-ERR no_group ...
		+OK count=0 skipped=3
		+OK count=0`)
}

func TestBadGroupRequestsMoveNoCursor(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t tag=a", 3)
	c.Play("> PULL t g from=first max=1 member=one tag=a\nMSG t 0 0 ...\nm0\n+OK ...")
	other := telnet.Dial(t, b.Addr)
	for _, bad := range []struct {
		on      *telnet.Conn
		request string
		code    protocol.Code
	}{
		{c, "ACK t g 0 1", protocol.NotHeld},
		{c, "ACK t g 0 0 count=2", protocol.NotHeld},
		{c, "ACK t g 0 0 count=0", protocol.Syntax},
		{c, "ACK t g 0 first", protocol.Syntax},
		{c, "ACK t g 1 0", protocol.NoPartition},
		{c, "ACK t g 65536 0", protocol.NoPartition},
		{c, "ACK t h 0 0", protocol.NoGroup},
		{c, "ACK u g 0 0", protocol.NoTopic},
		{c, "NAK t g 0 2", protocol.NotHeld},
		{c, "NAK t g 0 0 delay=5", protocol.Syntax},
		{c, "PULL t g mode=shared", protocol.Conflict},
		{c, "PULL t g tag=b", protocol.Conflict},
		{c, "PULL t g where=(", protocol.BadFilter},
		{c, "PULL t g member=two", protocol.Conflict},
		{other, "ACK t g 0 0", protocol.NotHeld},
		{other, "RENEW t g", protocol.NotHeld},
		{other, "PULL t g tag=b", protocol.Conflict},
		{other, "PULL t g mode=shared", protocol.Conflict},
		{other, "PULL t g member=one", protocol.Conflict},
		{other, "PULL t h from=99", protocol.OutOfRange},
		{other, "PULL u h from=yesterday", protocol.Syntax},
		{other, "PULL u h mode=fast", protocol.Syntax},
		{other, "PULL u h mode=broadcast", protocol.Syntax},
		{other, "PULL u h lease=1ms", protocol.Syntax},
		{other, "PULL u h lease=2d", protocol.TooLarge},
		{other, "PULL u h where=(", protocol.BadFilter},
		{other, "PULL u h.i", protocol.BadName},
		{other, "PULL u h member=a/b", protocol.BadName},
		{other, "SUB u h window=0", protocol.Syntax},
		{other, "LEAVE t h", protocol.NoGroup},
		{other, "GROUP SEEK t g 4", protocol.OutOfRange},
		{other, "GROUP SEEK t g soon", protocol.Syntax},
		{other, "GROUP SEEK t g last partition=1", protocol.NoPartition},
		{other, "GROUP SEEK t g last member=one", protocol.NoGroup},
		{other, "GROUP DELETE t h", protocol.NoGroup},
		{other, "GROUP REDRIVE t h", protocol.NoGroup},
		{other, "GROUP LIST u", protocol.NoTopic},
	} {
		if got := bad.on.Ask(bad.request); !strings.HasPrefix(got[0], "-ERR "+string(bad.code)+" ") {
			t.Errorf("%s gave %q, want %s", bad.request, got, bad.code)
		}
	}
	c.Play(`
		> GROUP LIST
		ROW {"topic":"t","name":"g",...,"lag":3,...,"in_flight":1,"retrying":0,...
		+OK count=1
		> PULL t g tag=a,a max=1
		MSG t 0 1 ...`)
}

func TestAMemberMustAgreeWithItsGroup(t *testing.T) {
	b, first := connect(t)
	first.Play("> PULL t g mode=shared tag=a,b\n+OK ...")
	for options, reply := range map[string]string{
		"":                      "+OK ...",
		"mode=shared tag=b,a,b": "+OK ...",
		"mode=ordered":          "-ERR conflict the group g is shared; ...",
		"tag=a":                 "-ERR conflict the group g has ...",
		"tag=a,b where=true":    "-ERR conflict the group g has ...",
	} {
		exchange := "> PULL t g " + options + "\n" + reply
		first.Play(exchange)
		telnet.Dial(t, b.Addr).Play(exchange)
	}
}

func TestSharedModeHoldsBackOnlyTheSameKey(t *testing.T) {
	b, c := connect(t)
	c.Play(`
		> PUB t key=a :a0
		> PUB t key=a :a1
		> PUB t key=b :b0
		> PUB t :free
		> PULL t g from=first mode=shared max=2
		+OK ...
		+OK ...
		+OK ...
		+OK ...
		MSG t 0 0 ...
		a0
		MSG t 0 2 ...
		b0
		+OK count=2 skipped=0`)
	other := telnet.Dial(t, b.Addr)
	other.Play(`
		> PULL t g
		MSG t 0 3 ...
		free
		+OK count=1
		> ACK t g 0 2
		-ERR fenced ...
		> PULL t g wait=1m`)
	c.Play("> ACK t g 0 0\n+OK")
	other.Play("MSG t 0 1 ...\na1\n+OK count=1")
}

func TestBroadcastKeepsACursorForEachName(t *testing.T) {
	b, c := connect(t)
	c.Play("> TOPIC CREATE t max_attempts=1\n+OK ...")
	fill(t, c, "t", 1)
	other := telnet.Dial(t, b.Addr)
	c.Play("> PULL t g from=first mode=broadcast member=a\nMSG t 0 0 ...\nm0\n+OK ...\n> NAK t g 0 0\n+OK")
	other.Play("> PULL t g\n-ERR syntax ...\n> PULL t g member=b\nMSG t 0 0 ...\nm0\n+OK ...\n> ACK t g 0 0\n+OK")
	askUntil(t, c, "GROUP REDRIVE t g", "count=1")
	other.Play("> PULL t g\n+OK count=0\n> GROUP DELETE t g member=b\n-ERR conflict ...\n> LEAVE t g\n+OK\n> GROUP DELETE t g member=b\n+OK")
	c.Play("> PULL t g\nMSG t 65536 0 ... h.imago-dead-member=a attempt=1 2")
}

func TestSubKeepsToItsWindow(t *testing.T) {
	b, c := connect(t)
	c.Play("> SUB t g window=2 tag=a\n+OK created=true skipped=0\n> PULL t g\n-ERR conflict ...")
	other := telnet.Dial(t, b.Addr)
	fill(t, other, "t tag=b", 1)
	fill(t, other, "t tag=a", 3)
	c.Play("MSG t 0 1 ...\nm0\nMSG t 0 2 ...\nm1\n> PING\nPONG\n> ACK t g 0 1")
	if got := c.Line() + c.Line() + c.Line(); !strings.Contains(got, "MSG t 0 3") || !strings.Contains(got, "+OK") {
		t.Fatalf("after the ack came %q", got)
	}
	c.Play("> LEAVE t g\n+OK\n> SUB t g window=1\n+OK\nMSG t 0 2 ... attempt=1 2\nm1")
	other.Play("> TOPIC DELETE t\n+OK")
	if rest := c.Rest(); !strings.HasPrefix(rest, "-ERR no_topic") {
		t.Fatalf("the subscription ended with %q", rest)
	}
}

func TestClosedConnectionFreesItsMessagesAtOnce(t *testing.T) {
	for _, wait := range []string{"PULL t g wait=1h", "@1 PULL t g wait=1h", "PULL t other wait=1h", "SUB t g"} {
		b, c := connect(t)
		fill(t, c, "t", 1)
		c.Play("> PULL t g from=first lease=1h\nMSG t 0 0 ...\nm0\n+OK ...\n> " + wait)
		_ = c.Close()
		telnet.Dial(t, b.Addr).Play("> PULL t g wait=1h\nMSG t 0 0 ... attempt=1 2")
	}
}

func TestHalfClosedPullWaitsAndYieldsItsName(t *testing.T) {
	b, c := connect(t)
	other := telnet.Dial(t, b.Addr)
	c.Play("> PULL t g wait=1h")
	_ = c.CloseWrite()
	askUntil(t, other, "GROUP INFO t g", `"lease"`)
	fill(t, other, "t", 1)
	c.Expect("MSG t 0 0 ...")

	gone := telnet.Dial(t, b.Addr)
	gone.Play("> PULL t h member=a wait=1h lease=1h")
	askUntil(t, other, "GROUP INFO t h", `"name":"a"`)
	_ = gone.Close()
	askUntil(t, other, "PULL t h member=a", "+OK")
}

func TestLapsedLeaseFencesAStuckMember(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t", 1)
	c.Play("> PULL t g from=first lease=10ms\nMSG t 0 0 ...\nm0\n+OK ...")
	telnet.Dial(t, b.Addr).Play("> PULL t g wait=1m\nMSG t 0 0 ... attempt=2 2")
	c.Play("> ACK t g 0 0\n-ERR fenced ...")
}

func TestPartitionAddedLaterIsReadFromItsStart(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t", 1)
	c.Play("> PULL t g\n+OK count=0 skipped=1\n> PULL t asleep\n+OK ...\n> PULL t g wait=1m")
	other := telnet.Dial(t, b.Addr)
	other.Play("> TOPIC UPDATE t partitions=2\n+OK\n> PUB t partition=1 :new\n+OK ...")
	c.Play("MSG t 1 0 ...\nnew\n+OK count=1")
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> PULL t asleep\nMSG t 1 0 ...\nnew\n+OK count=1")
}

func TestWaitingPullHearsOfEveryPartition(t *testing.T) {
	const partitions = 600 // more than a topic remembers arrivals for
	_, c := connect(t)
	c.Play(fmt.Sprintf("> TOPIC CREATE t partitions=%d\n+OK ...\n> PULL t g\n+OK ...", partitions))
	for p := range partitions {
		c.Send(fmt.Sprintf("PUB t partition=%d :x\r\n", p))
	}
	for range partitions {
		c.Expect("+OK ...")
	}
	if got := c.Ask("PULL t g max=1000"); got[len(got)-1] != fmt.Sprintf("+OK count=%d", partitions) {
		t.Fatalf("the pull ended with %s", got[len(got)-1])
	}
}

func TestExpiryIsReported(t *testing.T) {
	b, c := connect(t)
	c.Play("> PULL t g\n+OK ...\n> PULL t h\n+OK ...")
	fill(t, c, "t", 3)
	topic, _ := b.Node.Broker().Topic("t")
	if err := topic.Local()[0].Trim(t.Context(), 2); err != nil {
		t.Fatal(err)
	}
	c.Play(`
		> PULL t g
		MSG t 0 2 ...
		m2
		+OK count=1 expired=2
		> SUB t h
		+OK
		MSG t 0 2 ...
		m2
		# 2 messages expired before the group read them`)
}

func TestRecreatedTopicVoidsWhatWasHeld(t *testing.T) {
	_, c := connect(t)
	fill(t, c, "t", 1)
	c.Play("> PULL t g from=first\nMSG t 0 0 ...\nm0\n+OK ...\n> TOPIC DELETE t\n+OK")
	fill(t, c, "t", 1)
	c.Play(`
		> ACK t g 0 0
		-ERR no_group ...
		> PULL t g
		-ERR no_topic ...
		> PULL t g topic=1
		MSG t 0 0 ...
		m0
		+OK count=1 skipped=0`)
}

func TestDeadLetterKeepsAllThatTheMessageHad(t *testing.T) {
	_, c := connect(t)
	headers := ""
	for i := range protocol.MaxHeaders {
		headers += fmt.Sprintf(" h.n%02d=%s", i, strings.Repeat("v", protocol.MaxHeaderSize/protocol.MaxHeaders-3))
	}
	origin := " h.imago-dead-topic=t h.imago-dead-partition=0 h.imago-dead-offset=0 h.imago-dead-attempts=2"
	fail := func(source, rest string) string {
		return fmt.Sprintf(`
			> PULL t g from=first max=1 wait=1m
			MSG t %[1]s 0 ... key=k tag=x id=i%[2]s attempt=1 6
			poison
			+OK ...
			> NAK t g %[1]s 0 delay=0s
			> PULL t g max=1
			+OK
			MSG t %[1]s 0 ... attempt=2 6
			poison
			+OK count=1
			> NAK t g %[1]s 0
			+OK`, source, rest)
	}
	c.Play("> TOPIC CREATE t max_attempts=2 partitions=1\n+OK ...\n> PUB t key=k tag=x id=i" + headers + " :poison\n+OK ...\n> PUB t :next\n+OK ...")
	c.Play(fail("0", headers))
	c.Play(`
		> PULL t g wait=1m
		MSG t 0 1 ...
		next
		+OK count=1
		> ACK t g 0 1
		> PULL t other
		> GROUP REDRIVE t g
		> GROUP REDRIVE t g
		> PULL t other
		+OK
		+OK count=0 skipped=2
		+OK count=1
		+OK count=0
		+OK count=0`)
	c.Play(fail("65536", headers+origin))
	c.Play("> GET t.g.dead 0 1 wait=1m\nMSG t.g.dead 0 1 time=...Z key=k tag=x id=i" + headers + origin + " 6\npoison")
}

func TestPausedDeliveries(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t", 2)
	c.Play("> PULL t g from=first max=1\nMSG t 0 0 ...\nm0\n+OK ...")
	term, _ := b.Node.Broker().Term()
	if term.PauseDeliveries(true); !term.Unacked() {
		t.Fatal("a held message went unnoticed")
	}
	c.Play("> ACK t g 0 0\n+OK\n> PULL t g\n+OK count=0 reason=paused\n> @1 PULL t g wait=1m\n> PING\nPONG")
	if term.Unacked() {
		t.Fatal("a message is held, though all are acknowledged")
	}
	term.PauseDeliveries(false)
	c.Play("@1 MSG t 0 1 ...")
}

func TestEndOfTermDropsEveryMember(t *testing.T) {
	b, c := connect(t)
	fill(t, c, "t", 2)
	waiting, subscriber := telnet.Dial(t, b.Addr), telnet.Dial(t, b.Addr)
	c.Play("> PULL t g from=first\nMSG t 0 0 ...\nm0\nMSG t 0 1 ...\nm1\n+OK ...\n> ACK t g 0 0\n+OK")
	subscriber.Play("> SUB t s\n+OK ...")
	waiting.Play("> PULL t w wait=1h lease=1h")
	askUntil(t, c, "GROUP INFO t w", `"1h"`)
	b.Node.Broker().Resign(protocol.Unavailable.Errorf("resigned"))
	waiting.Expect("-ERR unavailable ...")
	subscriber.Expect("-ERR unavailable ...")
	askUntil(t, c, "ACK t g 0 1", "-ERR fenced")
	c.Play("> PULL t g\n-ERR unavailable ...\n> PULL t g\nMSG t 0 1 ... attempt=1 2")
}

func TestSubscriberLosesItsRights(t *testing.T) {
	hash := credentials.Hash("secret")
	users := func(consume ...string) []conf.User {
		return []conf.User{{Name: "app", PasswordHash: hash, Publish: []string{"t"}, Consume: consume}}
	}
	b, c := connect(t, imagotest.WithConfig(func(c *conf.Config) { c.Users = users("t") }))
	c.Play("> AUTH app secret\n+OK\n> SUB t g\n+OK ...\n> GROUP DELETE t g\n-ERR denied ...")
	b.Config.Users = users()
	_, err := b.Node.Reload(t.Context())
	sure(t, err)
	telnet.Dial(t, b.Addr).Play("> AUTH app secret\n+OK\n> PUB t :private\n+OK ...")
	c.Expect("-ERR denied ...")
}

func TestGroupStartsAtATime(t *testing.T) {
	_, c := connect(t)
	fill(t, c, "t", 2)
	c.Play(`
		> PULL t future from=2999-01-01T00:00:00Z
		+OK count=0 skipped=2
		> PULL t recent from=time max=1
		MSG t 0 0 ...`)
}

func TestAStopWaitsForWhatMembersHold(t *testing.T) {
	b, c := connect(t)
	c.Play("> PUB t :held\n+OK ...\n> PULL t g from=first\nMSG ...\nheld\n+OK count=1 ...")
	stopped := make(chan error)
	go func() { stopped <- b.Node.Shutdown(t.Context()) }()
	await.Until(t, "deliveries stop", func() bool { return strings.Contains(c.Ask("PULL t g")[0], "reason=paused") })
	c.Play("> ACK t g 0 0\n+OK")
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> PULL t g\n+OK count=0")
}
