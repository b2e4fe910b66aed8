package group

import (
	"maps"
	"slices"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Mode says who gets a message.
type Mode string

// The modes.
const (
	Ordered   Mode = "ordered"
	Shared    Mode = "shared"
	Broadcast Mode = "broadcast"
)

// Filter is the text of a group's tag and where options. The engine evaluates it.
type Filter struct{ Tag, Where string }

// Definition is what is fixed when a group is made. Every broker has the same one.
type Definition struct {
	Name   string
	ID     uint64 // random, so that a group is never taken for an earlier one of its name
	Mode   Mode   // Ordered if empty
	Filter Filter
	Starts map[int]uint64 // by partition; one that is absent is read from offset 0
	Policy Policy
	// Registered means that a cluster has held the definition, so its absence there is a deletion.
	Registered bool
}

// Policy adapts a group to another protocol's rules. The zero value is imago's own.
type Policy struct {
	MaxAttempts    int    // in place of the topic's, unless 0
	MaxOutstanding int    // in place of the higher limit of that name, unless 0
	Discard        bool   // a message that fails its last attempt is dropped, not dead-lettered
	NoBackoff      bool   // a message that fails is due again at once
	IgnoreKeys     bool   // in shared mode, a message holds back no other
	Config         string // kept for the protocol, and never looked into
}

// Topic is what a group needs to know of its topic. The group keeps the slices and does not change
// them, so all of a topic's groups can share them.
type Topic struct {
	Partitions  []int // on every shard, ascending, without those retired
	Local       []int // on this broker; the set only grows
	MaxAttempts int
	DeadLetters protocol.TopicID // of the group's dead-letter topic, or 0 while there is none
	// Bounds gives the stored offsets of a local partition or of a Redriven one, or an empty span if
	// there is no such log. It is called often, and must not wait.
	Bounds func(partition int) Span
}

// Group is the state of one consumer group on one broker.
type Group struct {
	def   Definition
	topic Topic

	// common has the group's cursors. In broadcast mode they stay at the start, as the pattern for
	// each of named.
	common   *reader
	named    map[string]*reader
	redriven map[int]uint64 // how far each Redriven source is open

	members  map[string]*Member
	stuck    int  // members that are stuck
	assigned bool // whether the cursors' owners are up to date

	moves     []Move // pending, in order of sequence
	lastMove  uint64 // the highest sequence given out
	takenMove uint64 // the highest that is in a record

	changed []*cursor // since the last record
	dirty   bool
	rewrite bool // the next record must be a snapshot
	stirred bool
	wake    time.Duration
}

// reader is a set of cursors, one for each source.
type reader struct {
	name string
	rota
	byPartition map[int]*cursor
	unreported  uint64 // messages that expired
}

// New makes a group. Its first record holds the definition.
func New(def Definition) *Group {
	if def.Mode == "" {
		def.Mode = Ordered
	}
	return &Group{
		def: def, wake: Never, rewrite: true,
		common:   &reader{byPartition: map[int]*cursor{}},
		named:    map[string]*reader{},
		redriven: map[int]uint64{},
		members:  map[string]*Member{},
	}
}

// Definition returns the group's definition, whose Starts must not be changed.
func (g *Group) Definition() Definition { return g.def }

// Amend changes the parts of the definition that are not fixed.
func (g *Group) Amend(policy Policy, registered bool) {
	g.def.Policy, g.def.Registered, g.rewrite = policy, registered, true
}

// Configure tells the group about its topic.
func (g *Group) Configure(topic Topic) {
	if topic.DeadLetters != g.topic.DeadLetters {
		g.closeRedriven()
	}
	g.topic = topic
	for _, partition := range topic.Local {
		g.addSource(partition)
	}
	g.reassign()
}

// Stirred reports whether, since it was last called, a waiting pull may have gained something to do.
func (g *Group) Stirred() bool {
	stirred := g.stirred
	g.stirred = false
	return stirred
}

// readers yields the common reader and then the named ones, by name so that a run can be repeated.
func (g *Group) readers(yield func(*reader) bool) {
	if !yield(g.common) || len(g.named) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(g.named)) {
		if !yield(g.named[name]) {
			return
		}
	}
}

// cursors yields every reader's cursors.
func (g *Group) cursors(yield func(*cursor) bool) {
	for r := range g.readers {
		for _, c := range r.cursors {
			if !yield(c) {
				return
			}
		}
	}
}

func (g *Group) addSource(partition int) {
	if g.common.byPartition[partition] != nil {
		return
	}
	for r := range g.readers {
		g.addCursor(r, partition, g.def.Starts[partition])
	}
	g.reassign()
}

func (g *Group) addCursor(r *reader, partition int, start uint64) {
	c := &cursor{group: g, reader: r, partition: partition, wake: Never}
	c.reset(start)
	r.add(c)
	r.byPartition[partition] = c
}

// reader finds the cursors kept under a name, or starts them where the group started.
func (g *Group) reader(name string) *reader {
	if name == "" {
		return g.common
	}
	r := g.named[name]
	if r == nil {
		r = &reader{name: name, byPartition: map[int]*cursor{}}
		for _, pattern := range g.common.cursors {
			g.addCursor(r, pattern.partition, pattern.floor())
		}
		g.named[name] = r
	}
	return r
}

// bounds gives the offsets of a source that the group may read.
func (g *Group) bounds(partition int) Span {
	stored := g.topic.Bounds(partition)
	if partition >= Redriven {
		end := g.redriven[partition]
		return Span{min(stored.From, end), min(stored.To, end)}
	}
	return stored
}

func notLocal(partition int) error {
	return protocol.NoPartition.Errorf("the group reads no partition %d on this broker", partition)
}
