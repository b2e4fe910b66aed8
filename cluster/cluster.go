// Package cluster makes a broker one of many. It connects the rules of cluster/shard to the records
// of cluster/registry, to the engine, and to the other brokers.
//
//	folder.go, join.go     which cluster and shard a data folder belongs to, and whether it may join
//	start.go               sets the loops below going, and says when the broker is ready
//	adopt.go               gives a new ZooKeeper the topics and groups of a folder that outlived the old
//	control.go             follows the state machine's plan, as master.go or as replica.go
//	accounts.go            how far a master has written and committed each log
//	current.go             whether a master knows where its partitions end
//	sender.go, stream.go   what a master sends a replica, and the format of it
//	damage.go, repair.go   remember damage, and mend it from another broker's copy
//	catalog.go, routes.go  keep topics and routes as ZooKeeper has them; groups.go does so for groups
//	peer.go, link.go       a connection to another broker (see handshake.go), and requests that share one
//	forward.go, relay*.go  take plain clients' requests to the right master
//	mesh.go                keeps a connection to every other broker, for core NATS
//	commands.go            what operators ask of a cluster, with status.go, handover.go and retire.go
//
// It imports protocol, the engine and its own sub-packages.
package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
)

// Options say which cluster a broker is in, and as what.
type Options struct {
	Registry registry.Options
	BrokerID int
	Shard    string
	Address  string // as advertised

	MinInSync    int
	ReplicaReads int64  // a reader further behind, in bytes, is pointed at a replica; 0: never
	Secret       string // shared by the brokers
	// TLS, if set, gives the configuration with which to dial another broker.
	TLS    func() *tls.Config
	Logger *slog.Logger
}

// Cluster is a broker's place in its cluster. It implements engine.Cluster.
type Cluster struct {
	options  Options
	logger   *slog.Logger
	self     shard.Member
	registry *registry.Registry
	view     *registry.View
	folder   *folder
	broker   *engine.Broker
	began    time.Time
	// holdsMessages is true of a folder that held any at the start.
	holdsMessages bool

	routes      atomic.Pointer[routes]
	viewChanged log.Signal // raised once the machine and the routes have taken in a change
	catalog     catalog
	repairs     repairs
	forwarder   forwarder
	peers       sync.Map    // *engine.Session -> *peerSession
	adopting    atomic.Bool // see membership.Adopting
	relays      sync.Map    // *engine.Session -> *relay
	// adoptingTopics is the first part of adopting, which needs no other broker.
	adoptingTopics atomic.Bool

	mu          sync.Mutex // guards the machine, and the master's accounts
	machine     *shard.Machine[*log.Log]
	plan        shard.Plan // as last acted on
	master      *master    // nil unless this broker leads
	following   atomic.Pointer[replica]
	currency    currency
	planChanged log.Signal // raised at each tick too
	wakeControl chan struct{}

	ctx     context.Context
	stop    context.CancelFunc
	spawnMu sync.Mutex // orders spawn and Close
	running sync.WaitGroup
}

// now is the state machine's clock.
func (c *Cluster) now() time.Duration { return time.Since(c.began) }

// lag is how long a replica may be silent or behind before commits go on without it.
func (c *Cluster) lag() time.Duration { return c.options.Registry.SessionTimeout / 2 }

func (c *Cluster) tick() time.Duration { return min(c.lag()/10, 50*time.Millisecond) }

// stallLimit is how long a write may wait to commit. It is well past the dropping of a slow replica.
func (c *Cluster) stallLimit() time.Duration { return 3 * c.lag() }

// patience is how long a request waits for a shard to have a master that commits. It outlasts the
// replacement of a silent one.
func (c *Cluster) patience() time.Duration {
	return 2*c.options.Registry.SessionTimeout + 2*time.Second
}

// Close leaves the cluster. The broker's connections have closed, and the broker closes next.
func (c *Cluster) Close() {
	c.spawnMu.Lock()
	c.stop()
	c.spawnMu.Unlock()
	c.running.Wait()
	c.registry.Close()
}

// spawn runs work that ends soon after c.ctx does. What starts after that, for a request that outlasted
// the drain, only fails its caller, so Close need not wait for it.
func (c *Cluster) spawn(work func()) {
	c.spawnMu.Lock()
	defer c.spawnMu.Unlock()
	if c.ctx.Err() != nil {
		go work()
		return
	}
	c.running.Go(work)
}
