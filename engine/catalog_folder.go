package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

func (b *Broker) loadTopics() error {
	ids, err := log.ListTopics(b.store.FS())
	if err != nil {
		return err
	}
	var definitions []*protocol.Topic
	for _, id := range ids {
		definition, err := b.recoverDefinition(id)
		if err != nil {
			return err
		}
		if definition != nil {
			definitions = append(definitions, definition)
		}
	}
	slices.SortFunc(definitions, func(a, b *protocol.Topic) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.ID, b.ID)) })
	for _, definition := range definitions {
		if b.topicByName(definition.Name) != nil {
			b.logger.Error("ignoring an older topic of the same name, whose deletion failed; remove its folder",
				"topic", definition.Name, "folder", log.TopicDir(definition.ID))
			continue
		}
		b.install(definition)
	}
	return nil
}

// Stored is what a data folder holds of a topic.
type Stored struct {
	protocol.Topic
	HasLogs bool
}

// StoredTopics looks into a data folder without changing it. It leaves out what it cannot read, which
// Open will report.
func StoredTopics(fsys disk.FS) (topics []Stored, err error) {
	ids, err := log.ListTopics(fsys)
	for _, id := range ids {
		definition, unreadable := readDefinition(fsys, id)
		if unreadable != nil {
			continue
		}
		entries, err := fsys.List(log.TopicDir(id))
		if err != nil {
			return nil, err
		}
		topics = append(topics, Stored{*definition, slices.ContainsFunc(entries, isFolder)})
	}
	return topics, err
}

func isFolder(e disk.Entry) bool { return e.IsDir }

func readDefinition(fsys disk.FS, id protocol.TopicID) (*protocol.Topic, error) {
	data, err := disk.ReadSealed(fsys, path.Join(log.TopicDir(id), log.TopicName))
	if err != nil {
		return nil, err
	}
	definition := new(protocol.Topic)
	return definition, json.Unmarshal(data, definition)
}

// recoverDefinition returns nil for a folder left by a creation or deletion that was cut short, and removes it.
func (b *Broker) recoverDefinition(id protocol.TopicID) (*protocol.Topic, error) {
	fsys, dir := b.store.FS(), log.TopicDir(id)
	definition, err := readDefinition(fsys, id)
	if err == nil {
		return definition, nil
	}
	entries, listErr := fsys.List(dir)
	deleted := slices.ContainsFunc(entries, func(e disk.Entry) bool { return e.Name == log.DeletedName })
	hasLogs := slices.ContainsFunc(entries, isFolder)
	if listErr != nil || !errors.Is(err, fs.ErrNotExist) || hasLogs && !deleted {
		return nil, fmt.Errorf("a topic's definition cannot be read; restore that file from a backup: %w", errors.Join(err, listErr))
	}
	return nil, b.removeFolder(id)
}

func (b *Broker) writeDefinition(definition *protocol.Topic) error {
	data, err := json.Marshal(definition)
	if err != nil {
		return err
	}
	fsys, dir := b.store.FS(), log.TopicDir(definition.ID)
	if err := disk.MkdirAll(fsys, dir); err != nil {
		return err
	}
	return disk.WriteFile(fsys, path.Join(dir, log.TopicName), disk.Seal(data))
}

func (b *Broker) removeFolder(id protocol.TopicID) error {
	if err := b.store.DropTopic(id); err != nil {
		return err
	}
	return b.store.FS().Remove(log.TopicDir(id))
}
