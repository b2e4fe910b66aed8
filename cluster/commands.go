package cluster

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/imagomq/imago/cluster/registry"
	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// Status describes each shard, as ZooKeeper last told this broker.
func (c *Cluster) Status() []protocol.ShardReport {
	var reports []protocol.ShardReport
	live := c.view.Brokers()
	for _, name := range c.view.ShardNames() {
		report := describeShard(name, c.view.Shard(name), live, c.options.MinInSync)
		if err := c.view.Err(); err != nil {
			report.Warnings = append(report.Warnings, "this may be out of date: "+err.Error())
		}
		reports = append(reports, report)
	}
	return reports
}

func describeShard(name string, node shard.Node, live []registry.Broker, minInSync int) protocol.ShardReport {
	report := protocol.ShardReport{Name: name, Epoch: node.Epoch, MinInSync: node.MinInSync(minInSync), State: protocol.ShardNoMaster}
	running, hasMaster := 0, false
	for _, broker := range live {
		if broker.Shard == name {
			member := protocol.MemberReport{
				ID: broker.Broker, Address: broker.Address, Master: broker.Member == node.Master, InSync: slices.Contains(node.InSync, broker.Member),
			}
			if hasMaster = hasMaster || member.Master; member.InSync {
				running++
			}
			report.Brokers = append(report.Brokers, member)
		}
	}
	for _, member := range node.Roster {
		if !slices.ContainsFunc(report.Brokers, func(m protocol.MemberReport) bool { return m.ID == member.Broker }) {
			report.Brokers = append(report.Brokers, protocol.MemberReport{ID: member.Broker, InSync: slices.Contains(node.InSync, member)})
		}
	}
	slices.SortFunc(report.Brokers, func(a, b protocol.MemberReport) int { return a.ID - b.ID })

	warn := func(format string) { report.Warnings = append(report.Warnings, fmt.Sprintf(format, name)) }
	switch {
	case node.Mark == shard.Retired:
		report.State = protocol.ShardRetired
		return report
	case !hasMaster:
		warn("shard %s has no master; start one of its brokers that is in sync")
	case running < report.MinInSync:
		report.State = protocol.ShardStalled
		warn("shard %s has too few brokers in sync to store anything")
	case node.Mark == shard.Draining:
		report.State = protocol.ShardDraining
	default:
		report.State = protocol.ShardServing
	}
	if len(node.InSync) == 1 {
		warn("shard %s has no replica in sync, so its messages are on one disk")
	}
	return report
}

func (c *Cluster) answerStatus(_ context.Context, r *engine.Request) error {
	for _, report := range c.Status() {
		if err := engine.SendRow(r, report); err != nil {
			return err
		}
	}
	return nil
}

// handoverLease is how long a handover waits for group members to acknowledge what they hold.
const handoverLease = 30 * time.Second

// handOver passes the mastership on, and returns once another broker has it.
func (c *Cluster) handOver(ctx context.Context, to int) (err error) {
	if c.report(func() { err = c.machine.Handover(to) }); err != nil {
		return err
	}
	if err := c.planChanged.Wait(ctx, func() bool { return !c.currentPlan().HandingOver }); err != nil {
		return err
	}
	if c.currentPlan().Role == shard.Lead {
		return protocol.Unavailable.Errorf("the handover failed, as the replica or ZooKeeper did not answer; this broker is still the master")
	}
	return nil
}

// StepDown hands over before a stop, if this broker is a master and has a replica that is running.
func (c *Cluster) StepDown(ctx context.Context) {
	// A replica that has just restarted may be a moment from being in sync.
	for deadline := time.Now().Add(c.lag()); c.currentPlan().Role == shard.Lead && c.hasCompany(); {
		err := c.handOver(ctx, shard.AnyBroker)
		if err != nil && (time.Now().After(deadline) || !pause(ctx, c.tick())) {
			c.logger.Warn("stopping without a handover", "error", err)
			return
		}
	}
}

func (c *Cluster) findShard(r *engine.Request) (string, error) {
	name := string(r.Args[0])
	if _, ok := c.Brokers()[name]; !ok {
		return "", protocol.Conflict.Errorf("there is no shard %s in service; CLUSTER STATUS lists them", protocol.Excerpt(name))
	}
	return name, nil
}

func (c *Cluster) answerHandover(ctx context.Context, r *engine.Request) error {
	name, err := c.findShard(r)
	if err != nil {
		return err
	}
	if !c.leads(name) && !r.Session.Trusted() {
		return c.askOnce(ctx, r, name)
	}
	o := r.Operands()
	to := o.Int("to", shard.AnyBroker, 0, math.MaxInt32)
	if err := o.Err(); err != nil {
		return err
	}
	if to != c.self.Broker || !c.leads(name) {
		if err := c.handOver(ctx, to); err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("master", uint64(c.view.Shard(name).Master.Broker))
	return nil
}

// amendShard changes a shard's node by a versioned write.
func (c *Cluster) amendShard(ctx context.Context, name string, change func(shard.Node) (shard.Node, error)) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	for {
		node, err := change(c.view.Shard(name))
		if err != nil {
			return err
		}
		if outcome, err := c.registry.SwapShard(ctx, name, node); outcome != shard.Lost {
			return err
		}
	}
}

