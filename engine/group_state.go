package engine

import (
	"sync"
	"time"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// Group is a consumer group's part on this broker, for one term. It is safe for concurrent use. Once
// Err is set it is of no more use, and its members hold nothing.
type Group struct {
	Topic *Topic
	Name  string

	set      *topicGroups
	mode     group.Mode
	filter   *filter.Filter
	deadName string
	born     uint64 // the offset after its first record

	mu      sync.Mutex
	machine *group.Group
	deleted bool
	layout  *topicLayout // as the machine knows it
	dead    *Topic       // likewise; nil while there is no dead-letter topic
	members map[string]*Member
	takers  []*taker // that wait, oldest first

	heard     uint64 // see arrivals
	listening bool

	timer *time.Timer
	armed time.Duration // when the timer fires

	next   uint64 // the offset after its last record
	mark   uint64 // of that record: see group.Group.Moves
	moving bool

	damage map[damagedRange]time.Duration // when it was first met
}

// lazyRecord is how long progress may go unrecorded if no client waits for it, as when a filter
// passes messages over.
const lazyRecord = 200 * time.Millisecond

func (tg *topicGroups) newGroup(machine *group.Group) (*Group, error) {
	def := machine.Definition()
	selected, err := filter.Compile(def.Filter.Tag, def.Filter.Where)
	if err != nil {
		return nil, err
	}
	g := &Group{
		Topic: tg.topic, Name: def.Name, set: tg, mode: def.Mode, filter: selected,
		deadName: protocol.DeadLetterTopic(tg.topic.Name, def.Name),
		machine:  machine, members: map[string]*Member{}, armed: group.Never,
	}
	if g.refresh(); tg.damaged {
		machine.Mend(tg.clocks())
	}
	return g, nil
}

// Definition returns what the group was made with. The caller must not change its Starts.
func (g *Group) Definition() group.Definition {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.machine.Definition()
}

// Err says why the group is of no more use: its term has ended, or it or its topic was deleted.
func (g *Group) Err() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err()
}

func (g *Group) err() error {
	if err := g.set.err(); err != nil || !g.deleted {
		return err
	}
	return protocol.NoGroup.Errorf("the group %s of %s has been deleted", g.Name, g.Topic.Name)
}

// refresh tells the machine of any change to the topic or to its dead-letter topic.
func (g *Group) refresh() {
	layout, dead := g.Topic.layout.Load(), g.Topic.broker.topicByName(g.deadName)
	if layout == g.layout && dead == g.dead {
		return
	}
	g.layout, g.dead = layout, dead
	shape := g.set.shapeOf(layout)
	topic := group.Topic{Partitions: shape.all, Local: shape.local, MaxAttempts: layout.definition.Settings.MaxAttempts, Bounds: g.bounds}
	if dead != nil {
		topic.DeadLetters = dead.ID
	}
	g.machine.Configure(topic)
}

// source returns the partition that the group reads under a number, if it is on this broker.
func (g *Group) source(number int) *Partition {
	partitions := g.layout.partitions
	if number >= group.Redriven && g.dead != nil {
		partitions, number = g.dead.layout.Load().partitions, number-group.Redriven
	}
	if number < len(partitions) && partitions[number] != nil && partitions[number].IsLocal() {
		return partitions[number]
	}
	return nil
}

func (g *Group) bounds(number int) group.Span {
	p := g.source(number)
	if p == nil {
		return group.Span{}
	}
	bounds := p.Log.Bounds()
	return group.Span{From: bounds.First, To: bounds.Committed}
}

// GroupSource finds the partition, on whichever shard, that a group of the topic reads under a number.
// For a redriven message that is one of the dead-letter topic.
func (t *Topic) GroupSource(name string, number int) (*Partition, error) {
	if number >= group.Redriven {
		if dead := t.broker.topicByName(protocol.DeadLetterTopic(t.Name, name)); dead != nil {
			return dead.Partition(number - group.Redriven)
		}
	}
	return t.Partition(number)
}

// change calls edit with the group locked and up to date, unless the group is of no more use.
func (g *Group) change(edit func() error) error {
	g.mu.Lock()
	defer g.unlock()
	if err := g.err(); err != nil {
		return err
	}
	g.refresh()
	return edit()
}

// unlock does what the machine's new state calls for, and releases the lock.
func (g *Group) unlock() {
	defer g.mu.Unlock()
	if g.err() != nil {
		g.shutDown()
		return
	}
	if len(g.takers) > 0 && !g.listening {
		g.listening = true
		g.set.arrivals.listen(g)
	}
	if g.machine.Stirred() {
		g.dispatch()
	}
	now, wake := g.set.now(), g.machine.NextTick()
	if g.machine.Dirty() {
		wake = min(wake, now+lazyRecord)
	}
	if wake >= g.armed {
		return
	}
	if g.armed = wake; g.timer == nil {
		g.timer = time.AfterFunc(wake-now, g.tick)
	} else {
		g.timer.Reset(wake - now)
	}
}

func (g *Group) shutDown() {
	g.wakeTakers(func(*taker) bool { return true })
	g.set.arrivals.forget(g)
	if g.timer != nil {
		g.timer.Stop()
	}
}

func (g *Group) tick() {
	_ = g.change(func() error {
		g.armed = group.Never
		g.machine.Tick(g.set.now())
		return g.record()
	})
}

// review follows a change to the topics or the term.
func (g *Group) review() {
	_ = g.change(func() error {
		g.dispatch()
		return nil
	})
}

func (g *Group) unacked() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.members {
		if m.place.Held() > 0 {
			return g.err() == nil
		}
	}
	return false
}
