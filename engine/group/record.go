package group

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"
)

// A record is stored whole or not at all, and the log checksums it. Numbers are unsigned varints, and
// a text or list follows its length.
//
//	version, kind, name, id                          a recordDeleted ends here
//	mode, tag, where, [partition, start]             \ only in a recordWhole, which
//	attempts, outstanding, four flags, config         >
//	dead-letter topic's id, [source, open up to]     / replaces all that came before
//	wall time in Unix milliseconds
//	highest sequence moved, highest sequence given out
//	[sequence, name, source, offset, attempts]       moves that are new and pending
//	[name, source, expired,                          cursors that changed
//	    [gap, length]                                runs finished
//	    [offset, attempts, state, milliseconds left]]
const recordVersion = 1

const (
	recordWhole = iota + 1
	recordChange
	recordDeleted
)

// Time is a reading of both clocks. Only records need the wall clock, to carry a retry's delay over
// a restart.
type Time struct {
	Monotonic time.Duration
	Wall      time.Time
}

// Dirty reports whether Changes has a record to give.
func (g *Group) Dirty() bool { return g.dirty || g.rewrite }

// Rewritten reports whether that record replaces all before it, so that no later one could make up
// for its loss.
func (g *Group) Rewritten() bool { return g.rewrite }

// Changes appends one record of all that changed since the last, or nothing if the group is not
// Dirty. The mark is for Moves.
func (g *Group) Changes(dst []byte, now Time) (record []byte, mark uint64) {
	switch {
	case g.rewrite:
		return g.Snapshot(dst, now)
	case !g.dirty:
		return dst, g.takenMove
	}
	e := g.header(dst, recordChange).progress(g, now, g.takenMove).count(len(g.changed))
	for _, c := range g.changed {
		var failed []retry
		for _, s := range c.failed {
			failed = append(failed, c.retriesWithin(s)...)
		}
		e = e.cursor(c, now, c.finished, failed)
	}
	g.markClean()
	return e, g.takenMove
}

// Snapshot appends a record of the whole group. It takes the place of a call to Changes, so it must
// go to the same log.
func (g *Group) Snapshot(dst []byte, now Time) (record []byte, mark uint64) {
	e := g.header(dst, recordWhole).text(string(g.def.Mode)).text(g.def.Filter.Tag).text(g.def.Filter.Where)
	e = e.offsets(g.def.Starts).policy(g.def).numbers(uint64(g.topic.DeadLetters)).offsets(g.redriven)
	e = e.progress(g, now, 0).count((len(g.named) + 1) * len(g.common.cursors))
	for c := range g.cursors {
		e = e.cursor(c, now, c.open.inverse(), c.retries)
	}
	g.markClean()
	return e, g.takenMove
}

func (g *Group) markClean() {
	for _, c := range g.changed {
		c.listed, c.finished, c.failed = false, c.finished[:0], nil
	}
	clear(g.changed)
	g.changed, g.dirty, g.rewrite, g.takenMove = g.changed[:0], false, false, g.lastMove
}

func (g *Group) header(dst []byte, kind uint64) encoder {
	return encoder(dst).numbers(recordVersion, kind).text(g.def.Name).numbers(g.def.ID)
}

type encoder []byte

func (e encoder) numbers(list ...uint64) encoder {
	for _, n := range list {
		e = binary.AppendUvarint(e, n)
	}
	return e
}

func (e encoder) count(n int) encoder { return e.numbers(uint64(n)) }

func (e encoder) text(s string) encoder { return append(e.count(len(s)), s...) }

func (e encoder) offsets(byPartition map[int]uint64) encoder {
	e = e.count(len(byPartition))
	for _, partition := range slices.Sorted(maps.Keys(byPartition)) {
		e = e.numbers(uint64(partition), byPartition[partition])
	}
	return e
}

func (e encoder) policy(def Definition) encoder {
	e = e.count(def.Policy.MaxAttempts).count(def.Policy.MaxOutstanding)
	for _, flag := range def.flags() {
		if *flag {
			e = e.numbers(1)
		} else {
			e = e.numbers(0)
		}
	}
	return e.text(def.Policy.Config)
}

func (d *Definition) flags() []*bool {
	return []*bool{&d.Registered, &d.Policy.Discard, &d.Policy.NoBackoff, &d.Policy.IgnoreKeys}
}

// progress writes the time, and the pending moves that follow a sequence.
func (e encoder) progress(g *Group, now Time, after uint64) encoder {
	moved := g.lastMove
	if len(g.moves) > 0 {
		moved = g.moves[0].Origin.Sequence - 1
	}
	moves := g.moves[g.movesThrough(after):]
	e = e.numbers(unixMilli(now), moved, g.lastMove).count(len(moves))
	for _, m := range moves {
		e = e.numbers(m.Origin.Sequence).text(m.Member).numbers(uint64(m.Partition), m.Offset, uint64(m.Attempts))
	}
	return e
}

func (e encoder) cursor(c *cursor, now Time, finished spans, retries []retry) encoder {
	e = e.text(c.reader.name).numbers(uint64(c.partition), c.expired).count(len(finished))
	var end uint64
	for _, s := range finished {
		e, end = e.numbers(s.From-end, s.Len()), s.To
	}
	e = e.count(len(retries))
	for _, r := range retries {
		var left time.Duration
		if r.state == retryWaiting {
			left = max(r.due-now.Monotonic, 0) + time.Millisecond - 1
		}
		e = e.numbers(r.offset, uint64(r.attempts), uint64(r.state), uint64(left.Milliseconds()))
	}
	return e
}

func unixMilli(now Time) uint64 { return uint64(max(now.Wall.UnixMilli(), 0)) }
