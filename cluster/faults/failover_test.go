package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/cluster/zktest"
)

// busyShard starts a shard of three with every kind of client.
func busyShard(c *cluster, options ...func(*broker)) *traffic {
	c.t.Helper()
	for range 3 {
		c.add("a", options...)
	}
	tr := newTraffic(c, 1)
	tr.consume("ordered", imago.Ordered, c.brokers...)
	tr.take("SUB", "sub", c.brokers...)
	tr.follow(0, c.brokers...)
	tr.produce("go", c.brokers...)
	tr.pub("text", c.brokers...)
	tr.awaitProgress(0)
	tr.awaitDelivered(c.readAll(c.client(c.brokers...))) // so the groups exist
	return tr
}

// inseparablePair starts a shard that commits nothing without both of its brokers, and creates the topic.
func inseparablePair(c *cluster) (master, replica *broker) {
	c.t.Helper()
	c.settings = "  min_in_sync: 2"
	c.launch("a")
	c.add("a")
	newTraffic(c, 1)
	master = c.awaitCalm("a")
	return master, others(c.brokers, master)[0]
}

func TestABrokerRegistersAgainUnaided(t *testing.T) {
	t.Run("after its session has expired", func(t *testing.T) {
		c := newCluster(t, quick)
		one, two := c.add("a"), c.add("a")
		two.toZooKeeper.Cut()
		one.awaitGone(two)
		two.toZooKeeper.Heal()
		c.awaitCalm("a")
	})
	t.Run("while its old node lingers", func(t *testing.T) {
		c := newCluster(t, never)
		one := c.add("a")
		one.telnet().Play("> PUB t :before\n+OK partition=0 offset=0 ...")
		one.Restart()
		one.telnet().Play("> PUB t :after\n+OK partition=0 offset=1")
	})
}

func TestAPausedMasterIsReplacedAndAcknowledgesNothingMore(t *testing.T) {
	c := newCluster(t, quick)
	tr := busyShard(c)
	old := c.awaitCalm("a")
	conn := old.telnet()
	old.pause()
	paused := time.Now()
	conn.Send("PUB t :waiting\n")
	others(c.brokers, old)[0].awaitSuccessor(old)
	t.Logf("replaced after %v, with a session timeout of %v", time.Since(paused), c.session)
	tr.awaitProgress(0)

	old.Signal(syscall.SIGCONT)
	var at place
	if _, err := fmt.Sscanf(conn.Line(), "+OK partition=%d offset=%d", &at.partition, &at.offset); err == nil {
		tr.published("waiting", at, nil) // true only if the new master has it there
	}
	c.awaitCalm("a")
	tr.awaitProgress(0)
	tr.finish()
}

func TestTwoFailoversInQuickSuccession(t *testing.T) {
	c := newCluster(t, never) // a refused connection is enough
	tr := busyShard(c)
	for range 3 {
		first := c.awaitCalm("a")
		first.Kill()
		second := others(c.brokers, first)[0].awaitSuccessor(first)
		second.Kill()
		first.Restart()
		second.Restart()
		tr.awaitProgress(0)
	}
	tr.finish()
}

func TestAFolderThatMayLackMessagesIsNotElectedUntilItHasCaughtUp(t *testing.T) {
	// Each is called while the broker runs, and returns what befalls its folder once it has stopped.
	for name, prepare := range map[string]func(*broker) (harm func() error){
		"an empty one": func(b *broker) func() error {
			return func() error { return os.RemoveAll(b.Data) }
		},
		"a restored backup": func(b *broker) func() error {
			backup := filepath.Join(b.cluster.t.TempDir(), "backup")
			b.expectOutput("copied", "backup", backup)
			return func() error { return errors.Join(os.RemoveAll(b.Data), os.Rename(backup, b.Data)) }
		},
		"one with a damaged checkpoint": func(b *broker) func() error {
			return func() error { return os.WriteFile(filepath.Join(b.Data, "checkpoint"), []byte("noise"), 0o600) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, quick)
			one, two, three, witness := c.add("a"), c.add("a"), c.add("a"), c.add("b")
			tr := newTraffic(c, 1)
			tr.produce("go", one)
			tr.awaitProgress(0)
			harm := prepare(three)
			tr.awaitProgress(0)
			tr.stopPublishing()
			tr.publishers.Wait()

			for _, b := range []*broker{three, two, one} {
				b.Kill()
			}
			must(t, harm())
			for _, b := range c.in("a") {
				witness.awaitGone(b)
			}
			three.Restart()
			three.Restart() // which must not make it forget
			three.telnet().Play("> PUB t partition=0 :refused\n-ERR unavailable the shard a has no master...")
			one.Restart()
			two.Restart()
			c.awaitCalm("a")
			one.awaitOutput("is broker 3", "cluster", "handover", "a", "--to", "3")
			tr.finish()
		})
	}
}

func TestAKilledMasterLeavesItsIDsAttemptsAndDelays(t *testing.T) {
	c := newCluster(t, never)
	one, two := c.add("a"), c.add("a")
	one.telnet().Play(`
		> PUB t id=once :fails
		+OK partition=0 offset=0 ...
		> PULL t g from=first
		MSG t 0 0 ... attempt=1 5
		fails
		+OK ...
		> NAK t g 0 0 delay=1ms
		+OK
		> PUB later delay=2s :due
		+OK due=...`)
	one.Kill()
	two.telnet().Play(`
		> PUB t id=once :again
		+OK partition=0 offset=0 duplicate=true
		> PULL t g wait=1m
		MSG t 0 0 ... attempt=2 5
		fails
		+OK ...
		> GET later 0 0 wait=1m
		MSG later 0 0 ...
		due
		+OK count=1 ...`)
}

