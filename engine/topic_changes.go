package engine

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// ChangeTopic creates or redefines a topic, on every broker. It calls change with a copy of the
// definition, whose ID is 0 if there is no such topic, and again if another broker gets there first.
// Partitions are added to match the settings that change leaves. It reports whether anything changed.
func (b *Broker) ChangeTopic(ctx context.Context, name string, change func(*protocol.Topic) error) (*Topic, bool, error) {
	if err := protocol.CheckTopic(name); err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ctx.Err() == nil {
		var old *protocol.Topic
		next := protocol.Topic{Name: name, Settings: b.defaultSettings(name)}
		t := b.topicByName(name)
		if t != nil {
			old = t.Definition()
			next = *old
			next.Shards, next.Keyed, next.Labels = slices.Clone(old.Shards), slices.Clone(old.Keyed), maps.Clone(old.Labels)
		}
		if err := change(&next); err != nil {
			return nil, false, err
		}
		if err := b.complete(old, &next); err != nil {
			return nil, false, err
		}
		if reflect.DeepEqual(old, &next) {
			return t, false, nil
		}
		if err := b.cluster.SwapTopic(ctx, old, &next); errors.Is(err, ErrOutOfDate) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		b.logger.Info("defined a topic", "topic", name, "partitions", len(next.Shards), "created", old == nil)
		t, err := b.Topic(name)
		return t, true, err
	}
	return nil, false, ctx.Err()
}

func (b *Broker) defaultSettings(name string) protocol.TopicSettings {
	settings := protocol.DefaultTopicSettings()
	if chosen := b.Settings().NewTopics; chosen != nil {
		settings = *chosen
	}
	if _, _, dead := protocol.SplitDeadLetterTopic(name); dead {
		settings.Partitions, settings.Retention = 1, protocol.Retention{Then: settings.Retention.Then}
	}
	return settings
}

// checkSettings says whether a topic, which need not exist, could be given these settings.
func (b *Broker) checkSettings(name string, settings protocol.TopicSettings) error {
	if err := settings.Check(); err != nil {
		return err
	}
	added := settings.Partitions
	if t := b.topicByName(name); t != nil {
		had := t.Definition().Settings.Partitions
		if added -= had; added < 0 {
			return protocol.Conflict.Errorf("%s has %d partitions a shard, and partitions only grow", name, had)
		}
	}
	b.catalogMu.Lock()
	defer b.catalogMu.Unlock()
	return b.checkRoom(name, added)
}

// checkRoom says whether the broker may hold more partitions. The caller holds catalogMu.
func (b *Broker) checkRoom(name string, added int) error {
	if limit := b.Settings().MaxPartitions; added > 0 && b.partitions+added > limit {
		return protocol.Limit.Errorf("%s would take the broker past %d partitions; raise limits.max_partitions", name, limit)
	}
	return nil
}

// complete checks a changed definition, and fills in what follows from the change.
func (b *Broker) complete(old, next *protocol.Topic) error {
	if err := b.checkSettings(next.Name, next.Settings); err != nil {
		return err
	}
	counts, shards := map[string]int{}, b.cluster.Shards()
	switch {
	case !next.Single:
	case next.Settings.Partitions > 1:
		return protocol.Conflict.Errorf("%s is a NATS stream, which has one partition", next.Name)
	case old != nil:
		shards = nil
	case len(shards) > 0:
		shards = []string{shards[protocol.KeySlot([]byte(next.Name), len(shards))]}
	}
	for _, shard := range next.Shards {
		counts[shard]++
	}
	// Shards take turns, so that going round the partitions goes round the shards.
	for round := range next.Settings.Partitions {
		for _, shard := range shards {
			if counts[shard] <= round {
				next.Shards = append(next.Shards, shard)
			}
		}
	}
	if len(next.Shards) == 0 {
		return protocol.Unavailable.Errorf("the cluster has no shard to hold the topic")
	}
	if len(next.Shards) > protocol.MaxPartitions {
		return protocol.Limit.Errorf("%s would have %d partitions over all shards, and the limit is %d", next.Name, len(next.Shards), protocol.MaxPartitions)
	}
	if old == nil {
		// A client's route to an earlier topic of this name must not pass for current.
		next.ID, next.KeyVersion, next.Created = protocol.TopicID(rand.Uint64()|1), rand.Uint32()>>1, b.now().UTC()
		b.respread(next)
	}
	return nil
}

// respread spreads keys over the partitions of all shards that are staying.
func (b *Broker) respread(definition *protocol.Topic) {
	var keyed []int
	shards := b.cluster.Shards()
	for number, shard := range definition.Shards {
		if slices.Contains(shards, shard) {
			keyed = append(keyed, number)
		}
	}
	if len(keyed) > 0 && !slices.Equal(keyed, definition.Keyed) {
		definition.Keyed = keyed
		definition.KeyVersion++
	}
}

// OpenTopic finds a topic, and creates it on first use if the settings allow that.
func (b *Broker) OpenTopic(ctx context.Context, name string) (t *Topic, created bool, err error) {
	return b.openTopicFor(ctx, name, anyPartition)
}

// openTopicFor creates no topic that would lack the partition that is wanted.
func (b *Broker) openTopicFor(ctx context.Context, name string, partition int) (t *Topic, created bool, err error) {
	if t, err = b.Topic(name); !errors.Is(err, protocol.NoTopic) {
		return t, false, err
	}
	if parent, _, dead := protocol.SplitDeadLetterTopic(name); !dead || b.topicByName(parent) == nil {
		if b.Settings().NewTopics == nil {
			return nil, false, protocol.NoTopic.Errorf("there is no topic %s, and this broker creates none by itself; use TOPIC CREATE", name)
		}
		if err := b.store.Admit(0); err != nil {
			return nil, false, err
		}
	}
	t, _, err = b.ChangeTopic(ctx, name, func(definition *protocol.Topic) error {
		created = definition.ID == 0
		if count := definition.Settings.Partitions * len(b.cluster.Shards()); created && count > 0 && partition >= count {
			return protocol.NoPartition.Errorf("there is no topic %s, and a new one would have no partition %d; use TOPIC CREATE with partitions=", name, partition)
		}
		return nil
	})
	return t, created && err == nil, err
}

// DeleteTopic deletes a topic, with its messages and groups, on every broker.
func (b *Broker) DeleteTopic(ctx context.Context, name string) error {
	for {
		t, err := b.Topic(name)
		if err != nil {
			return err
		}
		if err := b.cluster.SwapTopic(ctx, t.Definition(), nil); !errors.Is(err, ErrOutOfDate) {
			return err
		}
	}
}
