package faults

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/cluster/zktest"
)

// fault harms a broker, and returns what undoes that.
type fault struct {
	name    string
	inflict func(*broker) (mend func())
}

func breakLink(proxy func(*broker) *zktest.Proxy, how func(*zktest.Proxy)) func(*broker) func() {
	return func(b *broker) func() {
		how(proxy(b))
		return proxy(b).Heal
	}
}

func toZooKeeper(b *broker) *zktest.Proxy { return b.toZooKeeper }
func fromPeers(b *broker) *zktest.Proxy   { return b.fromPeers }

func pauseProcess(b *broker) func() {
	b.pause()
	return func() { b.Signal(syscall.SIGCONT) }
}

func killProcess(b *broker) func() {
	b.Kill()
	return b.Restart
}

func stopZooKeeper(b *broker) func() {
	c := b.cluster
	c.zooKeeper.Stop()
	return func() { must(c.t, c.zooKeeper.Restart()) }
}

// wipe returns once the folder is refilled, so that the next one cannot take a shard's last copy.
func wipe(b *broker) func() {
	c := b.cluster
	b.Kill()
	must(c.t, os.RemoveAll(b.Data))
	return func() {
		others(c.in(b.shard), b)[0].awaitGone(b)
		b.Restart()
		c.awaitCalm(b.shard)
	}
}

// faults are in the order in which they must be mended: a broker starts only if it reaches ZooKeeper.
var faults = []fault{
	{"stop ZooKeeper", stopZooKeeper},
	{"cut from ZooKeeper", breakLink(toZooKeeper, (*zktest.Proxy).Cut)},
	{"hold ZooKeeper's replies", breakLink(toZooKeeper, (*zktest.Proxy).StallReplies)},
	{"cut from its peers", breakLink(fromPeers, (*zktest.Proxy).Cut)},
	{"stall its peers' links", breakLink(fromPeers, (*zktest.Proxy).Stall)},
	{"pause", pauseProcess},
	{"kill", killProcess},
	{"wipe", wipe},
}

const (
	firstPeerFault, lastPeerFault = 3, 4
	pauseFault, killFault         = 5, 6
)

// TestSoakRandomFaults takes its seed from IMAGO_SEED, if that is set. The seed fixes the kinds and
// lengths of the faults, though not what they meet.
func TestSoakRandomFaults(t *testing.T) {
	c := newCluster(t, quick)
	c.ownZooKeeper()
	count, seed := len(faults), uint64(1)
	if os.Getenv("IMAGO_SOAK") == "1" {
		count, seed = 200, rand.Uint64()
	}
	if chosen, err := strconv.ParseUint(os.Getenv("IMAGO_SEED"), 10, 64); err == nil {
		seed = chosen
	}
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	// A proxy hides a refused connection, so only shard b has the quick kind of failover.
	for range 3 {
		c.add("a", proxied)
		c.add("b")
	}
	tr := newTraffic(c, 2)
	tr.pace = 40 * time.Millisecond
	tr.consume("ordered", imago.Ordered, c.brokers...)
	tr.consume("ordered", imago.Ordered, c.brokers...)
	tr.consume("shared", imago.Shared, c.brokers...)
	tr.take("PULL", "pull", c.brokers...)
	tr.take("SUB", "sub", c.brokers...)
	tr.follow(0, c.brokers...)
	tr.follow(1, c.brokers...)
	tr.produce("go", c.brokers...)
	tr.produce("", c.brokers...)
	tr.pub("text", c.brokers...)
	tr.pub("", c.brokers...)
	tr.awaitProgress(0, 1, 2, 3)

	var deck []int // so that even a short run has every kind
	for done := 0; done < count; {
		for len(deck) < 2 {
			deck = append(deck, random.Perm(len(faults))...)
			if count > len(faults) {
				deck = append(deck, pauseFault, killFault, killFault)
			}
		}
		together := 1 + random.IntN(3)/2
		kinds := slices.Compact(slices.Sorted(slices.Values(deck[:together])))
		deck, done = deck[together:], done+len(kinds)
		c.suffer(kinds, random)
		tr.stopAtAProblem()
		if random.IntN(3) > 0 { // or else the next fault meets a shard that is still recovering
			tr.awaitProgress(0, 1, 2, 3)
		}
	}
	tr.awaitProgress(0, 1, 2, 3)
	tr.finish()
}

// suffer inflicts faults on different brokers of one shard, the first as often as not on its master.
func (c *cluster) suffer(kinds []int, random *rand.Rand) {
	shard := []string{"a", "b"}[random.IntN(2)]
	if slices.ContainsFunc(kinds, func(kind int) bool { return firstPeerFault <= kind && kind <= lastPeerFault }) {
		shard = "a"
	}
	victims := c.in(shard)
	random.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	if master := victims[0].master(shard); random.IntN(2) == 0 && master != nil {
		victims = append([]*broker{master}, others(victims, master)...)
	}
	length := time.Duration(random.Int64N(int64(2 * c.session)))
	var mends []func()
	for i, kind := range kinds {
		c.t.Logf("%s broker %d at %s: %s for %v", time.Now().Format(clock), victims[i].id, victims[i].Addr, faults[kind].name, length.Round(time.Millisecond))
		mends = append(mends, faults[kind].inflict(victims[i]))
	}
	rest(c.t.Context(), length)
	for _, mend := range mends {
		mend()
	}
}
