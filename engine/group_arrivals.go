package engine

import "sync"

// arrived says that a partition has more to read. It runs on the flusher.
func (gs *groups) arrived(p *Partition) {
	if tg, ok := gs.topics.Load(p.Topic); ok {
		a := &tg.(*topicGroups).arrivals
		for g := range a.note(p.Number) {
			g.mu.Lock()
			g.listening = false
			a.replay(g)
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
