package cluster_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

// tally is what the Go members of the group g have handled.
type tally struct {
	mu       sync.Mutex
	payloads []string
}

func (y *tally) join(t *testing.T, b *imagotest.Broker) {
	t.Helper()
	client, err := imago.Dial(t.Context(), b.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	consumer, err := client.NewConsumer(t.Context(), "t", "g", imago.ConsumerConfig{From: new(imago.FromFirst())})
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() {
		result <- consumer.Run(t.Context(), func(_ context.Context, d *imago.Delivery) error {
			y.mu.Lock()
			defer y.mu.Unlock()
			y.payloads = append(y.payloads, string(d.Payload))
			return nil
		})
	}()
	t.Cleanup(func() {
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
}

// await returns the payloads once there are at least so many.
func (y *tally) await(t *testing.T, count int) (got []string) {
	t.Helper()
	await.Until(t, "the messages are handled", func() bool {
		y.mu.Lock()
		defer y.mu.Unlock()
		got = slices.Clone(y.payloads)
		return len(got) >= count
	})
	return got
}

func TestGoMembersFollowNewShardsAndHandovers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := c.start(1, "a")
	c.start(2, "a")
	publisher, handled := dial(t, one), new(tally)
	publisher.Play("> TOPIC CREATE t\n+OK ...")
	handled.join(t, one)
	handled.join(t, one)
	publish(t, publisher, "t partition=0", 0, 100)
	c.start(3, "b")
	await.Until(t, "the topic has grown", func() bool { return len(askRows[protocol.Route](t, publisher, "TOPIC ROUTE t")[0].Shards) == 2 })
	publish(t, publisher, "t partition=1", 100, 100)
	await.Until(t, "each member owns a partition", func() bool {
		cursors := askRows[protocol.GroupReport](t, publisher, "GROUP INFO t g")[0].Cursors
		return len(cursors) == 2 && cursors[0].Member != "" && cursors[1].Member != "" && cursors[0].Member != cursors[1].Member
	})
	for round := range 4 {
		publish(t, publisher, "t partition=0", 200+100*round, 100)
		publisher.Play("> CLUSTER HANDOVER a\n+OK ...")
	}
	publish(t, publisher, "t partition=0", 600, 1)
	got, want := handled.await(t, 601), numbers(0, 601)
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("handled %v", got)
	}
}

func TestAGoMemberReadsItsBacklogFromAReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	master := c.start(1, "a", imagotest.WithConfig(func(config *conf.Config) { config.Cluster.ReplicaReads = 1 }))
	replica := c.start(2, "a")
	await.Until(t, "the replica is offered", func() bool { return len(master.Node.Cluster().Brokers()["a"].Replicas) == 1 })
	publisher, handled := dial(t, master), new(tally)
	publisher.Play("> TOPIC CREATE t\n+OK ...")
	publish(t, publisher, "t", 0, 500)
	awaitIdentical(t, "t", 0, master, replica)
	handled.join(t, master)
	handled.await(t, 500)
	if replica.Node.Broker().Report().MessagesOut == 0 {
		t.Fatal("the replica served nothing")
	}
	replica.Stop()
	publish(t, publisher, "t", 500, 100)
	if got := handled.await(t, 600); !slices.Equal(got, numbers(0, 600)) {
		t.Fatalf("handled %v", got)
	}
}
