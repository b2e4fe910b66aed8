package cluster

import (
	"context"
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
// Attach, Start and Settle.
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
	c.adoptingTopics.Store(saved.Adopting)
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
