package registry

import (
	"bytes"
	"maps"
	"slices"
	"sync"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

// Topic is a definition with the version of its record, which starts at 1.
type Topic struct {
	protocol.Topic
	Version int64
}

// GroupKey names a group.
type GroupKey struct {
	Topic protocol.TopicID
	Name  string
}

// Changes names the records that were created, changed or deleted. A deleted topic's groups are not listed.
type Changes struct {
	Shards map[string]bool
	Topics map[string]bool
	Groups map[GroupKey]bool
}

// View is the copy in memory. It is safe for concurrent use and never waits for ZooKeeper. Slices and
// maps inside what it returns are shared: copy them before changing them.
type View struct {
	changed chan struct{}

	mu        sync.RWMutex
	moved     chan struct{} // closed and replaced at each update
	err       error
	clusterID string
	seen      int32
	brokers   []Broker
	clash     error
	holds     *claim // the claim that is registered
	shards    map[string]shard.Node
	topics    map[string]Topic
	groups    map[protocol.TopicID]map[string][]byte // has an entry for each topic
	pending   Changes
}

func newView(clusterID string) *View {
	return &View{
		changed: make(chan struct{}, 1), moved: make(chan struct{}), err: errConnecting, clusterID: clusterID,
		shards: map[string]shard.Node{}, topics: map[string]Topic{}, groups: map[protocol.TopicID]map[string][]byte{},
		pending: noChanges(),
	}
}

func noChanges() Changes {
	return Changes{Shards: map[string]bool{}, Topics: map[string]bool{}, Groups: map[GroupKey]bool{}}
}

// Changed is signalled after the view or Err may have changed. It has room for one signal, and is for
// one receiver.
func (v *View) Changed() <-chan struct{} { return v.changed }

// TakeChanges returns what has changed since it was last called.
func (v *View) TakeChanges() Changes {
	v.mu.Lock()
	defer v.mu.Unlock()
	changes := v.pending
	v.pending = noChanges()
	return changes
}

// Err says why the registry has no session, or why the broker is not registered. It is nil when all is
// well, and during a reconnect of less than two session timeouts. After ErrClash the broker should
// stop, since another has its name; the registry goes on trying after any error.
func (v *View) Err() error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.err != nil {
		return v.err
	}
	return v.clash
}

// ClusterID returns the random id that the cluster was founded with.
func (v *View) ClusterID() string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.clusterID
}

// Brokers returns the registered brokers in order of id.
func (v *View) Brokers() []Broker {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.brokers
}

// Shard returns a shard's node, or the zero Node.
func (v *View) Shard(name string) shard.Node {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.shards[name]
}

// ShardNames lists the shards, retired ones too, in order.
func (v *View) ShardNames() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Sorted(maps.Keys(v.shards))
}

// Topic returns a topic's definition.
func (v *View) Topic(name string) (Topic, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	topic, ok := v.topics[name]
	return topic, ok
}

// TopicNames lists the topics in order.
func (v *View) TopicNames() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Sorted(maps.Keys(v.topics))
}

// Group returns a group's definition.
func (v *View) Group(key GroupKey) ([]byte, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	definition, ok := v.groups[key.Topic][key.Name]
	return definition, ok
}

// GroupNames lists a topic's groups in order.
func (v *View) GroupNames(topic protocol.TopicID) []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Sorted(maps.Keys(v.groups[topic]))
}

func (v *View) update(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
	close(v.moved)
	v.moved = make(chan struct{})
	nudge(v.changed)
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// setErr reports whether the error is news.
func (v *View) setErr(err error) (news bool) {
	v.update(func() {
		news = err != nil && (v.err == nil || v.err.Error() != err.Error())
		v.err = err
	})
	return news
}

func (v *View) setShard(name string, node shard.Node) {
	v.update(func() {
		if old := v.shards[name]; old.Version != node.Version || old.ID != node.ID {
			v.shards[name], v.pending.Shards[name] = node, true
		}
	})
}

// setTopic takes the zero Topic for one that does not exist.
func (v *View) setTopic(name string, topic Topic) {
	v.update(func() {
		old := v.topics[name]
		if old.ID == topic.ID && old.Version == topic.Version {
			return
		}
		v.pending.Topics[name] = true
		if old.ID != topic.ID {
			delete(v.groups, old.ID)
		}
		if topic.Version == 0 {
			delete(v.topics, name)
			return
		}
		if v.topics[name] = topic; v.groups[topic.ID] == nil {
			v.groups[topic.ID] = map[string][]byte{}
		}
	})
}

func (v *View) setGroup(key GroupKey, definition []byte, exists bool) {
	v.update(func() {
		groups := v.groups[key.Topic]
		if old, had := groups[key.Name]; groups == nil || had == exists && bytes.Equal(old, definition) {
			return
		}
		if v.pending.Groups[key] = true; exists {
			groups[key.Name] = definition
		} else {
			delete(groups, key.Name)
		}
	})
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
