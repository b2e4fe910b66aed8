package protocol

// The verbs that operate a cluster. Any broker takes them.
var (
	ClusterStatus = &Verb{
		Name: "CLUSTER STATUS", Right: RightAny,
		Summary: "Describe each shard and its brokers, one ROW each.",
	}
	ClusterHandover = &Verb{
		Name: "CLUSTER HANDOVER", Args: []string{"shard"}, Options: []string{"to"}, Right: RightAdmin,
		Summary: "Make an in-sync replica the master, failing no publish and repeating no message.",
	}
	ClusterRemove = &Verb{
		Name: "CLUSTER REMOVE", Args: []string{"broker"}, Right: RightAdmin,
		Summary: "Take a stopped replica off its shard's roster.",
	}
	ClusterElect = &Verb{
		Name: "CLUSTER ELECT", Args: []string{"broker"}, Options: []string{"lose_messages"}, Right: RightAdmin,
		Summary: "Give a shard that has no master this one, losing every message that it lacks.",
	}
	ClusterRetire = &Verb{
		Name: "CLUSTER RETIRE", Args: []string{"shard"}, Options: []string{"consumed", "cancel"}, Right: RightAdmin,
		Summary: "Send a shard nothing new, and remove it if it is drained. Repeat it until it is.",
	}
)

// The verbs that brokers send each other.
var (
	Peer    = &Verb{Name: "PEER", Args: []string{"nonce", "[proof]"}, Internal: true}
	Replica = &Verb{Name: "REPLICA", Body: BatchBody, Right: RightAdmin, Internal: true}
	Fetch   = &Verb{Name: "FETCH", Args: []string{"log", "offset"}, Right: RightAdmin, Internal: true}
	Locate  = &Verb{Name: "LOCATE", Args: []string{"topic", "position"}, Right: RightAdmin, Internal: true}
)

var clusterVerbs = []*Verb{ClusterStatus, ClusterHandover, ClusterRemove, ClusterElect, ClusterRetire, Peer, Replica, Fetch, Locate}

// ShardReport is a ROW of CLUSTER STATUS.
type ShardReport struct {
	Name      string         `json:"name"`
	Epoch     uint32         `json:"epoch"`
	MinInSync int            `json:"min_in_sync"`
	State     string         `json:"state"` // one of the Shard constants
	Brokers   []MemberReport `json:"brokers"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// The states of a shard.
const (
	ShardServing  = "serving"
	ShardNoMaster = "no_master"
	ShardStalled  = "stalled" // too few of its brokers are in sync and running
	ShardDraining = "draining"
	ShardRetired  = "retired"
)

// MemberReport describes one broker of a shard.
type MemberReport struct {
	ID      int    `json:"id"`
	Address string `json:"address,omitempty"` // "" if it is not running
	Master  bool   `json:"master"`
	InSync  bool   `json:"in_sync"`
}
