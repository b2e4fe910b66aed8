package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/imagomq/imago/protocol"
)

// Cluster is what a broker needs of the others. A standalone broker is a cluster of one shard, named "".
type Cluster interface {
	// Shard names this broker's shard.
	Shard() string
	// Shards names those that take new partitions, in order.
	Shards() []string
	// Brokers says who serves each shard. The caller must not change it.
	Brokers() map[string]protocol.ShardRoute

	// SwapTopic replaces the definition old by next; a nil old creates and a nil next deletes. It
	// returns once Broker.ApplyTopic or Broker.RemoveTopic has had the result. If old is out of date,
	// it returns ErrOutOfDate once the broker has caught up.
	SwapTopic(ctx context.Context, old, next *protocol.Topic) error

	// DefineGroup stores a group's definition for all shards, unless there is one, and returns the one
	// that stands. With a nil definition it only looks, and returns nil if there is none.
	DefineGroup(ctx context.Context, topic protocol.TopicID, name string, definition []byte) ([]byte, error)
	// UndefineGroup removes a group's definition.
	UndefineGroup(ctx context.Context, topic protocol.TopicID, name string) error
	// Locate resolves a position on the partitions that other brokers lead, by partition.
	Locate(ctx context.Context, topic *Topic, at protocol.Position) (map[int]uint64, error)
	// AwaitCurrent waits until this broker's logs have committed every message that its shard has
	// acknowledged, or says why it cannot know that. It goes by what the replicas have said lately or,
	// with afresh, by what they say from now on.
	AwaitCurrent(ctx context.Context, afresh bool) error
	// ReplicaFor names a replica from which to read a backlog of so many bytes, or "" to read it here.
	ReplicaFor(backlog func() int64) string

	// Forward stores a batch on the master of a partition that this broker does not lead. It keeps
	// the batch, does not wait, and calls done once. A movable batch may go to another partition.
	Forward(p *Partition, b protocol.Batch, movable bool, done func(protocol.Receipt, error))
	// Relay answers a request that concerns the cluster or other brokers, and otherwise calls local.
	Relay(ctx context.Context, r *Request, local func() error) error
}

// ErrOutOfDate means that another broker changed the topic first.
var ErrOutOfDate = errors.New("the topic has changed")

type standalone struct{ broker *Broker }

func (standalone) Shard() string                            { return "" }
func (standalone) Shards() []string                         { return []string{""} }
func (standalone) Brokers() map[string]protocol.ShardRoute  { return nil }
func (standalone) ReplicaFor(func() int64) string           { return "" }
func (standalone) AwaitCurrent(context.Context, bool) error { return nil }

func (s standalone) SwapTopic(_ context.Context, old, next *protocol.Topic) error {
	b := s.broker
	b.catalogMu.Lock()
	defer b.catalogMu.Unlock()
	t := b.topicByName(cmp.Or(next, old).Name)
	if t == nil && old != nil || t != nil && t.Definition() != old {
		return ErrOutOfDate
	}
	if next == nil {
		return b.removeTopic(t)
	}
	return b.applyTopic(next)
}

// A standalone broker's groups are defined by its own logs alone.

func (standalone) DefineGroup(_ context.Context, _ protocol.TopicID, _ string, definition []byte) ([]byte, error) {
	return definition, nil
}

func (standalone) UndefineGroup(context.Context, protocol.TopicID, string) error { return nil }

func (standalone) Locate(context.Context, *Topic, protocol.Position) (map[int]uint64, error) {
	return nil, nil
}

// Forward is reached only between terms, while storage recovers.
func (s standalone) Forward(p *Partition, _ protocol.Batch, _ bool, done func(protocol.Receipt, error)) {
	done(protocol.Receipt{}, p.errNotLed())
}

func (standalone) Relay(_ context.Context, _ *Request, local func() error) error { return local() }

func (b *Broker) clustered() bool { return b.options.Cluster != nil }

// preferCurrent keeps a read from finding a partition shorter at a new master than it was at the last.
// A replica, or a master that cannot commit, serves what it has.
func (b *Broker) preferCurrent(ctx context.Context) { _ = b.cluster.AwaitCurrent(ctx, false) }

// Brokers says who serves each shard. It is empty on a standalone broker. The caller must not change it.
func (b *Broker) Brokers() map[string]protocol.ShardRoute { return b.cluster.Brokers() }
