package group

import (
	"slices"

	"github.com/zeebo/xxh3"
)

// reassign puts the work off until it is needed, so that a crowd of joins costs one assignment.
func (g *Group) reassign() { g.assigned, g.stirred = false, true }

func (g *Group) ensureAssigned() {
	if g.assigned || g.def.Mode != Ordered {
		return
	}
	g.assigned = true
	var names []string
	for name, m := range g.members {
		if m.owned = (rota{}); g.eligible(m) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	owners := assign(g.topic.Partitions, names)
	for _, c := range g.common.cursors {
		if c.owner, c.rota = nil, nil; len(owners) == 0 {
			continue
		}
		// A Redriven source goes with the partition of its number, or else with a neighbour.
		i, _ := slices.BinarySearch(g.topic.Partitions, c.partition%Redriven)
		c.owner = g.members[names[owners[i%len(owners)]]]
		c.owner.owned.add(c)
	}
}

// assign gives each partition the index of its owner among the sorted names. Each partition in turn
// goes to the member that scores highest for it, of those whose share is not full. Brokers must
// agree on the result, so the scores can never change.
func assign(partitions []int, names []string) []int {
	if len(names) == 0 {
		return nil
	}
	type candidate struct {
		hash        uint64
		index, load int
	}
	candidates := make([]candidate, len(names))
	for i, name := range names {
		candidates[i] = candidate{hash: xxh3.HashString(name), index: i}
	}
	share, spare := len(partitions)/len(names), len(partitions)%len(names)
	full := func(c candidate) bool { return c.load > share || c.load == share && spare == 0 }

	owners := make([]int, len(partitions))
	for i, partition := range partitions {
		best, top, salt := 0, uint64(0), mix(uint64(partition)+1)
		for j := range candidates {
			if score := mix(candidates[j].hash ^ salt); score > top {
				best, top = j, score
			}
		}
		winner := &candidates[best]
		owners[i] = winner.index
		if winner.load++; winner.load > share {
			spare--
		}
		if full(*winner) {
			candidates = slices.DeleteFunc(candidates, full)
		}
	}
	return owners
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
