package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/protocol"
)

func twoShards(t *testing.T) (one, two, replica *imagotest.Broker) {
	c := newCluster(t)
	one, two, replica = c.start(1, "a"), c.start(2, "b"), c.start(3, "a")
	await.Until(t, "both shards are known", func() bool { return len(one.Node.Cluster().Shards()) == 2 })
	return one, two, replica
}

// consume pulls and acknowledges count messages, and returns them sorted.
func consume(t *testing.T, c *telnet.Conn, topicAndGroup, options string, count int) (got []string) {
	t.Helper()
	for len(got) < count {
		lines := c.Ask(fmt.Sprintf("PULL %s max=%d wait=30s %s", topicAndGroup, count-len(got), options))
		if len(lines) == 1 {
			t.Fatalf("after %q came %s", got, lines[0])
		}
		for _, line := range lines {
			if fields := strings.Fields(line); fields[0] == "MSG" {
				c.Play(fmt.Sprintf("> ACK %s %s %s\n+OK", topicAndGroup, fields[2], fields[3]))
			}
		}
		got = append(got, payloads(lines)...)
	}
	slices.Sort(got)
	return got
}

func expectSame(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAGroupByHandThroughAReplicaOverTwoShards(t *testing.T) {
	t.Parallel()
	one, two, replica := twoShards(t)
	publisher, member := dial(t, one), dial(t, replica)
	for i := range 4 {
		publish(t, publisher, "t", i, 1)
	}
	member.Play("> PULL t g\n+OK count=0 skipped=4\n> PULL t all mode=broadcast\n-ERR syntax ...member=...")
	for i := range 20 {
		publish(t, publisher, "t", 10+i, 1)
	}
	expectSame(t, consume(t, member, "t g", "", 20), numbers(10, 20))

	one.Stop() // the cursors are on the new master
	publisher = dial(t, two)
	for i := range 10 {
		publish(t, publisher, "t", 30+i, 1)
	}
	expectSame(t, consume(t, member, "t g", "", 10), numbers(30, 10))
	report := askRows[protocol.GroupReport](t, publisher, "GROUP INFO t g")[0]
	if len(report.Cursors) != 2 || len(report.Members) != 1 || report.Lag != 0 {
		t.Errorf("got %+v", report)
	}
	publisher.Play("> GROUP SEEK t g first\n+OK count=2\n> GROUP LIST\nROW {\"topic\":\"t\",\"name\":\"g\",...\"lag\":34,...\n+OK count=1")
	member.Play("> LEAVE t g\n+OK")
	publisher.Play("> GROUP DELETE t g\n+OK\n> GROUP LIST t\n+OK count=0")
}

func TestASubscriptionOutlastsAHandover(t *testing.T) {
	t.Parallel()
	one, two, _ := twoShards(t)
	publisher, member := dial(t, two), dial(t, one)
	publisher.Play("> TOPIC CREATE t\n+OK ...")
	await.Until(t, "the topic is known", func() bool { return strings.HasPrefix(member.Ask("TOPIC INFO t")[0], "ROW") })
	member.Play("> SUB t g\n+OK ...")
	for round := range 2 {
		for partition := range 2 {
			publisher.Play(fmt.Sprintf("> PUB t partition=%d :x\n+OK ...", partition))
			member.Play(fmt.Sprintf("MSG t %d %d ... attempt=1 1\nx\n> ACK t g %[1]d %[2]d\n+OK", partition, round))
		}
		if round == 0 {
			publisher.Play("> CLUSTER HANDOVER a\n+OK master=3")
		}
	}
	member.Play("> LEAVE t g\n+OK\n> PULL t g\n+OK count=0")
}

func TestDeadLettersDelaysAndLookUpsSurviveAChangeOfMaster(t *testing.T) {
	t.Parallel()
	one, two, replica := twoShards(t)
	c := dial(t, two)
	c.Play(`
		> TOPIC CREATE t max_attempts=2
		+OK created=true
		> PUB t partition=1 key=k :first
		+OK ...`)
	expectSame(t, consume(t, c, "t g", "from=first", 1), []string{"first"})
	c.Play(`
		> PUB t partition=0 key=k :poison
		+OK ...
		> PULL t g wait=30s
		MSG t 0 0 ... attempt=1 6
		poison
		+OK count=1
		> NAK t g 0 0 delay=1ms
		+OK
		> PUB t partition=0 key=k delay=2s :later
		+OK due=...`)
	one.Stop()
	c.Play(`
		> PULL t g wait=30s max=1
		MSG t 0 0 ... attempt=2 6
		poison
		+OK count=1
		> NAK t g 0 0
		+OK`)
	expectSame(t, consume(t, c, "t g", "", 1), []string{"later"})
	expectSame(t, payloads(dial(t, replica).Ask("FIND t key=k")), []string{"first", "poison", "later"})
	expectSame(t, payloads(c.Ask("FIND t key=k max=2")), []string{"first", "poison"})
	await.Until(t, "the dead letter is redriven", func() bool { return c.Ask("GROUP REDRIVE t g")[0] == "+OK count=1" })
	expectSame(t, consume(t, c, "t g", "", 1), []string{"poison"})
}

func TestAStandaloneGroupKeepsItsPlaceInTheCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := imagotest.Start(t)
	conn := dial(t, one)
	publish(t, conn, "t", 0, 5)
	expectSame(t, consume(t, conn, "t g", "from=first", 3), numbers(0, 3))
	one.Restart(c.member(1, "a"))
	two := c.start(2, "b")
	conn = dial(t, two)
	conn.Play("> PUB t partition=1 :5\n+OK partition=1 offset=0")
	expectSame(t, consume(t, conn, "t g", "", 3), numbers(3, 3))

	conn.Play("> CLUSTER RETIRE a\n-ERR conflict ...RESPREAD...")
	await.Until(t, "the shard drains", func() bool { return len(two.Node.Cluster().Shards()) == 1 })
	conn.Play("> TOPIC RESPREAD t\n+OK")
	await.Until(t, "the consumed shard retires", func() bool { return conn.Ask("CLUSTER RETIRE a consumed=true")[0] == "+OK" })
}

func TestFindThroughARelayLeavesNothingOut(t *testing.T) {
	t.Parallel()
	one, _, replica := twoShards(t)
	publish(t, dial(t, one), "t key=k", 0, 300)
	expectSame(t, payloads(dial(t, replica).Ask("FIND t key=k")), numbers(0, 300))
}

func TestAStreamKeepsOnePartitionOverShards(t *testing.T) {
	t.Parallel()
	one, _, _ := twoShards(t)
	const config = `{"name":"S"}`
	dial(t, one).Play(fmt.Sprintf("> CONNECT {\"verbose\":false}\n> SUB r 1\n> PUB $JS.API.STREAM.CREATE.S r %d\n> %s\nMSG r 1 ...\n...\"config\"...", len(config), config))
	c := dial(t, one)
	c.Play("> PUB S :a\n+OK partition=0 offset=0\n> PUB S :b\n+OK partition=0 offset=1\n> TOPIC UPDATE S partitions=2\n-ERR conflict S is a NATS stream...")
}
