package engine

import (
	"sync"
	"sync/atomic"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Topic is a topic as a broker serves it.
type Topic struct {
	broker *Broker
	Name   string
	ID     protocol.TopicID

	layout   atomic.Pointer[topicLayout]
	turn     atomic.Uint64 // for keyless messages
	counters counters
	// changed is raised when a partition has more to read, and when the topic is redefined or deleted.
	changed log.Signal

	mu      sync.Mutex // so that no log is made after the topic is deleted
	deleted atomic.Bool
}

// topicLayout is a definition and what follows from it. It never changes.
type topicLayout struct {
	definition *protocol.Topic
	partitions []*Partition // by number; nil where retired
	local      []*Partition // those of this broker's shard
}

// Definition returns the topic's present definition, which the caller must not change.
func (t *Topic) Definition() *protocol.Topic { return t.layout.Load().definition }

// Local returns the partitions of this broker's shard. The caller must not change the slice.
func (t *Topic) Local() []*Partition { return t.layout.Load().local }

// Changed returns a channel that is closed when there is more to read, or the topic has changed.
func (t *Topic) Changed() <-chan struct{} { return t.changed.Next() }

// Err is NoTopic once the topic has been deleted.
func (t *Topic) Err() error {
	if t.deleted.Load() {
		return protocol.NoTopic.Errorf("the topic %s has been deleted", t.Name)
	}
	return nil
}

// Partition returns a partition by number, on whichever shard it is.
func (t *Topic) Partition(number int) (*Partition, error) {
	partitions := t.layout.Load().partitions
	if number >= len(partitions) {
		return nil, protocol.NoPartition.Errorf("%s has partitions 0 to %d, and no %d", t.Name, len(partitions)-1, number)
	}
	if partitions[number] == nil {
		return nil, protocol.NoPartition.Errorf("partition %d of %s went with its retired shard", number, t.Name)
	}
	return partitions[number], nil
}

// PartitionFor places a key.
func (t *Topic) PartitionFor(key []byte) (*Partition, error) {
	return t.Partition(t.Definition().PartitionFor(key))
}

// NextPartition takes the partitions in turn, passing over shards that cannot take a message now.
func (t *Topic) NextPartition() (*Partition, error) {
	partitions, brokers := t.layout.Load().partitions, t.broker.cluster.Brokers()
	for range partitions {
		p := partitions[(t.turn.Add(1)-1)%uint64(len(partitions))]
		if p == nil {
			continue
		}
		if route := brokers[p.Shard]; brokers == nil || route.Master != "" && !route.Draining {
			return p, nil
		}
	}
	return t.Partition(t.Definition().Keyed[0])
}

// Log returns one of the topic's logs on this broker.
func (t *Topic) Log(kind log.Kind, partition int) (*log.Log, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.Err(); err != nil {
		return nil, err
	}
	l := t.broker.store.Log(log.ID{Topic: t.ID, Kind: kind, Partition: uint32(partition)})
	if kind != log.Messages {
		l.SetPolicy(log.Policy{SegmentSize: min(internalSegment, t.Definition().Settings.Segment)})
	}
	return l, nil
}

// internalSegment is small, so that the broker's own logs give their space back soon.
const internalSegment = 16 << 20

// define puts a definition into effect. The caller holds catalogMu.
func (t *Topic) define(definition *protocol.Topic) {
	b, settings := t.broker, definition.Settings
	layout := &topicLayout{definition: definition, partitions: make([]*Partition, len(definition.Shards))}
	if old := t.layout.Load(); old != nil {
		copy(layout.partitions, old.partitions)
		b.partitions -= len(old.local)
	}
	policy := log.Policy{SegmentSize: settings.Segment, Archive: settings.Retention.Then == protocol.ThenArchive}
	if limit := settings.Retention.Bytes; limit > 0 {
		// Space comes back a segment at a time, so a segment must be a small part of the limit.
		policy.SegmentSize = min(policy.SegmentSize, max(limit/4, protocol.MinSegment))
	}
	for number, shard := range definition.Shards {
		p := layout.partitions[number]
		if shard == protocol.Retired {
			p = nil
		} else if p == nil || p.Shard != shard {
			p = newPartition(t, number, shard)
		}
		if layout.partitions[number] = p; p != nil && p.IsLocal() {
			policy.OnCommit = p.committed
			p.Log.SetPolicy(policy)
			layout.local = append(layout.local, p)
		}
	}
	b.partitions += len(layout.local)
	t.layout.Store(layout)
	t.changed.Raise()
}
