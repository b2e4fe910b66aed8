package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// registryPatience bounds the wait for ZooKeeper at the start.
const registryPatience = 30 * time.Second

// Join registers a broker, if its data folder may be part of the shard. It changes nothing in the
// folder. The caller then opens the engine, with this as its Cluster, OnDamage and KeepDamage, and calls
// Attach and Start.
func Join(ctx context.Context, fsys disk.FS, options Options) (*Cluster, error) {
	// Held meanwhile, or a second process on this folder would displace the first one's registration.
	lock, err := fsys.Lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	c := &Cluster{options: options, logger: options.Logger, folder: &folder{fs: fsys}, began: time.Now(), wakeControl: make(chan struct{}, 1)}
	if err := c.identify(); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, registryPatience+2*options.Registry.SessionTimeout)
	defer cancel()
	options.Registry.ClusterID, options.Registry.Logger = c.folder.saved.Cluster, c.logger
	if c.registry, err = registry.Open(ctx, options.Registry); err != nil {
		return nil, err
	}
	c.view = c.registry.View()
	if err = c.admit(); err == nil {
		err = c.registry.Register(ctx, registry.Broker{Member: c.self, Shard: options.Shard, Address: options.Address})
	}
	if err != nil {
		c.registry.Close()
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.catalog.init(c)
	c.repairs.init(c)
	c.forwarder.init(c)
	c.refreshRoutes()
	return c, nil
}

// identify decides who this broker is. A folder keeps its name in the shard only if nothing can have
// happened to it that the shard did not see.
func (c *Cluster) identify() (err error) {
	saved := &c.folder.saved
	if *saved, err = readMembership(c.folder.fs); err != nil {
		return err
	}
	if saved.Cluster != "" && saved.Shard != c.options.Shard {
		return fmt.Errorf("it belongs to shard %s, not %s; correct cluster.shard, or use an empty folder", saved.Shard, c.options.Shard)
	}
	storageID, err := log.PeekStorageID(c.folder.fs)
	if c.self = saved.Member; storageID == "" || storageID != saved.StorageID || saved.Member.Broker != c.options.BrokerID {
		c.self = shard.Member{Broker: c.options.BrokerID, Storage: rand.Uint64() | 1}
	}
	return err
}

func (c *Cluster) admit() error {
	stored, err := engine.StoredTopics(c.folder.fs)
	if err != nil {
		return err
	}
	saved := &c.folder.saved
	node, isNew := c.view.Shard(c.options.Shard), saved.Cluster == ""
	for _, topic := range stored {
		c.holdsMessages = c.holdsMessages || topic.HasLogs
		saved.Adopting = saved.Adopting || isNew && node.Version == 0 && !isUnadopted(&topic.Topic)
		if other, ok := c.view.Topic(topic.Name); ok && other.ID != topic.ID && topic.HasLogs && (isNew || isUnadopted(&topic.Topic)) {
			return fmt.Errorf("it holds a topic %s, and the cluster has another of that name; delete one of them first", topic.Name)
		}
	}
	if node.Mark == shard.Retired {
		return fmt.Errorf("the shard %s has been retired; choose another cluster.shard, with an empty folder", c.options.Shard)
	}
	c.adopting.Store(saved.Adopting)
	return shard.Admit(node, c.self, saved.Vow, c.holdsMessages)
}

// isUnadopted reports whether a topic is still as a standalone broker defined it.
func isUnadopted(topic *protocol.Topic) bool { return slices.Contains(topic.Shards, "") }

// Attach gives the cluster its broker, which is open and does not yet serve.
func (c *Cluster) Attach(broker *engine.Broker) error {
	c.broker = broker
	if err := c.checkAdoptedShard(); err != nil {
		return err
	}
	c.machine = shard.New[*log.Log](shard.Config{
		Self: c.self, Vow: c.folder.saved.Vow, HoldsMessages: c.holdsMessages, LastEpoch: lastEpoch(broker.Store()),
		MinInSync: c.options.MinInSync, Lag: c.lag(), Lease: handoverLease,
	})
	broker.Store().Observe(observer{c})
	broker.RefusePublishes(errStarting)
	return c.folder.update(func(m *membership) {
		m.Cluster, m.Shard = c.view.ClusterID(), c.options.Shard
		m.Member, m.StorageID = c.self, broker.Store().StorageID()
	})
}

func lastEpoch(store *log.Store) (epoch uint32) {
	for _, l := range store.Logs() {
		epoch = max(epoch, epochAt(l, math.MaxUint64))
	}
	return epoch
}

var errStarting = protocol.Unavailable.Errorf("the shard has too few brokers in sync to store anything; try again")

// Start takes up the broker's role, once other brokers can reach it. It waits a little for the broker
// to be a master that commits or a replica in sync, so that a rolling restart can go on at once.
func (c *Cluster) Start(ctx context.Context) error {
	for _, t := range c.broker.Topics() {
		c.catalog.mark(t.Name)
	}
	c.observe()
	c.catalog.syncPending()
	for _, run := range []func(){c.runControl, c.catalog.run, c.runRepairs, c.boundSyncs, c.adopt} {
		c.spawn(run)
	}

	ctx, cancel := context.WithTimeout(ctx, c.lag()+time.Second)
	defer cancel()
	_ = c.planChanged.Wait(ctx, func() bool { return c.currentPlan().Refusal != nil || c.isSettled() })
	if refusal := c.currentPlan().Refusal; refusal != nil {
		return refusal
	}
	c.catalog.syncPending()
	for _, report := range c.Status() {
		for _, warning := range report.Warnings {
			c.logger.Warn(warning, "shard", report.Name)
		}
	}
	return nil
}

// isSettled reports whether the broker has a role, or can have none until other brokers start.
func (c *Cluster) isSettled() bool {
	needsOthers := slices.ContainsFunc(c.view.Shard(c.options.Shard).InSync, func(m shard.Member) bool { return m != c.self })
	return c.Ready() == nil || needsOthers && !c.hasCompany()
}

// Ready is nil if the broker is a master that commits, or a replica in sync.
func (c *Cluster) Ready() error {
	plan := c.currentPlan()
	switch {
	case plan.Refusal != nil:
		return plan.Refusal
	case errors.Is(c.view.Err(), registry.ErrClash):
		return c.view.Err()
	case c.adopting.Load():
		return errAdopting
	case plan.Role == shard.Lead && plan.Accept && plan.Established && c.Brokers()[c.options.Shard].Master != "":
		return nil
	case plan.Role == shard.Lead:
		return errors.New("the broker leads its shard, and waits for replicas")
	case plan.Role == shard.Follow && slices.Contains(c.view.Shard(c.options.Shard).InSync, c.self):
		return nil
	default:
		return errors.New("the broker is not in sync with its shard")
	}
}
