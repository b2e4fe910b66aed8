package cluster

import (
	"context"
	"errors"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// DefineGroup implements engine.Cluster.
func (c *Cluster) DefineGroup(ctx context.Context, topic protocol.TopicID, name string, definition []byte) ([]byte, error) {
	key := registry.GroupKey{Topic: topic, Name: name}
	if stored, ok := c.view.Group(key); ok || definition == nil {
		return stored, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	stored, _, err := c.registry.CreateGroup(ctx, key, definition)
	return stored, err
}

// UndefineGroup implements engine.Cluster.
func (c *Cluster) UndefineGroup(ctx context.Context, topic protocol.TopicID, name string) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	if err := c.registry.DeleteGroup(ctx, registry.GroupKey{Topic: topic, Name: name}); !errors.Is(err, protocol.NoGroup) {
		return err
	}
	return nil
}

func (c *Cluster) syncGroup(registry.GroupKey)                      {}
func (c *Cluster) shareGroups(context.Context, *engine.Topic) error { return nil }
func (c *Cluster) checkConsumed(context.Context, *engine.Partition) error {
	return errors.New("its groups are unknown")
}

type groupKey struct{}
type relayedMember struct{}
