package cluster_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

func TestAStandaloneBrokerJoinsAndTheClusterGrows(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one := imagotest.Start(t)
	publish(t, dial(t, one), "t key=k", 0, 10)
	one.Restart(c.member(1, "a"))
	conn := dial(t, one)
	expectNumbers(t, conn, "t", 10)

	two := c.start(2, "b")
	await.Until(t, "the topic has a partition on the new shard", func() bool {
		return slices.Equal(askRows[protocol.Route](t, conn, "TOPIC ROUTE t")[0].Shards, []string{"a", "b"})
	})
	for i := range 10 {
		publish(t, conn, "t id=i"+fmt.Sprint(i)+" key=k", 10+i, 1)
	}
	expectNumbers(t, dial(t, two), "t", 20) // the key has not moved
	for i := range 10 {
		publish(t, conn, "t", i, 1)
	}
	report := askRows[protocol.TopicReport](t, dial(t, two), "TOPIC INFO t")[0]
	if report.Messages != 30 || len(report.Partitions) != 2 || report.Partitions[1].Next != 5 || report.Partitions[1].Shard != "b" {
		t.Errorf("keyless messages did not go round the shards: %+v", report)
	}

	waiter := dial(t, one)
	waiter.Send("GET t 1 5 wait=1m\n")
	dial(t, two).Play("> PUB t partition=1 h.a=\"b c\" :woken\n+OK partition=1 offset=5")
	waiter.Play("MSG t 1 5 time=... h.a=\"b c\" 5\nwoken\n+OK count=1 next=6 ...")

	two.Stop()
	for i := range 4 {
		conn.Play(fmt.Sprintf("> PUB t :%d\n+OK partition=0 ...", i))
	}
	if report := askRows[protocol.TopicReport](t, conn, "TOPIC LIST")[0]; !slices.Equal(report.Unreachable, []string{"b"}) {
		t.Errorf("the shard that is down is not named: %+v", report)
	}
}

// Clients that wait at the door are let in only when the folder's topics, and the file's, belong to the shard.
func TestRequestsThatMeetAStandaloneBrokerAsItJoins(t *testing.T) {
	t.Parallel()
	b := imagotest.Start(t)
	publish(t, dial(t, b), "t key=k", 0, 3)
	b.Stop()

	var waiting sync.WaitGroup
	defer waiting.Wait()
	for request, want := range map[string]string{
		"GET t 0 0 max=1":           "+OK count=1",
		"FIND t key=k max=1":        "+OK count=1",
		"PULL t g from=first max=1": "+OK count=1",
		"PUB u partition=3 :x":      "+OK partition=3 offset=0",
		"TOPIC INFO t":              "+OK",
		"PUB t key=k :late":         "+OK partition=0 offset=3",
	} {
		addr := b.Addr
		waiting.Go(func() {
			await.Until(t, "the broker listens", func() bool {
				conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
				return err == nil && conn.Close() == nil
			})
			reply := telnet.Dial(t, addr).Ask(request)
			if got := reply[len(reply)-1]; !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %s, want %s", request, got, want)
			}
		})
	}
	b.Restart(newCluster(t).member(1, "a"), imagotest.WithConfig(func(config *conf.Config) {
		listed := conf.Topic{Name: "u", Settings: protocol.DefaultTopicSettings()}
		listed.Settings.Partitions = 4
		config.Topics = append(config.Topics, listed)
	}))
}

// Its groups cannot be read until a replica lets it commit, and no topic may wait behind them.
func TestAStandaloneBrokerJoinsAShardThatNeedsAReplica(t *testing.T) {
	t.Parallel()
	founder, topics := imagotest.Start(t), []string{"t", "u", "v", "w"}
	for _, topic := range topics {
		publish(t, dial(t, founder), topic+" key=k", 0, 2)
		member := dial(t, founder)
		member.Ask("PULL " + topic + " g from=first max=1")
		member.Play("> ACK " + topic + " g 0 0\n+OK")
	}

	c, needsTwo := newCluster(t), imagotest.WithConfig(func(config *conf.Config) { config.Cluster.MinInSync = 2 })
	var waited atomic.Bool
	watch := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		waited.CompareAndSwap(false, strings.HasPrefix(a.Value.String(), "cannot bring a topic in line"))
		return a
	}}
	founder.Restart(c.member(1, "a"), needsTwo, func(_ *conf.Config, options *node.Options) {
		options.Logger = slog.New(slog.NewTextHandler(t.Output(), watch))
	})
	if waited.Load() {
		t.Error("the start waited for a commit that could not come")
	}
	replica := c.start(2, "a", needsTwo)
	for _, topic := range topics {
		if got := payloads(dial(t, replica).Ask("PULL " + topic + " g wait=30s")); !slices.Equal(got, []string{"1"}) {
			t.Errorf("the group of %s got %q", topic, got)
		}
	}
}

