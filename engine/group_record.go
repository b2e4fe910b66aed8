package engine

import (
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Store appends one record of all the answers given since the last, lets waiting members have what
// those freed, and tells w, if not nil, once the record is committed. It does not wait.
func (g *Group) Store(w log.Waiter) {
	var next uint64
	err := g.change(func() error {
		err := g.record()
		next = g.next
		return err
	})
	switch {
	case w == nil:
	case err != nil:
		w.Stored(err)
	default:
		g.set.term.Await(g.set.log, next, w)
	}
}

// Sync is Store for a caller that can wait. The wait ends with the term at the latest.
func (g *Group) Sync() error {
	outcome := make(chan error, 1)
	g.Store(log.WaiterFunc(func(err error) { outcome <- err }))
	return <-outcome
}

// commit is change for an edit that must be stored before it returns.
func (g *Group) commit(edit func() error) error {
	if err := g.change(edit); err != nil {
		return err
	}
	return g.Sync()
}

// record appends what has changed.
func (g *Group) record() error {
	buf := borrowBuffer()
	defer returnBuffer(buf)
	vital := g.machine.Rewritten()
	*buf, g.mark = g.machine.Changes(*buf, g.set.clocks())
	return g.append(*buf, vital)
}

// snapshot appends the group's whole state, and returns its size.
func (g *Group) snapshot() (size int) {
	_ = g.change(func() error {
		var record []byte
		vital := g.machine.Rewritten()
		record, g.mark = g.machine.Snapshot(nil, g.set.clocks())
		size = protocol.HeaderSize + len(record)
		return g.append(record, vital)
	})
	return size
}

// append stores a record, if there is one, and a vital one twice. It then starts any moves.
func (g *Group) append(record []byte, vital bool) (err error) {
	if vital {
		_, err = g.set.append(record)
	}
	if err == nil && len(record) > 0 {
		g.next, err = g.set.append(record)
	}
	if err == nil && !g.moving && len(g.machine.Moves(g.mark)) > 0 {
		g.moving = g.set.term.Go(g.moveDeadLetters)
	}
	return err
}
