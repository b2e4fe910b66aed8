package node

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/imagomq/imago/protocol"
)

// cluster describes every shard, so that one whose brokers are all down is still reported.
func (s scrape) cluster() {
	c := s.node.cluster
	for _, shard := range c.Status() {
		if shard.State == protocol.ShardRetired {
			continue
		}
		inSync := 0.0
		for _, broker := range shard.Brokers {
			inSync += oneIf(broker.InSync && broker.Address != "")
		}
		labels := prometheus.Labels{"shard": shard.Name}
		s.gauge("shard_serving", "1 if the shard has a master that can commit.", labels,
			oneIf(shard.State == protocol.ShardServing || shard.State == protocol.ShardDraining))
		s.gauge("shard_epoch", "It rises with each new master.", labels, float64(shard.Epoch))
		s.gauge("shard_brokers", "The shard's brokers, running or not.", labels, float64(len(shard.Brokers)))
		s.gauge("shard_in_sync_brokers", "Those that are running and in sync.", labels, inSync)
		s.gauge("shard_min_in_sync_brokers", "How many must be in sync for the shard to commit.", labels, float64(shard.MinInSync))
	}
	for broker, behind := range s.node.replicaLags() {
		s.gauge("replica_lag_messages", "Messages that a connected replica of this master has yet to sync.",
			prometheus.Labels{"shard": c.Shard(), "replica": strconv.Itoa(broker)}, float64(behind))
	}
}

// replicaLags maps this master's replicas to how far behind they are. One that has just reconnected
// may have two streams.
func (n *Node) replicaLags() map[int]uint64 {
	lags := map[int]uint64{}
	if n.cluster != nil {
		for _, lag := range n.cluster.Replication() {
			lags[lag.Broker] = max(lags[lag.Broker], lag.Messages)
		}
	}
	return lags
}
