package protocol

import (
	"cmp"
	"slices"
)

// GroupReport is the ROW of GROUP INFO, and without Cursors of GROUP LIST.
type GroupReport struct {
	Topic string `json:"topic"`
	Name  string `json:"name"`
	Mode  string `json:"mode"`
	Tag   string `json:"tag,omitempty"`
	Where string `json:"where,omitempty"`
	Progress
	DeadLetters uint64         `json:"dead_letters"` // all that are kept, redriven or not
	Members     []GroupMember  `json:"members"`
	Cursors     []CursorReport `json:"cursors,omitempty"`
}

// Progress says how far behind a cursor or a group is.
type Progress struct {
	Lag      uint64   `json:"lag"`      // unfinished messages, with any that the filter has yet to reject
	LagTime  Duration `json:"lag_time"` // the age of the oldest
	InFlight uint64   `json:"in_flight"`
	Retrying int      `json:"retrying"`
	Expired  uint64   `json:"expired"` // lost to retention, in all the group's life
}

// Add takes in the progress of other cursors.
func (p *Progress) Add(other Progress) {
	p.Lag += other.Lag
	p.LagTime = max(p.LagTime, other.LagTime)
	p.InFlight += other.InFlight
	p.Retrying += other.Retrying
	p.Expired += other.Expired
}

// GroupMember describes a member of a group.
type GroupMember struct {
	Name     string   `json:"name"`
	InFlight uint64   `json:"in_flight"`
	Lease    Duration `json:"lease"`
}

// CursorReport describes a group's place in a partition.
type CursorReport struct {
	Partition int    `json:"partition"`
	Member    string `json:"member,omitempty"` // the owner, or in broadcast mode the cursor's name
	Offset    uint64 `json:"offset"`           // of the oldest unfinished message
	End       uint64 `json:"end"`
	Progress
}

// Merge takes in another shard's report on the same group.
func (r *GroupReport) Merge(other GroupReport) {
	r.Add(other.Progress)
	r.DeadLetters += other.DeadLetters
	for _, m := range other.Members {
		i, found := slices.BinarySearchFunc(r.Members, m, func(a, b GroupMember) int { return cmp.Compare(a.Name, b.Name) })
		if found {
			r.Members[i].InFlight += m.InFlight
		} else {
			r.Members = slices.Insert(r.Members, i, m)
		}
	}
	r.Cursors = append(r.Cursors, other.Cursors...)
	slices.SortStableFunc(r.Cursors, func(a, b CursorReport) int { return cmp.Compare(a.Partition, b.Partition) })
}

// Range is a ROW of a PULL with ranges=true: messages that the member now holds, and is to GET from
// a replica, or failing that from the master.
type Range struct {
	Partition int    `json:"partition"`
	From      uint64 `json:"from"`
	Next      uint64 `json:"next"`
	Attempt   int    `json:"attempt"`
	Replica   string `json:"replica"`
}

// The headers that say where a dead letter came from. They do not count against a message's limits.
const (
	DeadTopic     = "imago-dead-topic"
	DeadPartition = "imago-dead-partition"
	DeadOffset    = "imago-dead-offset"
	DeadAttempts  = "imago-dead-attempts"
	DeadMember    = "imago-dead-member" // in a broadcast group, whose message it was
)
