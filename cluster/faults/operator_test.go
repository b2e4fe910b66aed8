package faults

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

func (b *broker) expectOutput(want string, args ...string) {
	b.cluster.t.Helper()
	if out, _ := b.run(args...); !strings.Contains(out, want) {
		b.cluster.t.Fatalf("imago %s printed %q, want %q", strings.Join(args, " "), out, want)
	}
}

// refusal is what the broker prints when it will not start.
func (b *broker) refusal() string {
	b.cluster.t.Helper()
	out, err := b.run("serve", "--config", b.ConfigPath, "--data", b.Data, "--listen", b.Addr, "--http", "off")
	if err == nil {
		b.cluster.t.Fatalf("the broker ran: %s", out)
	}
	return out
}

func TestTheClusterCommands(t *testing.T) {
	c := newCluster(t, never)
	one, two, three, four := c.add("a"), c.add("a"), c.add("a"), c.add("b")
	newTraffic(c, 1)
	four.expectOutput("shard b has no replica", "cluster", "status")
	if !strings.Contains(four.Log(), "shard b has no replica") {
		t.Errorf("the start-up log lacks the warning: %s", four.Log())
	}
	four.awaitOutput("the master of shard a is broker 2", "cluster", "handover", "a", "--to", "2")
	four.expectOutput("there is no shard", "cluster", "handover", "z")

	one.awaitOutput("broker 3 is running", "cluster", "remove", "3")
	three.Stop()
	one.awaitOutput("removed broker 3", "cluster", "remove", "3")

	one.awaitOutput("TOPIC RESPREAD t", "cluster", "retire", "b")
	one.awaitOutput("shard b is in service", "cluster", "retire", "b", "--cancel")
	one.awaitOutput("TOPIC RESPREAD t", "cluster", "retire", "b")
	await.Until(t, "the shard drains", func() bool { return one.view("b").State == protocol.ShardDraining })
	one.telnet().Play("> TOPIC RESPREAD t\n+OK")
	one.awaitOutput("retired shard b", "cluster", "retire", "b")
	four.Stop()
	if out := four.refusal(); !strings.Contains(out, "has been retired") {
		t.Errorf("got %s", out)
	}

	two.telnet().Play("> PUB t :kept\n+OK partition=0 offset=0")
	one.Stop()
	two.telnet().Play("> PUB t :lost\n+OK partition=0 offset=1")
	two.Stop()
	one.Restart()
	one.expectOutput("will be lost for good", "cluster", "elect", "1")
	one.expectOutput("broker 1 is the master", "cluster", "elect", "1", "--lose-messages")
	one.telnet().Play("> PUB t :instead\n+OK partition=0 offset=1")
	two.Restart()
	c.awaitIdentical([]*broker{one, two}, false)
}

func TestTheShellToolsWorkThroughAnyBroker(t *testing.T) {
	c := newCluster(t, never)
	_, replica, elsewhere := c.add("a"), c.add("a"), c.add("b")
	newTraffic(c, 1)
	shell := func(via *broker, input, tool string, args ...string) string {
		t.Helper()
		cmd := exec.Command(filepath.Join("..", "..", "clients", "shell", tool), args...)
		cmd.Env, cmd.Stdin, cmd.Stderr = via.Command().Env, strings.NewReader(input), t.Output()
		out, err := cmd.Output()
		must(t, err)
		return string(out)
	}
	const lines = "one\ntwo\nthree\n"
	shell(replica, lines, "imago-pub", topic)
	for _, via := range []*broker{replica, elsewhere} {
		if got := shell(via, "", "imago-sub", topic, "--drain"); got != lines {
			t.Errorf("broker %d gave %q", via.id, got)
		}
	}
	got := shell(replica, "", "imago-sub", topic, "--group", "g", "--from", "first", "--count", "1")
	if got += shell(elsewhere, "", "imago-sub", topic, "--group", "g", "--drain"); got != lines {
		t.Errorf("the group got %q", got)
	}
}

func TestTheShellMemberIsSilentOnAShardThatItHoldsNothingOf(t *testing.T) {
	c := newCluster(t, never)
	one, two := c.add("a"), c.add("b")
	newTraffic(c, 1)
	var warnings strings.Builder
	sub := exec.CommandContext(t.Context(), filepath.Join("..", "..", "clients", "shell", "imago-sub"), topic, "--group", "g", "--from", "first", "--count", "1")
	sub.Env, sub.Stderr = one.Command().Env, &warnings
	must(t, sub.Start())
	operator := one.telnet()
	await.Until(t, "it has joined on both shards", func() bool {
		return slices.ContainsFunc(operator.Ask("GROUP INFO t g"), func(line string) bool { return strings.Count(line, `"member":"m-`) == 2 })
	})
	two.Kill()
	one.telnet().Play("> PUB t partition=0 :x\n+OK ...")
	if err := sub.Wait(); err != nil || warnings.Len() > 0 {
		t.Errorf("got %v, %s", err, warnings.String())
	}
}

