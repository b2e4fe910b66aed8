package main

import (
	"context"
	"fmt"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/cluster/zktest"
	"github.com/imagomq/imago/protocol"
)

const replicas = 3

var (
	imagoR3          = &system{"imago R3", "imago", startShard, goClient{}.connect}
	imagoR3Text      = &system{"imago R3 by text", "imago", startShard, connectText(0)}
	imagoR3Forwarded = &system{"imago R3 by text to a replica", "imago", startShard, connectText(1)}
)

// startShard runs one shard, and lists its master first.
func startShard(r *run, partitions int) (_ *servers, err error) {
	if r.zookeeper == nil {
		if r.zookeeper, err = zktest.Start(); err != nil {
			return nil, err
		}
	}
	s, root := new(servers), r.zookeeper.Root()
	for id := range replicas {
		config := fmt.Sprintf("cluster: {zookeeper: [%q], root: %q, broker_id: %d, shard: a}", r.zookeeper.Addr(), root, id+1)
		broker, err := startBroker(r, config)
		if err != nil {
			return nil, err
		}
		s.nodes = append(s.nodes, broker.nodes...)
	}
	if err := r.await(func() error { return putMasterFirst(r.ctx, s) }); err != nil {
		return nil, err
	}
	return s, createTopic(r.ctx, s, partitions)
}

// putMasterFirst fails until every broker is in sync, since a smaller set would be faster.
func putMasterFirst(ctx context.Context, s *servers) error {
	client, err := dial(ctx, s)
	if err != nil {
		return err
	}
	defer client.Close()
	shards, err := imago.Rows[protocol.ShardReport](ctx, client, imago.Request{Verb: protocol.ClusterStatus})
	if err != nil {
		return err
	}
	inSync, led := 0, false
	for _, shard := range shards {
		for _, broker := range shard.Brokers {
			if broker.InSync {
				inSync++
			}
			if broker.Master {
				led = s.putFirst(broker.Address)
			}
		}
	}
	if inSync < replicas || !led {
		return fmt.Errorf("the shard is not whole: %+v", shards)
	}
	return nil
}
