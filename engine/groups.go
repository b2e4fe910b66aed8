package engine

import (
	"context"
	"sync"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
)

// groups holds a term's consumer groups. The rules are in package group; these files give that
// machine its log, its clock and its messages.
//
//	group_log.go      a topic's groups, read from their log, which snapshots keep short
//	group_define.go   finding, creating and deleting a group, in step with the cluster
//	group_state.go    one group: its lock, its timer and its records
//	group_member.go   joining, and answering messages
//	group_take.go     waiting for messages, and being granted them
//	group_scan.go     reading what is offered, for sizes, keys and the filter
//	group_dead.go     dead letters
//	group_admin.go    reports and seeks
//	group_session.go  a connection's members, for the verbs in verb_group*.go
//
// Locks are taken in the order topicGroups.mu, Group.mu, arrivals.mu. None is held across I/O, and a
// group has a goroutine only while it moves dead letters.
type groups struct {
	term    *Term
	started time.Time
	topics  sync.Map // *Topic -> *topicGroups
}

// groupRetry is the pause before work that no client waits for is tried again.
const groupRetry = time.Second

// newGroups must not wait.
func newGroups(term *Term) *groups {
	gs := &groups{term: term, started: time.Now()}
	term.Go(gs.watch)
	term.Go(gs.resume)
	return gs
}

func (gs *groups) now() time.Duration { return time.Since(gs.started) }

func (gs *groups) clocks() group.Time {
	return group.Time{Monotonic: gs.now(), Wall: gs.term.broker.now()}
}

// loaded yields the groups that are in memory.
func (gs *groups) loaded(yield func(*Group) bool) {
	for _, tg := range gs.topics.Range {
		for _, g := range tg.(*topicGroups).list() {
			if !yield(g) {
				return
			}
		}
	}
}

// watch passes on what happens to topics and to the term, and ends with the term.
func (gs *groups) watch(ctx context.Context) {
	for {
		changed, resumed, over := gs.term.broker.TopicsChanged(), gs.term.resumed.Next(), ctx.Err() != nil
		for g := range gs.loaded {
			g.review()
		}
		for t, tg := range gs.topics.Range {
			if over || t.(*Topic).Err() != nil {
				gs.topics.Delete(t)
				tg.(*topicGroups).release()
			}
		}
		if over {
			return
		}
		select {
		case <-changed:
		case <-resumed:
		case <-ctx.Done():
		}
	}
}

// resume loads the groups that an earlier term left, so that their dead letters move with no client.
func (gs *groups) resume(ctx context.Context) {
	b := gs.term.broker
	for pending := true; pending; {
		pending = false
		for _, l := range b.store.Logs() {
			if t := b.TopicByID(l.ID().Topic); t != nil && l.ID().Kind == log.Groups && l.Bounds().Next > 0 {
				if _, err := gs.of(ctx, t); err != nil && ctx.Err() == nil && t.Err() == nil {
					b.logger.Warn("a topic's groups cannot be loaded yet", "topic", t.Name, "error", err)
					pending = true
				}
			}
		}
		pending = pending && pauseBeforeRetry(ctx)
	}
}

// pauseBeforeRetry reports whether the context outlasted the pause.
func pauseBeforeRetry(ctx context.Context) bool {
	select {
	case <-time.After(groupRetry):
		return true
	case <-ctx.Done():
		return false
	}
}

// unacked reports whether any member holds a message.
func (gs *groups) unacked() bool {
	for g := range gs.loaded {
		if g.unacked() {
			return true
		}
	}
	return false
}

// arrived says that a partition has more to read. It runs on the flusher.
func (gs *groups) arrived(p *Partition) {
	if tg, ok := gs.topics.Load(p.Topic); ok {
		for g := range tg.(*topicGroups).arrivals.note(p.Number) {
			g.mu.Lock()
			g.listening = false
			g.hear()
			g.unlock()
		}
	}
}

// arrivals tells a topic's groups which partitions have grown. A group with a waiting pull is told at
// once. The others cost nothing, and catch up when they are next pulled.
type arrivals struct {
	mu        sync.Mutex
	count     uint64
	recent    [512]int32 // a ring, by count
	listeners map[*Group]struct{}
}

// note records an arrival, and returns the groups that listened. They must listen again for the next.
func (a *arrivals) note(partition int) map[*Group]struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recent[a.count%uint64(len(a.recent))] = int32(partition)
	a.count++
	listeners := a.listeners
	a.listeners = nil
	return listeners
}

// replay tells a locked group what it has missed.
func (a *arrivals) replay(g *Group) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp(g)
}

// listen is replay for a group that also wants to be told of the next arrival.
func (a *arrivals) listen(g *Group) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp(g)
	if a.listeners == nil {
		a.listeners = map[*Group]struct{}{}
	}
	a.listeners[g] = struct{}{}
}

func (a *arrivals) catchUp(g *Group) {
	if a.count-g.heard > uint64(len(a.recent)) {
		for _, p := range g.layout.local {
			g.machine.Arrived(p.Number)
		}
		g.heard = a.count
	}
	for ; g.heard < a.count; g.heard++ {
		g.machine.Arrived(int(a.recent[g.heard%uint64(len(a.recent))]))
	}
}

func (a *arrivals) forget(g *Group) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.listeners, g)
}
