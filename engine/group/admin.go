package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Seek moves the cursors of some local partitions, and takes back what members hold there. In
// broadcast mode a name picks one member's cursors; with none it moves all, and the start for new
// names. An error changes nothing.
func (g *Group) Seek(name string, offsets map[int]uint64) error {
	if name != "" && g.named[name] == nil {
		return g.errNoName(name)
	}
	if len(g.moves) > MaxOutstanding {
		return protocol.Unavailable.Errorf("the group %s is still storing %d dead letters; try again", g.def.Name, len(g.moves))
	}
	for _, partition := range slices.Sorted(maps.Keys(offsets)) {
		if partition >= Redriven || g.common.byPartition[partition] == nil {
			return notLocal(partition)
		}
		if offset, stored := offsets[partition], g.bounds(partition); offset < stored.From || offset > stored.To {
			err := protocol.OutOfRange.Errorf("partition %d has no offset %d; seek to one from %d to %d", partition, offset, stored.From, stored.To)
			err.First, err.Next = stored.From, stored.To
			return err
		}
	}
	for c := range g.cursors {
		if offset, ok := offsets[c.partition]; ok && (name == "" || name == c.reader.name) {
			c.reset(offset)
		}
	}
	g.rewrite, g.stirred = true, true
	return nil
}

// Forget drops the cursors that a broadcast group keeps for a name that is not connected.
func (g *Group) Forget(name string) error {
	switch {
	case g.named[name] == nil:
		return g.errNoName(name)
	case g.members[name] != nil:
		return protocol.Conflict.Errorf("the member %s of %s is connected; stop it first", name, g.def.Name)
	}
	delete(g.named, name)
	g.rewrite = true
	return nil
}

func (g *Group) errNoName(name string) error {
	return protocol.NoGroup.Errorf("the group %s keeps no cursor under the name %s; only a broadcast group's members have their own",
		g.def.Name, protocol.Excerpt(name))
}

// Delete removes every member, and appends the record that ends the group. It must be the last.
func (g *Group) Delete(dst []byte) []byte {
	for _, m := range g.members {
		g.Leave(m)
	}
	return g.header(dst, recordDeleted)
}

// CursorStatus describes a cursor.
type CursorStatus struct {
	Partition int
	Member    string // the owner, or in broadcast mode the cursor's name
	Offset    uint64 // of the oldest unfinished message, whose age is the lag in time
	End       uint64
	Lag       uint64 // unfinished messages, with any that the filter has yet to reject
	InFlight  uint64
	Retrying  int    // unfinished messages that have failed
	Expired   uint64 // in all the group's life
}

// Cursors describes the local cursors, by name and then by partition. It changes nothing.
func (g *Group) Cursors() []CursorStatus {
	g.ensureAssigned()
	var list []CursorStatus
	for r := range g.readers {
		if r == g.common && g.def.Mode == Broadcast {
			continue
		}
		start := len(list)
		for _, c := range r.cursors {
			list = append(list, c.status())
		}
		slices.SortFunc(list[start:], func(a, b CursorStatus) int { return cmp.Compare(a.Partition, b.Partition) })
	}
	return list
}

func (c *cursor) status() CursorStatus {
	stored := c.group.bounds(c.partition)
	s := CursorStatus{
		Partition: c.partition, Member: c.reader.name, Retrying: len(c.retries),
		Offset: c.open.first(Span{stored.From, endless}).From, End: stored.To, Lag: c.open.count(stored),
		Expired: c.expired + c.open.count(Span{0, stored.From}),
	}
	for _, h := range c.holds {
		s.InFlight += h.Len()
		s.Expired -= h.clip(Span{0, stored.From}).Len()
	}
	if c.owner != nil {
		s.Member = c.owner.name
	}
	return s
}

// MemberStatus describes a member.
type MemberStatus struct {
	Name     string
	InFlight uint64
	Lease    time.Duration
}

// Members describes the members, by name.
func (g *Group) Members() []MemberStatus {
	var list []MemberStatus
	for _, name := range slices.Sorted(maps.Keys(g.members)) {
		list = append(list, MemberStatus{name, g.members[name].held, g.members[name].lease})
	}
	return list
}
