package cluster_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

var zooKeeper *zktest.Server

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait; the command line overrides it
	before := goleak.IgnoreCurrent()
	code := zktest.Run(m, &zooKeeper)
	if err := goleak.Find(before); err != nil && code == 0 {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// testCluster is brokers in this process, under a root of their own.
type testCluster struct {
	t    *testing.T
	root string
}

func newCluster(t *testing.T) *testCluster { return &testCluster{t, zooKeeper.Root()} }

func (c *testCluster) member(id int, shard string) imagotest.Option {
	return imagotest.WithConfig(func(config *conf.Config) {
		config.Cluster = &conf.Cluster{
			ZooKeeper: []string{zooKeeper.Addr()}, Root: c.root, BrokerID: id, Shard: shard, SessionTimeout: 4 * time.Second,
		}
	})
}

// start returns once the broker is a master that commits, or a replica in sync.
func (c *testCluster) start(id int, shard string, options ...imagotest.Option) *imagotest.Broker {
	c.t.Helper()
	b := imagotest.Start(c.t, append([]imagotest.Option{c.member(id, shard)}, options...)...)
	awaitReady(c.t, b)
	return b
}

func awaitReady(t *testing.T, b *imagotest.Broker) {
	t.Helper()
	await.Until(t, "the broker is ready", func() bool { return b.Node.Cluster().Ready() == nil })
}

func dial(t *testing.T, b *imagotest.Broker) *telnet.Conn {
	t.Helper()
	return telnet.Dial(t, b.Addr)
}

func askRows[T any](t *testing.T, c *telnet.Conn, request string) (rows []T) {
	t.Helper()
	for _, line := range c.Ask(request) {
		if text, ok := strings.CutPrefix(line, "ROW "); ok {
			var row T
			if err := json.Unmarshal([]byte(text), &row); err != nil {
				t.Fatal(err)
			}
			rows = append(rows, row)
		} else if !strings.HasPrefix(line, "+OK") {
			t.Fatalf("%s: %s", request, line)
		}
	}
	return rows
}

// masterOf is the id of a shard's master as a broker sees it, or -1.
func masterOf(b *imagotest.Broker, shard string) int {
	for _, report := range b.Node.Cluster().Status() {
		if i := slices.IndexFunc(report.Brokers, func(m protocol.MemberReport) bool { return m.Master }); report.Name == shard && i >= 0 {
			return report.Brokers[i].ID
		}
	}
	return -1
}

// stored returns the bytes of every committed batch of a partition on one broker.
func stored(t *testing.T, b *imagotest.Broker, topic string, partition int) (data []byte) {
	t.Helper()
	found, err := b.Node.Broker().Topic(topic)
	if err != nil {
		return nil
	}
	p, err := found.Partition(partition)
	if err != nil {
		return nil
	}
	err = p.Log.Each(p.Log.Bounds().First, p.Log.Committed(), func(batch protocol.Batch) error {
		data = append(data, batch...)
		return nil
	})
	if err != nil {
		return []byte(b.Addr + err.Error())
	}
	return data
}

func awaitIdentical(t *testing.T, topic string, partition int, brokers ...*imagotest.Broker) {
	t.Helper()
	await.Until(t, "the copies are identical", func() bool {
		first := stored(t, brokers[0], topic, partition)
		return len(first) > 0 && !slices.ContainsFunc(brokers[1:], func(b *imagotest.Broker) bool { return !slices.Equal(first, stored(t, b, topic, partition)) })
	})
}

// publish sends count pipelined messages, numbered from first, and fails unless all are stored.
func publish(t *testing.T, c *telnet.Conn, topicAndOptions string, first, count int) {
	t.Helper()
	var requests strings.Builder
	for i := range count {
		requests.WriteString("PUB " + topicAndOptions + " :" + strconv.Itoa(first+i) + "\n")
	}
	c.Send(requests.String())
	for range count {
		c.Expect("+OK ...")
	}
}

func payloads(lines []string) (all []string) {
	for i, line := range lines {
		if strings.HasPrefix(line, "MSG ") {
			all = append(all, lines[i+1])
		}
	}
	return all
}

func numbers(first, count int) (all []string) {
	for i := range count {
		all = append(all, strconv.Itoa(first+i))
	}
	return all
}