func TestAReloadSetsTopicsForAllBrokersAndAStartDoesNot(t *testing.T) {
	c := newCluster(t, never)
	c.settings = "topics: [{name: t, max_attempts: 3}]"
	one, two := c.add("a"), c.add("a")
	attemptsOn := func(b *broker) int {
		routes, err := imago.Rows[protocol.Route](t.Context(), c.client(b), imago.Request{Verb: protocol.TopicRoute, Args: []string{topic}, Broker: b.Addr})
		must(t, err)
		return routes[0].Settings.MaxAttempts
	}
	c.settings = "topics: [{name: t, max_attempts: 5}]"
	two.rewriteConfig()
	two.expectOutput("topics: t", "reload")
	await.Until(t, "the other broker has the setting", func() bool { return attemptsOn(one) == 5 })

	one.Stop()
	one.Restart()
	if got := attemptsOn(one); got != 5 || !strings.Contains(one.Log(), "ZooKeeper has other settings") {
		t.Errorf("after a start with the old file, max_attempts is %d, and the log says: %s", got, one.Log())
	}
}

// Groups are read only once their logs commit. That takes a replica, which needs the founder to serve and
// ZooKeeper to have every topic.
func TestAFounderThatNeedsAReplicaRestoresItsTopicsFirst(t *testing.T) {
	c := newCluster(t, 4*time.Second)
	c.settings = "  min_in_sync: 2"
	one, two, topics := c.launch("a"), c.add("a"), []string{"t", "u"}
	for _, name := range topics {
		one.telnet().Play("> PUB " + name + " key=k :old\n+OK ...\n> PUB " + name + " key=k :new\n+OK ...")
		one.expectOutput("old", "sub", name, "--group", "g", "--from", "first", "--count", "1")
	}
	one.Kill()
	two.Kill()

	c.root, c.settings = c.zooKeeper.Root(), c.settings+"\ntopics: [{name: t}, {name: u}, {name: added}]"
	must(t, errors.Join(os.Remove(filepath.Join(one.Data, "membership")), os.RemoveAll(two.Data)))
	for _, b := range c.brokers {
		b.rewriteConfig()
		b.Restart()
	}
	await.Until(t, "the folder is adopted", func() bool { return strings.Contains(one.Log(), "restored the folder's topics and groups") })
	for _, name := range topics {
		two.expectOutput("new", "sub", name, "--group", "g", "--count", "1")
	}
}

func TestFoldersFoundTheClusterAnewWhenZooKeepersDataIsLost(t *testing.T) {
	c := newCluster(t, never)
	c.ownZooKeeper()
	one, two, three := c.add("a"), c.add("a"), c.add("b")
	tr := newTraffic(c, 1)
	tr.consume("ordered", imago.Ordered, one)
	tr.produce("go", one)
	for _, to := range []string{"2", "1"} { // so that the logs have epochs that a new shard would repeat
		tr.awaitProgress(0, 1)
		one.awaitOutput("is broker "+to, "cluster", "handover", "a", "--to", to)
	}
	tr.awaitProgress(0, 1)
	tr.finish()
	epoch := one.view("a").Epoch

	must(t, errors.Join(c.zooKeeper.Wipe(), c.zooKeeper.Restart()))
	for _, b := range c.brokers {
		b.Kill()
	}
	if out := one.refusal(); !strings.Contains(out, "if ZooKeeper's data is lost") {
		t.Fatalf("got %s", out)
	}
	must(t, errors.Join(os.Remove(filepath.Join(one.Data, "membership")), os.Remove(filepath.Join(three.Data, "membership")), os.RemoveAll(two.Data)))

	three.shard = "a"
	three.rewriteConfig()
	if out := three.refusal(); !strings.Contains(out, "it holds messages of shard b") {
		t.Fatalf("got %s", out)
	}
	three.shard = "b"
	three.rewriteConfig()

	for _, b := range []*broker{one, three} {
		b.Restart()
		await.Until(t, "the folder is adopted", func() bool { return strings.Contains(b.Log(), "restored the folder's topics and groups") })
	}
	two.Restart()
	if c.awaitCalm("a"); one.view("a").Epoch <= epoch {
		t.Errorf("the epoch went from %d to %d", epoch, one.view("a").Epoch)
	}
	one.awaitOutput("is broker 2", "cluster", "handover", "a", "--to", "2")

	tr.resume()
	tr.consume("ordered", imago.Ordered, one)
	tr.produce("go", one)
	tr.awaitProgress(0, 1)
	tr.finish()
	tr.checkFlawless() // so the group has kept its place
}
