package cluster

import (
	"context"
	"fmt"
	"slices"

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
