package faults

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/protocol"
)

const (
	quick    = time.Second      // a session timeout that tests wait out
	never    = 40 * time.Second // one that they do not
	patience = 2 * time.Minute
)

var sharedZooKeeper *zktest.Server

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait; the command line overrides it
	os.Exit(zktest.Run(m, &sharedZooKeeper))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cluster is broker processes under a root of their own.
type cluster struct {
	t         *testing.T
	zooKeeper *zktest.Server
	ensemble  string // if set, the addresses that brokers use in place of zooKeeper
	root      string
	session   time.Duration
	settings  string         // more lines for the cluster section, and any sections after it
	login     []imago.Option // for every client
	brokers   []*broker
	direct    sync.Map // a proxy's address -> its broker's
}

type broker struct {
	*process.Broker
	cluster     *cluster
	id          int
	shard       string
	advertised  string
	toZooKeeper *zktest.Proxy
	fromPeers   *zktest.Proxy // nil unless it is proxied
}

func newCluster(t *testing.T, session time.Duration) *cluster {
	t.Parallel()
	return &cluster{t: t, zooKeeper: sharedZooKeeper, root: sharedZooKeeper.Root(), session: session}
}

// ownZooKeeper gives the cluster a server that it may stop.
func (c *cluster) ownZooKeeper() {
	var err error
	c.zooKeeper, err = zktest.Start()
	must(c.t, err)
	c.t.Cleanup(func() { _ = c.zooKeeper.Close() })
}

// proxied lets a test cut the links by which other brokers reach this one. Go clients pass by the proxy.
func proxied(b *broker) {
	b.fromPeers = zktest.NewProxy(b.cluster.t, b.advertised)
	b.cluster.direct.Store(b.fromPeers.Addr(), b.advertised)
	b.advertised = b.fromPeers.Addr()
}

// add starts a broker, and returns once every broker of its shard is in sync.
func (c *cluster) add(shard string, options ...func(*broker)) *broker {
	c.t.Helper()
	b := c.launch(shard, options...)
	c.awaitCalm(shard)
	return b
}

func (c *cluster) launch(shard string, options ...func(*broker)) *broker {
	c.t.Helper()
	addr, err := zktest.FreeAddr()
	must(c.t, err)
	b := &broker{cluster: c, id: len(c.brokers) + 1, shard: shard, advertised: addr, toZooKeeper: zktest.NewProxy(c.t, c.zooKeeper.Addr())}
	for _, option := range options {
		option(b)
	}
	b.Broker = process.Start(c.t, process.Options{Config: b.config(), Args: []string{"--listen", addr}})
	c.brokers = append(c.brokers, b)
	return b
}

func (b *broker) config() string {
	c := b.cluster
	return fmt.Sprintf("advertise: %s\ncluster:\n  zookeeper: [%s]\n  root: %s\n  broker_id: %d\n  shard: %s\n  session_timeout: %v\n%s\n",
		b.advertised, cmp.Or(c.ensemble, b.toZooKeeper.Addr()), c.root, b.id, b.shard, c.session, c.settings)
}

func (b *broker) rewriteConfig() {
	must(b.cluster.t, os.WriteFile(b.ConfigPath, []byte(b.config()), 0o600))
}

func (c *cluster) in(shard string) []*broker {
	return slices.DeleteFunc(slices.Clone(c.brokers), func(b *broker) bool { return b.shard != shard })
}

func others(brokers []*broker, but *broker) []*broker {
	return slices.DeleteFunc(slices.Clone(brokers), func(b *broker) bool { return b == but })
}