func TestRetiringAShard(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, _ := c.start(1, "a"), c.start(2, "b")
	conn := dial(t, one)
	await.Until(t, "both shards are known", func() bool { return len(one.Node.Cluster().Shards()) == 2 })
	conn.Play(`
		> PUB t partition=1 :on b
		+OK partition=1 offset=0 created=true
		> CLUSTER RETIRE b
		-ERR conflict ...TOPIC RESPREAD t...`)
	await.Until(t, "the shard drains", func() bool { return len(one.Node.Cluster().Shards()) == 1 })
	conn.Play("> TOPIC RESPREAD t\n+OK")
	await.Until(t, "the messages stand in the way", func() bool { return strings.Contains(conn.Ask("CLUSTER RETIRE b")[0], "it holds messages of t") })
	conn.Play("> PUB t :a\n+OK partition=0 offset=0\n> PUB t :b\n+OK partition=0 offset=1\n> TOPIC UPDATE t retention.age=1ms\n+OK")
	await.Until(t, "the shard retires", func() bool { return conn.Ask("CLUSTER RETIRE b")[0] == "+OK" })
	await.Until(t, "its partition is gone", func() bool { return strings.HasPrefix(conn.Ask("GET t 1 0")[0], "-ERR no_partition") })
	conn.Play("> CLUSTER RETIRE a\n-ERR conflict a is the only shard in service")
}

func TestRemovingAReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	one, two := c.start(1, "a"), c.start(2, "a")
	conn := dial(t, one)
	await.Until(t, "a running broker is refused", func() bool { return strings.Contains(conn.Ask("CLUSTER REMOVE 2")[0], "broker 2 is running") })
	conn.Play("> CLUSTER REMOVE 9\n-ERR conflict broker 9 is on no shard's roster...")
	two.Stop()
	await.Until(t, "the replica can be removed", func() bool { return conn.Ask("CLUSTER REMOVE 2")[0] == "+OK" })
	report := askRows[protocol.ShardReport](t, conn, "CLUSTER STATUS")[0]
	if len(report.Brokers) != 1 || !strings.Contains(fmt.Sprint(report.Warnings), "shard a has no replica") {
		t.Errorf("got %+v", report)
	}
}

func digestFolder(t *testing.T, dir string) string {
	t.Helper()
	digest := sha256.New()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if fmt.Fprint(digest, path); err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		digest.Write(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return string(digest.Sum(nil))
}

func TestFoldersThatDoNotBelongAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	c, other := newCluster(t), newCluster(t)
	one := c.start(1, "a")
	publish(t, dial(t, one), "t", 0, 1)
	folderOf := func(b *imagotest.Broker, topic string) string {
		publish(t, dial(t, b), topic, 0, 1)
		b.Stop()
		return b.Config.Data
	}
	foreign := other.start(1, "a")
	dial(t, foreign).Play("> GET t 0 0\n-ERR no_topic ...")
	ofAnotherCluster, ofShardB := folderOf(foreign, "u"), folderOf(c.start(2, "b"), "u")

	for name, test := range map[string]struct {
		data, shard, advertise, want string
		id                           int
	}{
		"a live id":        {data: t.TempDir(), id: 1, shard: "z", want: "registered as broker 1"},
		"a live address":   {data: t.TempDir(), id: 7, shard: "z", advertise: one.Addr, want: one.Addr},
		"another cluster":  {data: ofAnotherCluster, id: 7, shard: "a", want: "another cluster"},
		"another shard":    {data: ofShardB, id: 7, shard: "a", want: "belongs to shard b"},
		"as a replica":     {data: folderOf(imagotest.Start(t), "v"), id: 7, shard: "a", want: "holds messages"},
		"a clashing topic": {data: folderOf(imagotest.Start(t), "t"), id: 7, shard: "z", want: "holds a topic t"},
		"with no cluster":  {data: ofShardB, want: "belongs to shard b of a cluster"},
	} {
		config := conf.Default()
		config.Listen, config.HTTP, config.Data, config.Advertise = "127.0.0.1:0", conf.Off, test.data, test.advertise
		if test.shard != "" {
			c.member(test.id, test.shard)(&config, nil)
			config.Cluster.SessionTimeout = time.Second
		}
		before := digestFolder(t, test.data)
		started, err := node.Start(t.Context(), config, node.Options{})
		if err == nil {
			_ = started.Shutdown(context.Background())
		}
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want an error with %q", name, err, test.want)
		}
		if digestFolder(t, test.data) != before {
			t.Errorf("%s: the folder was changed", name)
		}
	}
}

func TestClientsAreNeverGivenAWildcardAddress(t *testing.T) {
	t.Parallel()
	b := newCluster(t).start(1, "a", imagotest.WithConfig(func(config *conf.Config) { config.Advertise = "localhost:1" }))
	route := askRows[protocol.Route](t, dial(t, b), "TOPIC ROUTE t create=true")[0]
	if got := route.Brokers["a"].Master; got != "localhost:1" {
		t.Errorf("the master is given as %q", got)
	}
}

func TestOnlyBrokersMayReplicate(t *testing.T) {
	t.Parallel()
	conn := dial(t, newCluster(t).start(1, "a"))
	conn.Play(`
		> REPLICA 0
		> ` + `
		-ERR denied REPLICA is for the cluster's own brokers
		> PEER 2/2/x
		+OK nonce=1/... proof=...
		> FETCH 00 0
		-ERR denied ...
		> PEER 2/2/x guess
		-ERR denied ...`)
	if rest := conn.Rest(); rest != "" {
		t.Errorf("after a false proof came %q", rest)
	}
}
