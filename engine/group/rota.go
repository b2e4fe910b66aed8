package group

import (
	"iter"

	"github.com/bits-and-blooms/bitset"
)

// rota is the cursors that a member takes in turn. One that has nothing unfinished sleeps until it is
// roused, so an offer costs the same however many partitions are quiet.
type rota struct {
	cursors []*cursor
	awake   bitset.BitSet
}

func (r *rota) add(c *cursor) {
	c.rota, c.place = r, uint(len(r.cursors))
	r.cursors = append(r.cursors, c)
	c.rouse()
}

// from yields the cursors that are awake, going round from a place.
func (r *rota) from(place uint) iter.Seq[*cursor] {
	return func(yield func(*cursor) bool) {
		for _, lap := range [...][2]uint{{place, uint(len(r.cursors))}, {0, min(place, uint(len(r.cursors)))}} {
			for i, ok := r.awake.NextSet(lap[0]); ok && i < lap[1]; i, ok = r.awake.NextSet(i + 1) {
				if !yield(r.cursors[i]) {
					return
				}
			}
		}
	}
}

func (c *cursor) rouse() {
	if c.rota != nil {
		c.rota.awake.Set(c.place)
	}
}

// Arrived says that a local partition has more messages.
func (g *Group) Arrived(partition int) {
	c := g.common.byPartition[partition]
	if c == nil {
		return
	}
	c.rouse()
	for _, r := range g.named {
		r.byPartition[partition].rouse()
	}
	g.stirred = true
}
