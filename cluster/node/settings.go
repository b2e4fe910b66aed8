package node

import (
	"context"
	"fmt"
	"syscall"

	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
	"github.com/imagomq/imago/protocol/server"
)

func storeOptions(c conf.Config) log.Options {
	options := log.Options{Sync: syncPolicy(c)}
	// The server leaves five sixteenths of the descriptors to the rest of the broker.
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		options.MaxFiles = int(min(max(limit.Cur/6, 8), 16<<10))
	}
	return options
}

func syncPolicy(c conf.Config) log.SyncPolicy {
	return log.SyncPolicy{Batch: c.Sync.Mode == conf.SyncBatch, Messages: c.Sync.Messages, Bytes: c.Sync.Bytes, Interval: c.Sync.Interval}
}

func serverLimits(c conf.Config) server.Limits {
	return server.Limits{MaxPayload: int(c.Limits.MaxMessage), MaxConnections: c.Limits.MaxConnections, RequestTimeout: c.Limits.RequestTimeout}
}

func engineSettings(c conf.Config) engine.Settings {
	settings := engine.Settings{MaxPayload: int(c.Limits.MaxMessage), MaxPartitions: c.Limits.MaxPartitions, LoginTimeout: c.Limits.RequestTimeout}
	settings.Listed = map[string]bool{}
	for _, topic := range c.Topics {
		if topic.Name == conf.AnyTopic {
			settings.NewTopics = &topic.Settings
		} else if c.Cluster == nil {
			settings.Listed[topic.Name] = true
		}
	}
	for _, u := range c.Users {
		settings.Users = append(settings.Users, &access.User{
			Name: u.Name, PasswordHash: u.PasswordHash, Publish: u.Publish, Consume: u.Consume, Admin: u.Admin,
		})
	}
	return settings
}

// checkTopics finds what would stop applyTopics, before anything is changed.
func (n *Node) checkTopics(c conf.Config) error {
	total := n.broker.Report().Partitions
	for _, topic := range c.Topics {
		if topic.Name == conf.AnyTopic {
			continue
		}
		added := topic.Settings.Partitions
		if t, err := n.broker.Topic(topic.Name); err == nil {
			had := t.Definition().Settings.Partitions
			if added -= had; added < 0 {
				return fmt.Errorf("topics: %s has %d partitions, and partitions only grow; set at least that many", topic.Name, had)
			}
		}
		if total += added; added > 0 && total > c.Limits.MaxPartitions {
			return fmt.Errorf("topics: %s would take the broker past limits.max_partitions", topic.Name)
		}
	}
	return nil
}

// applyTopics gives each listed topic its settings, and names those that it created or changed.
func (n *Node) applyTopics(ctx context.Context, c conf.Config) (changed []string, err error) {
	for _, topic := range c.Topics {
		if topic.Name == conf.AnyTopic {
			continue
		}
		_, did, err := n.broker.ChangeTopic(ctx, topic.Name, func(definition *protocol.Topic) error {
			definition.Settings = topic.Settings
			return nil
		})
		if err != nil {
			return changed, fmt.Errorf("topics: %s: %w", topic.Name, err)
		}
		if did {
			changed = append(changed, topic.Name)
		}
	}
	return changed, nil
}
