package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// Limits on a topic's groups.
const (
	MaxGroups = 1 << 14
	// MaxGroupCursors bounds the groups times the partitions on one broker, when a group is made.
	MaxGroupCursors = 1 << 21
	// MaxGroupConfig bounds group.Policy.Config.
	MaxGroupConfig = 64 << 10
)

// GroupSpec is what a member asks of its group. A group that exists must have the mode and filter, if
// they are given. The rest matters only to a new one.
type GroupSpec struct {
	Mode   group.Mode
	Filter group.Filter
	From   protocol.Position
	Policy group.Policy
}

// Opening says whether opening a group created it, and then how many messages lie before its start.
type Opening struct {
	Created bool
	Skipped uint64
}

// Group finds a group.
func (t *Term) Group(ctx context.Context, topic *Topic, name string) (*Group, error) {
	tg, g, err := t.findGroup(ctx, topic, name)
	if err != nil {
		return nil, err
	}
	if g == nil {
		return nil, protocol.NoGroup.Errorf("%s has no group %s; GROUP LIST shows those that exist", topic.Name, name)
	}
	return g, t.Wait(ctx, tg.log, g.born)
}

// OpenGroup finds a group or creates it, and returns once it is stored.
func (t *Term) OpenGroup(ctx context.Context, topic *Topic, name string, spec GroupSpec) (*Group, Opening, error) {
	var opening Opening
	selected, err := filter.Compile(spec.Filter.Tag, spec.Filter.Where)
	if err != nil {
		return nil, opening, err
	}
	tg, g, err := t.findGroup(ctx, topic, name)
	if err == nil && g == nil {
		g, opening, err = tg.create(ctx, name, spec)
	}
	if err == nil {
		err = g.admit(spec.Mode, selected)
	}
	if err != nil {
		return nil, opening, err
	}
	return g, opening, t.Wait(ctx, tg.log, g.born)
}

// admit checks the mode and filter that a request names. Either may be left empty.
func (g *Group) admit(mode group.Mode, selected *filter.Filter) error {
	if mode != "" && mode != g.mode {
		return protocol.Conflict.Errorf("the group %s is %s; leave mode out, or use another group", g.Name, g.mode)
	}
	if selected != nil && !selected.Equal(g.filter) {
		has := g.Definition().Filter
		return protocol.Conflict.Errorf("the group %s has tag=%s where=%s; leave the filter out, or use another group",
			g.Name, protocol.Excerpt(has.Tag), protocol.Excerpt(has.Where))
	}
	return nil
}

// Groups returns those of a topic's groups that this broker has served, by name.
func (t *Term) Groups(ctx context.Context, topic *Topic) ([]*Group, error) {
	tg, err := t.groups.of(ctx, topic)
	if err != nil {
		return nil, err
	}
	list := tg.list()
	slices.SortFunc(list, func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

func (tg *topicGroups) create(ctx context.Context, name string, spec GroupSpec) (g *Group, opening Opening, err error) {
	if err := errors.Join(checkPolicy(spec.Policy), tg.checkRoom()); err != nil {
		return nil, opening, err
	}
	if tg.damaged {
		spec.From = protocol.Position{Kind: protocol.First} // it may be an old group, whose records are lost
	}
	starts, skipped, err := tg.topic.locateStarts(ctx, spec.From)
	if err != nil {
		return nil, opening, err
	}
	proposal := group.Definition{Name: name, ID: rand.Uint64(), Mode: spec.Mode, Filter: spec.Filter, Starts: starts, Policy: spec.Policy}
	standing, err := tg.define(ctx, name, &proposal)
	if err == nil {
		g, err = tg.install(*standing)
	}
	if err == nil && g.Definition().ID == proposal.ID {
		opening = Opening{Created: true, Skipped: skipped}
	}
	return g, opening, err
}

// locateStarts resolves a new group's start on every shard, and counts the messages before it.
func (t *Topic) locateStarts(ctx context.Context, from protocol.Position) (starts map[int]uint64, skipped uint64, err error) {
	starts, err = LocateEach(ctx, t.Local(), from)
	if err != nil {
		return nil, 0, err
	}
	for _, p := range t.Local() {
		if err := p.checkReachable(ctx, starts[p.Number]); err != nil {
			return nil, 0, err
		}
		skipped += group.Span{From: p.Log.Bounds().First, To: starts[p.Number]}.Len()
	}
	remote, err := t.broker.cluster.Locate(ctx, t, from)
	if err != nil {
		return nil, 0, err
	}
	firsts, err := t.broker.cluster.Locate(ctx, t, protocol.Position{Kind: protocol.First})
	if err != nil {
		return nil, 0, err
	}
	for number, start := range remote {
		starts[number] = start
		skipped += group.Span{From: firsts[number], To: start}.Len()
	}
	maps.DeleteFunc(starts, func(_ int, offset uint64) bool { return offset == 0 })
	return starts, skipped, nil
}

func checkPolicy(policy group.Policy) error {
	if len(policy.Config) > MaxGroupConfig || policy.MaxAttempts < 0 || policy.MaxAttempts >= math.MaxInt32 {
		return protocol.TooLarge.Errorf("a group's settings may have %d bytes, and its attempts must be below 2^31-1", MaxGroupConfig)
	}
	return nil
}

func (tg *topicGroups) checkRoom() error {
	tg.mu.Lock()
	defer tg.mu.Unlock()
	if n := len(tg.byName); n >= MaxGroups || (n+1)*len(tg.topic.Local()) > MaxGroupCursors {
		return protocol.Limit.Errorf("%s has %d groups and no room for more; GROUP DELETE one that is out of use", tg.topic.Name, n)
	}
	return nil
}

// install makes a group and appends its first record, unless there is one of that name.
func (tg *topicGroups) install(def group.Definition) (*Group, error) {
	tg.mu.Lock()
	defer tg.mu.Unlock()
	if g := tg.byName[def.Name]; g != nil {
		return g, nil
	}
	g, err := tg.newGroup(group.New(def))
	if err != nil {
		return nil, err
	}
	tg.byName[def.Name] = g
	return g, g.change(func() error {
		err := g.record()
		g.born = g.next
		return err
	})
}

// drop ends a group on this broker, and returns the offset after its last record.
func (tg *topicGroups) drop(g *Group) (next uint64, err error) {
	tg.mu.Lock()
	defer tg.mu.Unlock()
	g.mu.Lock()
	defer g.unlock()
	if !g.deleted {
		g.deleted = true
		delete(tg.byName, g.Name)
		tg.term.broker.logger.Info("deleted a group", "topic", tg.topic.Name, "group", g.Name)
		err = g.append(g.machine.Delete(nil), true)
	}
	return g.next, err
}

// DeleteGroup deletes a group from the cluster's definitions and from this broker. Its dead letters stay.
func (t *Term) DeleteGroup(ctx context.Context, topic *Topic, name string) error {
	tg, err := t.groups.of(ctx, topic)
	if err != nil {
		return err
	}
	g := tg.known(name) // another shard may have removed the definition already
	if g == nil {
		if g, err = t.Group(ctx, topic, name); err != nil {
			return err
		}
	}
	if err := t.broker.cluster.UndefineGroup(ctx, topic.ID, name); err != nil {
		return err
	}
	next, err := tg.drop(g)
	if err != nil {
		return err
	}
	return t.Wait(ctx, tg.log, next)
}
