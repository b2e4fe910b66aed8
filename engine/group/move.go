package group

import (
	"slices"
	"sort"

	"github.com/imagomq/imago/protocol"
)

// Move is a message on its way to the dead-letter topic. Until it arrives it holds back what a
// message awaiting a retry would.
type Move struct {
	Origin    protocol.Origin // for the copy's batch
	Member    string          // in broadcast mode, whose message it was
	Partition int             // Redriven, if the message has been a dead letter before
	Offset    uint64
	Attempts  int
}

func (g *Group) origin(sequence uint64) protocol.Origin {
	return protocol.Origin{Producer: g.def.ID | protocol.FirstMover, Sequence: sequence}
}

func (g *Group) intendMove(c *cursor, r retry) {
	g.lastMove++
	g.moves = append(g.moves, Move{g.origin(g.lastMove), c.reader.name, c.partition, r.offset, int(r.attempts)})
}

// movesThrough counts the pending moves up to a sequence.
func (g *Group) movesThrough(sequence uint64) int {
	return sort.Search(len(g.moves), func(i int) bool { return g.moves[i].Origin.Sequence > sequence })
}

// Moves lists the pending moves that may be copied once the record with this mark is stored. A copy
// made sooner could, after a crash, leave its sequence to another message, which would be dropped.
func (g *Group) Moves(mark uint64) []Move { return slices.Clone(g.moves[:g.movesThrough(mark)]) }

// Moved completes the oldest pending move, and ignores any other. If the message could not be copied
// because it has expired or is damaged, it counts as expired.
func (g *Group) Moved(move Move, copied bool) {
	if len(g.moves) == 0 || g.moves[0] != move {
		return
	}
	g.moves, g.dirty, g.stirred = g.moves[1:], true, true
	r := g.common
	if move.Member != "" {
		r = g.named[move.Member]
	}
	if r == nil || r.byPartition[move.Partition] == nil {
		return
	}
	// A seek may have given the message a new life meanwhile.
	c := r.byPartition[move.Partition]
	if found := c.retriesWithin(One(move.Offset)); len(found) > 0 && found[0].state == retryDying {
		if !copied {
			c.countExpired(1)
		}
		c.finish(One(move.Offset))
	}
}

// Redrive gives the group the dead letters that are now in a local partition of its dead-letter
// topic, and returns how many it had not been given before. Each has all its attempts again.
func (g *Group) Redrive(deadPartition int) uint64 {
	partition := Redriven + deadPartition
	stored := g.topic.Bounds(partition)
	fresh := stored.clip(Span{g.redriven[partition], endless})
	if fresh.empty() {
		return 0
	}
	g.addSource(partition)
	for r := range g.readers {
		// What expired before anyone asked for it is no loss to report.
		r.byPartition[partition].finish(Span{g.redriven[partition], fresh.From})
		r.byPartition[partition].rouse()
	}
	g.redriven[partition], g.rewrite, g.stirred = fresh.To, true, true
	return fresh.Len()
}

// closeRedriven forgets the offsets of a dead-letter topic that is no more.
func (g *Group) closeRedriven() {
	for c := range g.cursors {
		if c.partition >= Redriven {
			if lost := c.open.count(Span{0, g.redriven[c.partition]}); lost > 0 {
				c.countExpired(lost)
			}
			c.reset(0)
			g.rewrite = true
		}
	}
	g.moves = slices.DeleteFunc(g.moves, func(m Move) bool { return m.Partition >= Redriven })
	clear(g.redriven)
}
