package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

const backlogPayload = 1 << 10

// fill publishes messages that hold their own offsets, if the partition begins at first.
func fill(c *cluster, name string, first, count int) {
	c.t.Helper()
	producer, err := c.client(c.brokers...).NewProducer(c.t.Context(), name, imago.ProducerConfig{Partitioner: imago.ToPartition(0)})
	must(c.t, err)
	for i := range count {
		must(c.t, producer.Send(c.t.Context(), imago.Message{Payload: filling(uint64(first + i))}, nil))
	}
	must(c.t, producer.Close(c.t.Context()))
}

func filling(offset uint64) []byte {
	number := strconv.AppendUint(nil, offset, 10)
	return append(number, bytes.Repeat([]byte{' '}, backlogPayload-len(number))...)
}

func expectFilling(t *testing.T, record *imago.Record, err error, offset int) {
	t.Helper()
	if must(t, err); record.Offset != uint64(offset) || !bytes.Equal(record.Payload, filling(record.Offset)) {
		t.Fatalf("got %.12q at offset %d, want offset %d", record.Payload, record.Offset, offset)
	}
}

// awaitCommitted waits until this very broker knows that an offset of partition 0 is committed.
func (b *broker) awaitCommitted(offset int) {
	c := b.cluster
	client := c.client(b)
	await.Until(c.t, "the replica has heard of the commit", func() bool {
		reply, err := client.Do(c.t.Context(), imago.Request{
			Verb: protocol.Get, Args: []string{topic, "0", strconv.Itoa(offset)}, Options: map[string]string{"format": "batch"}, Broker: b.Addr,
		})
		return err == nil && len(reply.Frames) > 0
	})
}

func TestAReplicaCatchesUpFromFarBehindWhileTheShardServes(t *testing.T) {
	c := newCluster(t, never)
	one, two := c.add("a"), c.add("a")
	tr := newTraffic(c, 1)
	tr.consume("ordered", imago.Ordered, one)
	tr.produce("go", one)
	tr.awaitProgress(0)
	two.Kill()
	one.awaitOutput("created", "topic", "create", "big", "--segment", "1MiB")
	fill(c, "big", 0, 30_000)
	two.Restart()
	c.add("a")
	tr.awaitProgress(0)
	tr.finish()
	tr.checkFlawless()
}

func TestRetentionOvertakesAReplicaInMidStream(t *testing.T) {
	c := newCluster(t, 8*quick)
	one := c.add("a", proxied)
	conn := one.telnet()
	conn.Play("> TOPIC CREATE t segment=1MiB\n+OK ...")
	const count = 60_000 // more than the buffers on the way hold
	fill(c, topic, 0, count)

	// A replica that is sent nothing drops its stream, so this one is only slowed.
	one.fromPeers.Throttle()
	two := c.launch("a")
	await.Until(t, "the replica has begun", func() bool { return len(two.logs()) > 0 })
	conn.Play("> TOPIC UPDATE t retention.bytes=2MiB\n+OK")
	await.Until(t, "the messages expire", func() bool { return strings.HasPrefix(conn.Ask("GET t 0 50000 max=1")[0], "-ERR out_of_range") })
	one.fromPeers.Heal()
	c.awaitCalm("a")
	fill(c, topic, count, 10)
	c.awaitIdentical(c.brokers, true)

	one.Stop()
	reader, err := c.client(two).NewReader(t.Context(), topic, 0, imago.ReaderConfig{From: imago.FromOffset(count - 100)})
	must(t, err)
	for offset := count - 100; offset < count+10; offset++ {
		record, err := reader.Next(t.Context())
		expectFilling(t, record, err, offset)
	}
}

func TestABigBacklogIsReadFromAReplica(t *testing.T) {
	c := newCluster(t, never)
	c.settings = "  replica_reads: 1MiB"
	one, two := c.add("a"), c.add("a")
	const count = 12_000
	fill(c, topic, 0, count)
	client, toReplica := c.client(one), c.client(two)
	two.awaitCommitted(count - 1)
	var served uint64
	expectMostFromTheReplica := func() {
		t.Helper()
		stats, err := imago.Rows[protocol.BrokerReport](t.Context(), toReplica, imago.Request{Verb: protocol.Stats, Broker: two.Addr})
		must(t, err)
		if got := stats[0].MessagesOut - served; got < count/2 {
			t.Errorf("the replica served %d of %d messages", got, count)
		}
		served = stats[0].MessagesOut
	}

	reader, err := client.NewReader(t.Context(), topic, 0, imago.ReaderConfig{})
	must(t, err)
	for offset := range count {
		record, err := reader.Next(t.Context())
		expectFilling(t, record, err, offset)
	}
	expectMostFromTheReplica()

	consumer, err := client.NewConsumer(t.Context(), topic, "g", imago.ConsumerConfig{From: new(imago.FromFirst()), Drain: true})
	must(t, err)
	for offset := range count {
		d, err := consumer.Next(t.Context())
		must(t, err)
		expectFilling(t, &d.Record, nil, offset)
		d.Ack()
	}
	if _, err := consumer.Next(t.Context()); !errors.Is(err, io.EOF) {
		t.Errorf("after the backlog came %v", err)
	}
	must(t, consumer.Close(t.Context()))
	expectMostFromTheReplica()
	one.telnet().Play("> PULL t g\n+OK count=0")
}

func TestPlainReadersGoOnWhileThereIsNoMaster(t *testing.T) {
	const count = 100
	prepare := func(c *cluster) (master, replica, gateway *broker) {
		_, _, gateway = c.add("a"), c.add("a"), c.add("b")
		newTraffic(c, 1)
		fill(c, topic, 0, count)
		master = c.awaitCalm("a")
		replica = others(c.in("a"), master)[0]
		replica.awaitCommitted(count - 1)
		return master, replica, gateway
	}
	expectReads := func(c *cluster, replica, gateway *broker) {
		ctx, cancel := context.WithTimeout(c.t.Context(), patience)
		defer cancel()
		reader, err := c.client(gateway).NewReader(ctx, topic, 0, imago.ReaderConfig{})
		must(c.t, err)
		for offset := range count {
			record, err := reader.Next(ctx)
			expectFilling(c.t, record, err, offset)
		}
		for _, b := range []*broker{replica, gateway} {
			b.telnet().Play("> GET t 0 99 max=1 wait=1m\nMSG t 0 99 ...\n99 ...\n+OK count=1 ...")
		}
	}

	t.Run("as ZooKeeper cannot elect one", func(t *testing.T) {
		c := newCluster(t, never)
		master, replica, gateway := prepare(c)
		replica.toZooKeeper.Stall()
		defer replica.toZooKeeper.Heal()
		master.Kill()
		expectReads(c, replica, gateway)
	})
	t.Run("as no replica is in sync", func(t *testing.T) {
		c := newCluster(t, never)
		master, replica, gateway := prepare(c)
		replica.Stop()
		fill(c, topic, count, 1)
		master.Stop()
		replica.Restart()
		expectReads(c, replica, gateway)
	})
}
