package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// DefineGroup implements engine.Cluster.
func (c *Cluster) DefineGroup(ctx context.Context, topic protocol.TopicID, name string, definition []byte) ([]byte, error) {
	key := registry.GroupKey{Topic: topic, Name: name}
	if stored, ok := c.view.Group(key); ok {
		return stored, nil
	}
	if c.adopting.Load() {
		return nil, errAdopting // or the group would be taken for a deleted one
	}
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	if definition == nil {
		// A group that is not defined loses its cursors, so a view that may be behind is not enough.
		return c.registry.ReadGroup(ctx, key)
	}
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

// checkGroups has a master drop the groups of a topic that were deleted elsewhere, and define for the
// cluster those from its time alone.
func (c *Cluster) checkGroups(ctx context.Context, t *engine.Topic) error {
	term, err := c.broker.Term()
	if err != nil || !c.hasGroups(t) {
		return nil
	}
	return term.CheckGroups(ctx, t)
}

func (c *Cluster) hasGroups(t *engine.Topic) bool {
	return c.broker.Store().Find(log.ID{Topic: t.ID, Kind: log.Groups}) != nil
}

// checkConsumed says who may still want this shard's messages of a topic.
func (c *Cluster) checkConsumed(ctx context.Context, t *engine.Topic) error {
	term, err := c.broker.Term()
	if err != nil {
		return err
	}
	names := c.view.GroupNames(t.ID)
	if len(names) == 0 {
		return fmt.Errorf("no group has read its messages of %s, so wait for them to expire", t.Name)
	}
	for _, name := range names {
		g, err := term.Group(ctx, t, name)
		if err != nil {
			return err
		}
		if report, err := g.Report(); err != nil {
			return err
		} else if report.Lag > 0 || len(report.Cursors) == 0 {
			return fmt.Errorf("the group %s has not finished its messages of %s, so wait for it", name, t.Name)
		}
	}
	return nil
}
