package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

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

// lookPatience is how long a group that is known here waits for the cluster's word on it.
const lookPatience = 500 * time.Millisecond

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
		err = g.admit(spec, selected)
	}
	if err != nil {
		return nil, opening, err
	}
	return g, opening, t.Wait(ctx, tg.log, g.born)
}

// admit checks the mode and filter that a request names.
func (g *Group) admit(spec GroupSpec, selected *filter.Filter) error {
	if selected == nil || selected.Equal(g.filter) {
		spec.Filter = group.Filter{}
	}
	return g.Definition().Admit(spec.Mode, spec.Filter)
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

// CheckGroups asks the cluster about each of a topic's groups, and drops those whose definition has gone
// or been replaced. One that was made before the broker joined the cluster is defined there instead.
func (t *Term) CheckGroups(ctx context.Context, topic *Topic) error {
	list, err := t.Groups(ctx, topic)
	for _, g := range list {
		if _, err := g.set.reconcile(ctx, g.Name, g); err != nil {
			return err
		}
	}
	return err
}

// findGroup returns no group if there is none. One that is known here is used even if the cluster is
// silent.
func (t *Term) findGroup(ctx context.Context, topic *Topic, name string) (*topicGroups, *Group, error) {
	if err := protocol.CheckName("group", name); err != nil {
		return nil, nil, err
	}
	tg, err := t.groups.of(ctx, topic)
	if err != nil {
		return nil, nil, err
	}
	known := tg.known(name)
	if known != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookPatience)
		defer cancel()
	}
	g, err := tg.reconcile(ctx, name, known)
	if err != nil && known != nil && known.Err() == nil {
		return tg, known, nil
	}
	return tg, g, err
}

// reconcile returns the group, if any, that the cluster defines under a name. The caller found known
// before this look, so a group that is made meanwhile is never taken for a deleted one.
func (tg *topicGroups) reconcile(ctx context.Context, name string, known *Group) (*Group, error) {
	if !tg.term.broker.clustered() {
		return known, nil
	}
	var proposal *group.Definition
	if known != nil && !known.Definition().Registered {
		proposal = new(known.Definition())
	}
	standing, err := tg.define(ctx, name, proposal)
	if err != nil {
		return nil, err
	}
	if known != nil && standing != nil && standing.ID == known.Definition().ID {
		if proposal == nil {
			return known, nil
		}
		return known, known.commit(func() error {
			known.machine.Amend(known.machine.Definition().Policy, true)
			return nil
		})
	}
	if known != nil {
		if _, err := tg.drop(known); err != nil {
			return nil, err
		}
	}
	if standing == nil {
		return nil, nil
	}
	return tg.install(*standing)
}

// define is Cluster.DefineGroup, with definitions as JSON.
func (tg *topicGroups) define(ctx context.Context, name string, proposal *group.Definition) (standing *group.Definition, err error) {
	var data []byte
	if proposal != nil {
		proposal.Registered = tg.term.broker.clustered()
		if data, err = json.Marshal(proposal); err != nil {
			return nil, err
		}
	}
	if data, err = tg.term.broker.cluster.DefineGroup(ctx, tg.topic.ID, name, data); err == nil && data != nil {
		err = json.Unmarshal(data, &standing)
	}
	return standing, err
}

func (tg *topicGroups) create(ctx context.Context, name string, spec GroupSpec) (g *Group, opening Opening, err error) {
	if err := errors.Join(checkPolicy(spec.Policy), tg.checkRoom()); err != nil {
		return nil, opening, err
	}
	if tg.damaged {
		spec.From = protocol.Position{Kind: protocol.First} // it may be an old group, whose records are lost
	}
	starts, err := LocateEach(ctx, tg.topic.Local(), spec.From)
	if err != nil {
		return nil, opening, err
	}
	for _, p := range tg.topic.Local() {
		if err := p.checkReachable(ctx, starts[p.Number]); err != nil {
			return nil, opening, err
		}
		opening.Skipped += group.Span{From: p.Log.Bounds().First, To: starts[p.Number]}.Len()
	}
	remote, err := tg.term.broker.cluster.Locate(ctx, tg.topic, spec.From)
	if err != nil {
		return nil, opening, err
	}
	firsts, err := tg.term.broker.cluster.Locate(ctx, tg.topic, protocol.Position{Kind: protocol.First})
	if err != nil {
		return nil, opening, err
	}
	for number, start := range remote {
		starts[number] = start
		opening.Skipped += group.Span{From: firsts[number], To: start}.Len()
	}
	maps.DeleteFunc(starts, func(_ int, offset uint64) bool { return offset == 0 })
	proposal := group.Definition{Name: name, ID: rand.Uint64(), Mode: spec.Mode, Filter: spec.Filter, Starts: starts, Policy: spec.Policy}
	standing, err := tg.define(ctx, name, &proposal)
	if err == nil {
		g, err = tg.install(*standing)
	}
	if opening.Created = err == nil && g.Definition().ID == proposal.ID; !opening.Created {
		opening.Skipped = 0
	}
	return g, opening, err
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

// SetPolicy replaces the group's policy on this broker, and returns once that is stored.
func (g *Group) SetPolicy(policy group.Policy) error {
	return g.commit(func() error {
		err := checkPolicy(policy)
		if err == nil {
			g.machine.Amend(policy, g.machine.Definition().Registered)
		}
		return err
	})
}