func (c *cluster) connect(ctx context.Context, seeds ...*broker) (*imago.Client, error) {
	var addrs []string
	for _, b := range seeds {
		addrs = append(addrs, b.Addr)
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if direct, ok := c.direct.Load(addr); ok {
			addr = direct.(string)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return imago.Dial(ctx, strings.Join(addrs, ","), append([]imago.Option{imago.WithDialer(dial), imago.WithTimeout(patience)}, c.login...)...)
}

func (c *cluster) client(seeds ...*broker) (client *imago.Client) {
	c.t.Helper()
	await.Until(c.t, "a client connects", func() bool {
		client, _ = c.connect(c.t.Context(), seeds...)
		return client != nil
	})
	c.t.Cleanup(client.Close)
	return client
}

func (b *broker) telnet() *telnet.Conn { return telnet.Dial(b.cluster.t, b.Addr) }

// pause returns once every thread of the process has stopped.
func (b *broker) pause() {
	b.Signal(syscall.SIGSTOP)
	await.Until(b.cluster.t, "the process stops", func() bool {
		pid, _ := syscall.Wait4(b.PID(), nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return pid == b.PID()
	})
}

// view is a shard as this broker sees it, or the zero report if it does not answer.
func (b *broker) view(shard string) protocol.ShardReport {
	ctx, cancel := context.WithTimeout(b.cluster.t.Context(), 10*time.Second)
	defer cancel()
	client, err := b.cluster.connect(ctx, b)
	if err != nil {
		return protocol.ShardReport{}
	}
	defer client.Close()
	reports, _ := imago.Rows[protocol.ShardReport](ctx, client, imago.Request{Verb: protocol.ClusterStatus})
	for _, report := range reports {
		if report.Name == shard {
			return report
		}
	}
	return protocol.ShardReport{}
}

// sees is what this broker says of another.
func (b *broker) sees(other *broker) protocol.MemberReport {
	for _, member := range b.view(other.shard).Brokers {
		if member.ID == other.id {
			return member
		}
	}
	return protocol.MemberReport{}
}

// master is a shard's master as this broker sees it, or nil.
func (b *broker) master(shard string) *broker {
	for _, member := range b.view(shard).Brokers {
		if member.Master {
			return b.cluster.brokers[member.ID-1]
		}
	}
	return nil
}

// awaitCalm waits until all of a shard's brokers see each other running and in sync, and returns the master.
func (c *cluster) awaitCalm(shard string) (master *broker) {
	c.t.Helper()
	brokers := c.in(shard)
	await.Until(c.t, "shard "+shard+" is whole", func() bool {
		for _, b := range brokers {
			report, whole := b.view(shard), 0
			for _, member := range report.Brokers {
				if member.InSync && member.Address != "" {
					whole++
				}
			}
			if whole != len(brokers) || report.State != protocol.ShardServing {
				return false
			}
		}
		master = brokers[0].master(shard)
		return master != nil
	})
	return master
}

// awaitGone waits until a broker's registration has expired.
func (b *broker) awaitGone(other *broker) {
	b.cluster.t.Helper()
	await.Until(b.cluster.t, "the registration expires", func() bool {
		member := b.sees(other)
		return member.ID == other.id && member.Address == ""
	})
}

// awaitSuccessor waits until this broker sees another master than old.
func (b *broker) awaitSuccessor(old *broker) (master *broker) {
	b.cluster.t.Helper()
	await.Until(b.cluster.t, "another master is elected", func() bool {
		master = b.master(old.shard)
		return master != nil && master != old
	})
	return master
}

// run runs the imago command against this broker, and returns all that it printed.
func (b *broker) run(args ...string) (string, error) {
	out, err := b.Command(args...).CombinedOutput()
	return string(out), err
}

// awaitOutput repeats a command until it prints want, as an operator would while a change spreads.
func (b *broker) awaitOutput(want string, args ...string) {
	b.cluster.t.Helper()
	last := ""
	defer func() {
		if !strings.Contains(last, want) {
			b.cluster.t.Logf("it printed: %s", last)
		}
	}()
	await.Until(b.cluster.t, fmt.Sprintf("imago %s prints %q", strings.Join(args, " "), want), func() bool {
		last, _ = b.run(args...)
		return strings.Contains(last, want)
	})
}
