package cluster

import (
	"context"
	"encoding/json"
	"errors"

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
// cluster those from its time alone. Until the master is established, reading them would hold up the
// catalog for a replica that may be waiting on it.
func (c *Cluster) checkGroups(ctx context.Context, t *engine.Topic) error {
	term, err := c.broker.Term()
	if err != nil || !c.hasGroups(t) || !c.currentPlan().Established {
		return nil
	}
	return term.CheckGroups(ctx, t)
}

func (c *Cluster) hasGroups(t *engine.Topic) bool {
	return c.broker.Store().Find(log.ID{Topic: t.ID, Kind: log.Groups}) != nil
}

// Locate implements engine.Cluster.
func (c *Cluster) Locate(ctx context.Context, t *engine.Topic, at protocol.Position) (map[int]uint64, error) {
	request := protocol.Frame{Verb: protocol.Locate, Args: [][]byte{[]byte(t.Name), []byte(at.String())}}
	offsets := map[int]uint64{}
	masters := links{cluster: c}
	var done context.CancelFunc
	masters.ctx, done = context.WithCancel(c.ctx)
	defer done()
	for _, shard := range shardsOf(t.Definition()) {
		if shard == c.options.Shard {
			continue
		}
		err := c.persist(ctx, t.Name, func() error {
			master, err := masters.to(shard)
			if err != nil {
				return err
			}
			_, err = master.ask(ctx, request, func(f *protocol.Frame) error { return json.Unmarshal(f.Payload, &offsets) })
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

func (c *Cluster) answerLocate(ctx context.Context, r *engine.Request, _ *peerSession) error {
	at, err := protocol.ParsePosition(string(r.Args[1]))
	if err != nil {
		return protocol.AsError(err, protocol.Syntax)
	}
	t, err := r.Topic()
	if err != nil {
		return err
	}
	offsets, err := engine.LocateEach(ctx, t.Local(), at)
	if err != nil {
		return err
	}
	return engine.SendRow(r, offsets)
}
