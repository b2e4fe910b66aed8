package cluster_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/conf"
)

func expectNumbers(t *testing.T, c *telnet.Conn, topic string, count int) {
	t.Helper()
	reply := c.Ask("GET " + topic + " 0 first max=1000000")
	if got := payloads(reply); !slices.Equal(got, numbers(0, count)) {
		t.Fatalf("got %d messages and %q, want 0 to %d in order: %.200q", len(got), reply[len(reply)-1], count-1, got)
	}
}

func TestReplicasCatchUpAndTakeOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := c.start(1, "a")
	publish(t, dial(t, one), "t", 0, 2000)
	two, three := c.start(2, "a"), c.start(3, "a")
	viaReplica := dial(t, three)
	publish(t, viaReplica, "t", 2000, 2000)
	viaReplica.Play("> PUB t id=once :4000\n+OK partition=0 offset=4000")
	expectNumbers(t, viaReplica, "t", 4001)
	awaitIdentical(t, "t", 0, one, two, three)

	one.Stop()
	viaReplica.Play("> PUB t id=once :again\n+OK partition=0 offset=4000 duplicate=true")
	publish(t, viaReplica, "t", 4001, 999)
	one.Restart()
	awaitReady(t, one)
	expectNumbers(t, dial(t, one), "t", 5000)
	awaitIdentical(t, "t", 0, one, two, three)
}

func TestHandoversUnderLoadFailNoPublishAndKeepOrder(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	publisher, operator := dial(t, one), dial(t, two)
	const rounds, each = 10, 3000
	for round := range rounds {
		to := 2 - round%2
		operator.Send("CLUSTER HANDOVER a to=" + string(rune('0'+to)) + "\n")
		for part := range 10 {
			publish(t, publisher, "t key=k", round*each+part*each/10, each/10)
		}
		operator.Expect("+OK master=" + string(rune('0'+to)))
		awaitReady(t, one)
		awaitReady(t, two)
	}
	expectNumbers(t, publisher, "t", rounds*each)
}

func TestAnEmptyReplicaIsNeverElected(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	publish(t, dial(t, one), "t", 0, 100)
	two.Stop()
	one.Stop()
	two.Restart(imagotest.WithConfig(func(config *conf.Config) { config.Data = t.TempDir() }))
	dial(t, two).Play(`
		> PUB t :refused
		-ERR unavailable the shard a has no master...
		> CLUSTER ELECT 2
		-ERR conflict every acknowledged message that broker 2 lacks will be lost...`)
	if master := masterOf(two, "a"); master != -1 {
		t.Fatalf("broker %d was elected", master)
	}
	one.Restart()
	awaitReady(t, two)
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, dial(t, two), "t", 100)
}

func TestAForcedElectionLosesWhatItSays(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	toOne := dial(t, one)
	publish(t, toOne, "t", 0, 100)
	two.Stop()
	publish(t, toOne, "t id=lost", 9000, 1)
	one.Stop()
	two.Restart()
	toTwo := dial(t, two)
	toTwo.Play("> CLUSTER ELECT 2 lose_messages=true\n+OK")
	publish(t, toTwo, "t", 100, 50)
	one.Restart()
	awaitReady(t, one)
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, dial(t, one), "t", 150)
}

func flipAByte(t *testing.T, b *imagotest.Broker) {
	t.Helper()
	segments, _ := filepath.Glob(filepath.Join(b.Config.Data, "topics", "*", "0", "*.log"))
	data, err := os.ReadFile(segments[0])
	if err != nil {
		t.Fatal(err)
	}
	f, err := os.OpenFile(segments[0], os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteAt([]byte{^data[len(data)/2]}, int64(len(data)/2)); err != nil {
		t.Fatal(err)
	}
}

func TestDamageIsRepairedFromAReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	conn := dial(t, one)
	for i := range 10 {
		publish(t, conn, "t", 100*i, 100)
	}
	flipAByte(t, one)
	awaitIdentical(t, "t", 0, one, two)
	expectNumbers(t, conn, "t", 1000)
}

func TestDamageThatNobodyCanRepairDoesNotStopANewReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := c.start(1, "a")
	conn := dial(t, one)
	for i := range 10 {
		publish(t, conn, "t", 100*i, 100)
	}
	flipAByte(t, one)
	before := conn.Ask("GET t 0 0 max=1000")
	two := c.start(2, "a")
	one.Stop()
	conn = dial(t, two)
	if after := conn.Ask("GET t 0 0 max=1000"); !slices.Equal(before[:len(before)-1], after[:len(after)-1]) {
		t.Fatalf("the new master has %d lines before the damage, and the old had %d", len(after), len(before))
	}
	next := strings.Fields(before[len(before)-1])[2]
	conn.Play("> GET t 0 " + strings.TrimPrefix(next, "next=") + "\n-ERR corrupt next=...\n> GET t 0 999\nMSG t 0 999 ...\n999\n+OK ...")
}

func TestDeletionAndRetentionReachAReplicaThatWasAway(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	conn := dial(t, one)
	publish(t, conn, "recreated", 500, 10)
	publish(t, conn, "expired", 0, 10)
	two.Stop()
	publish(t, conn, "expired", 10, 10)
	conn.Play("> TOPIC DELETE recreated\n+OK\n> TOPIC UPDATE expired retention.age=1ms\n+OK")
	await.Until(t, "the messages expire", func() bool { return strings.HasPrefix(conn.Ask("GET expired 0 19")[0], "-ERR out_of_range") })
	conn.Play("> TOPIC UPDATE expired retention.age=1d\n+OK\n> PUB expired :20\n+OK partition=0 offset=20")
	publish(t, conn, "recreated", 0, 5)
	two.Restart()
	awaitReady(t, two)
	awaitIdentical(t, "recreated", 0, one, two)
	awaitIdentical(t, "expired", 0, one, two)
}