func TestAMasterThatIsCutOffIsReplaced(t *testing.T) {
	for name, link := range map[string]func(*broker) *zktest.Proxy{"from ZooKeeper": toZooKeeper, "from its replicas": fromPeers} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, quick)
			for range 3 {
				c.add("a", proxied)
			}
			tr := newTraffic(c, 1)
			old := c.awaitCalm("a")
			tr.consume("ordered", imago.Ordered, old) // its one seed will give a stale route
			tr.produce("go", old)
			tr.awaitProgress(0)
			link(old).Stall()
			others(c.brokers, old)[0].awaitSuccessor(old)
			tr.awaitProgress(0)
			tr.awaitProgress(0)
			tr.awaitDelivered(c.readAll(c.client(others(c.brokers, old)...)))
			link(old).Heal()
			tr.finish()
		})
	}
}

func TestShardsServeWhileZooKeeperIsDown(t *testing.T) {
	c := newCluster(t, never)
	c.ownZooKeeper()
	tr := busyShard(c)
	c.zooKeeper.Stop()
	tr.awaitProgress(0)
	tr.awaitDelivered(c.readAll(c.client(c.brokers...)))
	conn := c.brokers[1].telnet()
	conn.Send("PUB new :waits\n")
	must(t, c.zooKeeper.Restart())
	conn.Expect("+OK partition=0 offset=0 ...")
	tr.finish()
	tr.checkFlawless()
}

func TestShardsServeAfterEverySessionHasExpired(t *testing.T) {
	c := newCluster(t, quick)
	one := c.add("a")
	tr := newTraffic(c, 1)
	tr.consume("ordered", imago.Ordered, one)
	tr.produce("go", one)
	tr.awaitProgress(0)
	one.toZooKeeper.Cut()
	one.awaitOutput("this may be out of date", "cluster", "status")
	one.telnet().Play("> PUB new :x\n-ERR unavailable ...ZooKeeper...")
	tr.awaitProgress(0)
	tr.awaitDelivered(c.readAll(c.client(one)))
	one.toZooKeeper.Heal()
	tr.finish()
}

func TestAForwardedPublishWaitsForItsMasterToHearOfTheTopic(t *testing.T) {
	c := newCluster(t, never)
	master, replica := c.add("a"), c.add("a")
	master.toZooKeeper.Stall()
	conn := replica.telnet()
	conn.Play("> TOPIC CREATE t\n+OK ...")
	conn.Send("PUB t :waits\n")
	rest(t.Context(), time.Second) // the length of the fault
	master.toZooKeeper.Heal()
	conn.Expect("+OK partition=0 offset=0")
}

func TestAShardThatCannotCommitSaysWhatMayBeStored(t *testing.T) {
	c := newCluster(t, quick)
	master, replica := inseparablePair(c)
	conn := master.telnet()
	await.Until(t, "the shard commits", func() bool { return strings.HasPrefix(conn.Ask("PUB t :stored")[0], "+OK") })
	replica.pause()

	// Whoever is master by now, nothing can commit.
	replies := map[string]string{"first": conn.Ask("PUB t :first")[0]}
	const pipelined = 100 // which must not each wait in turn
	for i := range pipelined {
		conn.Send(fmt.Sprintf("PUB t :%d\n", i))
	}
	for i := range pipelined {
		replies[fmt.Sprint(i)] = conn.Line()
	}
	producer, err := c.client(master).NewProducer(t.Context(), topic, imago.ProducerConfig{DeliveryTimeout: time.Second})
	must(t, err)
	_, goErr := producer.Publish(t.Context(), imago.Message{Payload: []byte("go")})
	if !errors.Is(goErr, imago.ErrTimeout) {
		t.Fatalf("the Go producer got %v", goErr)
	}

	replica.Signal(syscall.SIGCONT)
	c.awaitCalm("a")
	stored := c.readAll(c.client(master))
	isStored := func(payload string) bool {
		return slices.ContainsFunc(stored, func(m storedMessage) bool { return m.payload == payload })
	}
	for payload, reply := range replies {
		if !strings.HasPrefix(reply, "-ERR ") || isStored(payload) && !strings.Contains(reply, " stored=maybe ") {
			t.Errorf("%s: stored %v, after the reply %s", payload, isStored(payload), reply)
		}
	}
	if isStored("go") && !imago.MaybeStored(goErr) {
		t.Errorf("stored, after %v", goErr)
	}
}

func TestAForwardedLongPollDoesNotOutlastADeadLink(t *testing.T) {
	c := newCluster(t, quick)
	one, two := c.add("a", proxied), c.add("b")
	newTraffic(c, 1)
	conn := two.telnet()
	conn.Play("> GET t 0 0 wait=6s\n+OK count=0 ...") // longer than a link may be silent
	one.fromPeers.Stall()
	conn.Play("> GET t 0 0 wait=1h\n-ERR unavailable ...")
}
