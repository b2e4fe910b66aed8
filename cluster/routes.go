package cluster

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

// routes is who serves what, as ZooKeeper last said. It never changes.
type routes struct {
	brokers map[string]protocol.ShardRoute
	open    []string // the shards that take new partitions
}

func (c *Cluster) refreshRoutes() {
	next := &routes{brokers: map[string]protocol.ShardRoute{}}
	for _, name := range c.view.ShardNames() {
		node := c.view.Shard(name)
		if node.Mark == shard.Retired {
			continue
		}
		route := protocol.ShardRoute{Master: c.addressOf(node.Master), Draining: node.Mark == shard.Draining}
		for _, broker := range c.view.Brokers() {
			// With no master, any broker of the shard serves what it knows to be committed.
			if broker.Shard == name && broker.Member != node.Master && (route.Master == "" || slices.Contains(node.InSync, broker.Member)) {
				route.Replicas = append(route.Replicas, broker.Address)
			}
		}
		if next.brokers[name] = route; !route.Draining {
			next.open = append(next.open, name)
		}
	}
	if old := c.routes.Swap(next); old != nil && !reflect.DeepEqual(old.brokers, next.brokers) {
		c.broker.AnnounceRoutes()
	}
}

func (c *Cluster) liveMembers() (live []shard.Member) {
	for _, broker := range c.view.Brokers() {
		live = append(live, broker.Member)
	}
	return live
}

// addressOf is "" for a member that is not registered.
func (c *Cluster) addressOf(member shard.Member) string {
	for _, broker := range c.view.Brokers() {
		if broker.Member == member {
			return broker.Address
		}
	}
	return ""
}

// hasCompany reports whether another broker of this shard is registered, with this id or as shard.AnyBroker.
func (c *Cluster) hasCompany(id int) bool {
	return slices.ContainsFunc(c.view.Brokers(), func(b registry.Broker) bool {
		return b.Shard == c.options.Shard && b.Address != c.options.Address && (id == b.Broker || id == shard.AnyBroker)
	})
}

// Shard implements engine.Cluster.
func (c *Cluster) Shard() string { return c.options.Shard }

// Shards implements engine.Cluster.
func (c *Cluster) Shards() []string { return c.routes.Load().open }

// Brokers implements engine.Cluster.
func (c *Cluster) Brokers() map[string]protocol.ShardRoute { return c.routes.Load().brokers }

// ReplicaFor implements engine.Cluster.
func (c *Cluster) ReplicaFor(backlog func() int64) string {
	route := c.Brokers()[c.options.Shard]
	if c.options.ReplicaReads == 0 || route.Master != c.options.Address || len(route.Replicas) == 0 || backlog() <= c.options.ReplicaReads {
		return ""
	}
	return route.Replicas[rand.IntN(len(route.Replicas))]
}

// shardsOf names the shards that hold a topic's partitions, in order.
func shardsOf(topic *protocol.Topic) []string {
	shards := slices.Compact(slices.Sorted(slices.Values(topic.Shards)))
	return slices.DeleteFunc(shards, func(name string) bool { return name == protocol.Retired })
}

// leads reports whether this broker is a shard's master.
func (c *Cluster) leads(name string) bool {
	_, err := c.broker.Term()
	return name == c.options.Shard && err == nil
}

// whileMaster returns a context that ends when a shard's master is no longer at this address, so that
// nothing waits on a broker that has gone silent and been replaced.
func (c *Cluster) whileMaster(ctx context.Context, name, address string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_ = c.viewChanged.Wait(ctx, func() bool { return c.Brokers()[name].Master != address }) // or else ctx has ended
		pause(ctx, c.lag()/4)                                                                   // after a handover, its last replies may be on their way
	}()
	return ctx, cancel
}