func (c *Cluster) answerRemove(ctx context.Context, r *engine.Request) error {
	o := r.Operands()
	id := int(o.Arg(0, math.MaxInt32))
	if err := o.Err(); err != nil {
		return err
	}
	for _, name := range c.view.ShardNames() {
		if node := c.view.Shard(name); node.Mark != shard.Retired && slices.Contains(brokerIDs(node.Roster), id) {
			return c.amendShard(ctx, name, func(node shard.Node) (shard.Node, error) { return node.Remove(id, c.liveMembers()) })
		}
	}
	return protocol.Conflict.Errorf("broker %d is on no shard's roster; CLUSTER STATUS lists them", id)
}

func (c *Cluster) liveMembers() (live []shard.Member) {
	for _, broker := range c.view.Brokers() {
		live = append(live, broker.Member)
	}
	return live
}

func (c *Cluster) answerElect(ctx context.Context, r *engine.Request) error {
	o := r.Operands()
	id, accepted := int(o.Arg(0, math.MaxInt32)), o.Flag("lose_messages")
	if err := o.Err(); err != nil {
		return err
	}
	live := c.view.Brokers()
	i := slices.IndexFunc(live, func(b registry.Broker) bool { return b.Broker == id })
	if i < 0 {
		return protocol.Conflict.Errorf("broker %d is not running; start it first", id)
	}
	chosen := live[i]
	return c.amendShard(ctx, chosen.Shard, func(node shard.Node) (shard.Node, error) {
		if c.addressOf(node.Master) != "" {
			return node, protocol.Conflict.Errorf("the shard %s has a master; use CLUSTER HANDOVER", chosen.Shard)
		}
		if !accepted {
			return node, protocol.Conflict.Errorf("every acknowledged message that broker %d lacks will be lost for good, on all brokers, and "+
				"its offset used again. Brokers %v have them all; if none of those can be started, repeat with lose_messages=true", id, brokerIDs(node.InSync))
		}
		c.logger.Warn("forcing an election, by an operator's command", "shard", chosen.Shard, "master", id)
		return node.Force(chosen.Member), nil
	})
}

func (c *Cluster) answerRetire(ctx context.Context, r *engine.Request) error {
	name, err := c.findShard(r)
	if err != nil {
		return err
	}
	if !c.leads(name) {
		return c.askOnce(ctx, r, name)
	}
	o := r.Operands()
	consumed, cancel := o.Flag("consumed"), o.Flag("cancel")
	if err := o.Err(); err != nil {
		return err
	}
	if cancel {
		return c.markShard(ctx, "")
	}
	if !slices.ContainsFunc(c.Shards(), func(other string) bool { return other != name }) {
		return protocol.Conflict.Errorf("%s is the only shard in service", name)
	}
	if err := c.markShard(ctx, shard.Draining); err != nil {
		return err
	}
	for _, t := range c.broker.Topics() {
		if err := c.checkDrained(ctx, t, consumed); err != nil {
			return protocol.Conflict.Errorf("the shard now takes nothing new, and is not yet drained: %v; then repeat this", err)
		}
	}
	for _, t := range c.broker.Topics() {
		_, _, err := c.broker.ChangeTopic(ctx, t.Name, func(definition *protocol.Topic) error {
			if definition.ID != t.ID {
				return protocol.Unavailable.Errorf("%s was deleted meanwhile; repeat this", t.Name)
			}
			for number, holder := range definition.Shards {
				if holder == name {
					definition.Shards[number] = protocol.Retired
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return c.markShard(ctx, shard.Retired)
}

// markShard marks this broker's shard, and returns once the routes here show it.
func (c *Cluster) markShard(ctx context.Context, mark shard.Mark) error {
	err := c.amendShard(ctx, c.options.Shard, func(node shard.Node) (shard.Node, error) {
		node.Mark = mark
		return node, nil
	})
	if err != nil {
		return err
	}
	return c.planChanged.Wait(ctx, func() bool {
		route, serving := c.Brokers()[c.options.Shard]
		return !serving || mark != shard.Retired && route.Draining == (mark == shard.Draining)
	})
}

// checkDrained says what this shard still has of a topic that anyone may want.
func (c *Cluster) checkDrained(ctx context.Context, t *engine.Topic, consumed bool) error {
	for _, p := range t.Local() {
		if slices.Contains(t.Definition().Keyed, p.Number) {
			return fmt.Errorf("keys of %s still go to it, so send TOPIC RESPREAD %[1]s", t.Name)
		}
	}
	term, err := c.broker.Term()
	if err != nil {
		return err
	}
	for _, l := range c.broker.Store().Logs() { // so that what was on its way in is counted
		if l.ID().Topic == t.ID {
			if err := term.Settle(ctx, l); err != nil {
				return err
			}
		}
	}
	switch report := t.Report(); {
	case report.Delayed > 0:
		return fmt.Errorf("%d delayed messages of %s are not yet due, so wait for them", report.Delayed, t.Name)
	case report.Messages == 0:
		return nil
	case !consumed:
		return fmt.Errorf("it holds messages of %s, so wait for them to expire, or add consumed=true to drop what all groups have acknowledged", t.Name)
	}
	return c.checkConsumed(ctx, t)
}
