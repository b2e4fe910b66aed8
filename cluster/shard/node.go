package shard

import (
	"fmt"
	"slices"

	"github.com/imagomq/imago/protocol"
)

// Member is a broker together with one data folder. The zero Member is nobody.
type Member struct {
	Broker  int    `json:"broker"`
	Storage uint64 `json:"storage,string"` // random, and never 0
}

// Mark is a shard's stage on the way out of a cluster.
type Mark string

// The marks. A shard in ordinary service has none.
const (
	Draining Mark = "draining" // replicates and elects as usual; routing sends it nothing new
	Retired  Mark = "retired"  // nobody leads or follows
)

// Node is a shard's record in the registry. The zero Node is a shard that does not exist. Copies
// share their slices, which nobody may change.
type Node struct {
	// Version is that of the stored record: 1 when founded, and one more after each write. In a node
	// that is to be written, it is the version to replace.
	Version int64 `json:"-"`
	// ID tells this shard from any other that has had its name.
	ID     uint64   `json:"id,string"`
	Epoch  uint32   `json:"epoch"`
	Master Member   `json:"master,omitzero"`
	Roster []Member `json:"roster"`
	InSync []Member `json:"in_sync"`
	Mark   Mark     `json:"mark,omitempty"`
}

// Outcome is what became of a versioned write.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota // it may have been applied, or may yet be
	Written
	Lost // another write came first
)

// Found returns the first node of a shard.
func Found(id uint64, founder Member) Node {
	return Node{ID: id, Epoch: 1, Master: founder, Roster: []Member{founder}, InSync: []Member{founder}}
}

// MinInSync returns the fewest copies with which anything commits: configured, or if that is 0, half
// the roster, rounded up.
func (n Node) MinInSync(configured int) int {
	if configured > 0 {
		return configured
	}
	return (len(n.Roster) + 1) / 2
}

// Remove returns the node without a broker, which must have stopped, or it would join again. It must
// also have left the in-sync set, which only a master can tell is safe.
func (n Node) Remove(broker int, live []Member) (Node, error) {
	is := isBroker(broker)
	switch {
	case !slices.ContainsFunc(n.Roster, is):
		return n, protocol.Conflict.Errorf("broker %d is not in this shard; see imago cluster status", broker)
	case slices.ContainsFunc(live, is):
		return n, protocol.Conflict.Errorf("broker %d is running and would join again; stop it first", broker)
	case slices.ContainsFunc(n.InSync, is):
		return n, protocol.Conflict.Errorf("broker %d still holds a copy that the shard counts on; let another replica catch up, or first remove those that are out of sync", broker)
	}
	n.Roster = without(n.Roster, is)
	return n, nil
}

// Force returns the node with a master of the operator's choice. If that member is not in sync, the
// messages that it lacks are lost on every broker and their offsets are used again, which the command
// must state. Nothing commits until min_in_sync members have caught up or the roster has been cut.
func (n Node) Force(master Member) Node {
	n.InSync = nil
	n = n.adding(master)
	n.Master = master
	n.Epoch++
	return n
}

// adding puts a member in both sets, in place of any earlier folder of the same broker.
func (n Node) adding(m Member) Node {
	n.Roster = append(without(n.Roster, isBroker(m.Broker)), m)
	n.InSync = append(without(n.InSync, isBroker(m.Broker)), m)
	return n
}

// dropping takes a member out of the in-sync set, if the set can spare it.
func (n Node) dropping(m Member, minInSync int) Node {
	if len(n.InSync) > n.MinInSync(minInSync) {
		n.InSync = without(n.InSync, func(other Member) bool { return other == m })
	}
	return n
}

func (n Node) inSync(m Member) bool { return slices.Contains(n.InSync, m) }

func isBroker(id int) func(Member) bool { return func(m Member) bool { return m.Broker == id } }

func without(set []Member, unwanted func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(set), unwanted)
}

// Vow is what a data folder remembers of its shard. It is zero in a folder that was never in one.
type Vow struct {
	Shard uint64 `json:"shard,string"` // Node.ID
	Epoch uint32 `json:"epoch"`        // the highest seen
}

// Admit says why a folder may have no part in the shard that node describes, or returns nil. A broker
// calls it before it changes anything in the folder; its Machine applies it to every later node.
func Admit(node Node, self Member, vow Vow, holdsMessages bool) error {
	switch {
	case node.Version == 0 && vow.Shard != 0:
		// It cannot know whether another folder holds more.
		return fmt.Errorf("the data folder belongs to shard %016x, which ZooKeeper does not have under this name; correct cluster.shard, or see docs/cluster.md if ZooKeeper's data is lost", vow.Shard)
	case node.Version == 0, node.ID == vow.Shard, node.Master == self:
		return nil
	case vow.Shard != 0:
		return fmt.Errorf("the data folder belongs to shard %016x, not to this one (%016x); correct cluster.shard, or use an empty folder", vow.Shard, node.ID)
	case holdsMessages && node.ID != self.Storage:
		return fmt.Errorf("the data folder holds messages that joining shard %016x would erase; give it a new cluster.shard of its own, or use an empty folder", node.ID)
	}
	return nil
}
