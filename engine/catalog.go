package engine

import (
	"path"
	"slices"
	"strings"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// topicByName finds a topic, or returns nil.
func (b *Broker) topicByName(name string) *Topic {
	t, _ := b.topics.Load(name)
	topic, _ := t.(*Topic)
	return topic
}

// Topic finds a topic by name.
func (b *Broker) Topic(name string) (*Topic, error) {
	if t := b.topicByName(name); t != nil {
		return t, nil
	}
	if err := protocol.CheckTopic(name); err != nil {
		return nil, err
	}
	return nil, errNoTopic(name)
}

func errNoTopic(name string) error {
	return protocol.NoTopic.Errorf("there is no topic %s; TOPIC LIST shows those that exist", name)
}

// TopicByID finds a topic, or returns nil.
func (b *Broker) TopicByID(id protocol.TopicID) *Topic {
	t, _ := b.topicsByID.Load(id)
	topic, _ := t.(*Topic)
	return topic
}

// Topics returns all topics, by name.
func (b *Broker) Topics() []*Topic {
	var topics []*Topic
	for _, t := range b.topics.Range {
		topics = append(topics, t.(*Topic))
	}
	slices.SortFunc(topics, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// TopicsChanged returns a channel that is closed when a topic is created, redefined or deleted.
func (b *Broker) TopicsChanged() <-chan struct{} { return b.topicsChanged.Next() }

// ApplyTopic stores a definition on this broker and puts it into effect. The broker keeps it.
func (b *Broker) ApplyTopic(definition *protocol.Topic) error {
	b.catalogMu.Lock()
	defer b.catalogMu.Unlock()
	return b.applyTopic(definition)
}

func (b *Broker) applyTopic(definition *protocol.Topic) error {
	t, added := b.topicByName(definition.Name), len(definition.Shards)
	if t != nil {
		if t.ID != definition.ID {
			return protocol.Conflict.Errorf("this broker holds another topic named %s", t.Name)
		}
		added -= len(t.Local())
	}
	// What a cluster has decided stands. A standalone broker decides here, where changes take turns.
	decides := !b.clustered()
	if err := b.checkRoom(definition.Name, added); err != nil && decides {
		return err
	}
	if err := b.writeDefinition(definition); err != nil {
		if t == nil && decides {
			_ = b.store.FS().Remove(log.TopicDir(definition.ID)) // or the refused topic could appear at the next start
		}
		return err
	}
	b.install(definition)
	return nil
}

func (b *Broker) install(definition *protocol.Topic) {
	t := b.topicByName(definition.Name)
	if t == nil {
		t = &Topic{broker: b, Name: definition.Name, ID: definition.ID}
	}
	t.define(definition)
	b.topics.Store(t.Name, t)
	b.topicsByID.Store(t.ID, t)
	b.topicsChanged.Raise()
}

// RemoveTopic deletes a topic from this broker.
func (b *Broker) RemoveTopic(t *Topic) error {
	b.catalogMu.Lock()
	defer b.catalogMu.Unlock()
	if t.deleted.Load() {
		return nil
	}
	return b.removeTopic(t)
}

// removeTopic renames the topic's definition, which is the step that deletes it. So a folder that merely
// lacks that file is never taken for a deleted topic's.
func (b *Broker) removeTopic(t *Topic) error {
	fsys, dir := b.store.FS(), log.TopicDir(t.ID)
	if err := fsys.Rename(path.Join(dir, log.TopicName), path.Join(dir, log.DeletedName)); err != nil {
		return err
	}
	// From here the deletion may be durable, so the topic must take nothing more, whatever fails.
	t.mu.Lock()
	t.deleted.Store(true)
	t.mu.Unlock()
	b.topics.Delete(t.Name)
	b.topicsByID.Delete(t.ID)
	b.partitions -= len(t.Local())
	t.changed.Raise()
	b.topicsChanged.Raise()
	defer func() {
		for in := range t.intakes {
			in.close()
		}
		for _, p := range t.Local() {
			p.keys.Close()
		}
	}()
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	b.logger.Info("deleted a topic", "topic", t.Name)
	return b.removeFolder(t.ID)
}
