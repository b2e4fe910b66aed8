package faults

import (
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
)

func TestARollingRestartFailsNoPublishAndRepeatsNoMessage(t *testing.T) {
	c := newCluster(t, never)
	shard := []*broker{c.add("a"), c.add("a"), c.add("a")}
	gateway := c.add("b") // a text client's own connection cannot outlast its broker
	tr := newTraffic(c, 2)
	tr.pace = 2 * time.Millisecond
	tr.consume("ordered", imago.Ordered, shard...)
	tr.consume("shared", imago.Shared, shard...)
	tr.take("PULL", "pull", gateway)
	tr.take("SUB", "sub", gateway)
	tr.produce("go", shard...)
	tr.produce("", shard...)
	tr.pub("text", gateway)
	tr.pub("", gateway)
	for _, b := range append(shard, shard[0]) {
		tr.awaitProgress(0, 1, 2, 3)
		b.Stop()
		b.Restart()
		c.awaitCalm("a")
	}
	tr.awaitProgress(0, 1, 2, 3)
	tr.finish()
	tr.checkFlawless()
}

func TestHandoversAreUnseenByTheMastersOwnTextClients(t *testing.T) {
	c := newCluster(t, never)
	one, two := c.add("a"), c.add("a")
	tr := newTraffic(c, 1)
	tr.pace = time.Millisecond
	tr.take("PULL", "pull", one)
	tr.take("SUB", "sub", two)
	tr.pub("one", one)
	tr.pub("two", two)
	for range 5 {
		tr.awaitProgress(0)
		one.awaitOutput("the master of shard a is broker 2", "cluster", "handover", "a", "--to", "2")
		tr.awaitProgress(0)
		one.awaitOutput("the master of shard a is broker 1", "cluster", "handover", "a", "--to", "1")
	}
	tr.finish()
	tr.checkFlawless()
}

func TestRunningClientsUseANewShard(t *testing.T) {
	c := newCluster(t, never)
	one := c.add("a")
	tr := newTraffic(c, 1)
	tr.consume("ordered", imago.Ordered, one)
	tr.take("PULL", "pull", one)
	tr.take("SUB", "sub", one)
	tr.produce("go", one)
	tr.produce("", one)
	tr.pub("text", one)
	tr.awaitProgress(0)
	c.add("b")
	tr.awaitProgress(0, 1) // by the Go producer alone, as keys do not move
	c.add("b")
	c.add("a")
	tr.pub("", one)
	tr.awaitProgress(0, 1)
	tr.finish()
	tr.checkFlawless()
}
