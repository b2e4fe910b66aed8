package engine

import (
	"context"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Report describes the group's part on this broker. It may wait for the disk.
func (g *Group) Report() (protocol.GroupReport, error) {
	def := g.Definition()
	report := protocol.GroupReport{
		Topic: g.Topic.Name, Name: g.Name, Mode: string(def.Mode), Tag: def.Filter.Tag, Where: def.Filter.Where,
		Members: []protocol.GroupMember{},
	}
	var sources []*Partition
	err := g.change(func() error {
		for _, m := range g.machine.Members() {
			report.Members = append(report.Members, protocol.GroupMember{Name: m.Name, InFlight: m.InFlight, Lease: protocol.Duration(m.Lease)})
		}
		for _, c := range g.machine.Cursors() {
			sources = append(sources, g.source(c.Partition))
			report.Cursors = append(report.Cursors, protocol.CursorReport{
				Partition: c.Partition, Member: c.Member, Offset: c.Offset, End: c.End,
				Progress: protocol.Progress{Lag: c.Lag, InFlight: c.InFlight, Retrying: c.Retrying, Expired: c.Expired},
			})
		}
		if g.dead != nil {
			for _, p := range g.dead.Local() {
				report.DeadLetters += g.bounds(protocol.Redriven + p.Number).Len()
			}
		}
		return nil
	})
	for i := range report.Cursors {
		c := &report.Cursors[i]
		if c.Lag > 0 {
			c.LagTime = protocol.Duration(sources[i].age(c.Offset))
		}
		report.Add(c.Progress)
	}
	return report, err
}

// age is how long ago a message was stored, or 0 if it cannot be read.
func (p *Partition) age(offset uint64) (age time.Duration) {
	_ = p.Log.Read(offset, offset+1, 1, func(run log.Run) error {
		b, _ := protocol.FirstBatch(run)
		age = time.Duration(max(0, p.Topic.broker.now().UnixMilli()-b.Time())) * time.Millisecond
		return nil
	})
	return age
}

// seek moves the cursors of some local partitions, and returns once that is stored. In broadcast mode a
// name picks one member's cursors.
func (g *Group) seek(ctx context.Context, name string, partitions []*Partition, to protocol.Position) error {
	offsets, err := LocateEach(ctx, partitions, to)
	if err != nil {
		return err
	}
	return g.commit(func() error {
		held := make(map[*Member]uint64, len(g.members))
		for _, m := range g.members {
			held[m] = m.place.Held()
		}
		err := g.machine.Seek(name, offsets)
		for m, before := range held {
			m.shaken = m.shaken || m.place.Held() < before
		}
		return err
	})
}

// forget drops the cursors that a broadcast group keeps for a name, and returns once that is stored.
func (g *Group) forget(name string) error {
	return g.commit(func() error { return g.machine.Forget(name) })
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
