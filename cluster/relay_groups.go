package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// onEachMaster calls ask with the master of each shard that the request concerns.
func (y *relay) onEachMaster(ctx context.Context, r *engine.Request, ask func(*link) error) error {
	topic, shards := "", slices.Sorted(maps.Keys(y.cluster.Brokers()))
	if len(r.Args) > 0 {
		t, err := r.Topic()
		if err != nil {
			return err
		}
		topic, shards = t.Name, shardsOf(t.Definition())
	}
	for _, shard := range shards {
		err := y.cluster.persist(ctx, topic, func() error {
			master, err := y.links.to(shard)
			if err != nil {
				return err
			}
			if err = ask(master); errors.Is(err, protocol.NoPartition) {
				return errors.Join(err, errFinal) // the request names it, so waiting will not help
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (y *relay) reportGroups(ctx context.Context, r *engine.Request, _ func() error) error {
	merged, user := map[groupKey]*protocol.GroupReport{}, r.Session.User()
	err := y.onEachMaster(ctx, r, func(master *link) error {
		reports, err := rows[protocol.GroupReport](ctx, master, *r.Frame)
		if err != nil {
			return err
		}
		for _, report := range reports {
			if key := (groupKey{report.Topic, report.Name}); merged[key] != nil {
				merged[key].Merge(report)
			} else if user.May(protocol.RightAny, report.Topic) {
				merged[key] = &report
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	byName := func(a, b *protocol.GroupReport) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Name, b.Name))
	}
	for _, report := range slices.SortedFunc(maps.Values(merged), byName) {
		if err := engine.SendRow(r, report); err != nil {
			return err
		}
	}
	if r.Verb == protocol.GroupList {
		r.OK = r.OK.Uint("count", uint64(len(merged)))
	}
	return nil
}

// changeGroup gives a command to every master, and adds up their counts.
func (y *relay) changeGroup(ctx context.Context, r *engine.Request, _ func() error) error {
	count, done := uint64(0), false
	err := y.onEachMaster(ctx, r, func(master *link) error {
		ok, err := master.ask(ctx, *r.Frame, nil)
		if done && r.Verb == protocol.GroupDelete && errors.Is(err, protocol.NoGroup) {
			return nil // it has heard from ZooKeeper already
		} else if err != nil {
			return err
		}
		fields := ok.Operands()
		count, done = count+fields.Uint("count"), true
		return nil
	})
	if r.Verb != protocol.GroupDelete {
		r.OK = r.OK.Uint("count", count)
	}
	return err
}
