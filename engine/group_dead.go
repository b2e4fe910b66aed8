package engine

import (
	"context"
	"errors"
	"strconv"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// moveDeadLetters runs until the group has no move left, or is of no more use.
func (g *Group) moveDeadLetters(ctx context.Context) {
	for {
		var moves []group.Move
		var recorded uint64
		_ = g.change(func() error {
			moves, recorded = g.machine.Moves(g.mark), g.next
			g.moving = len(moves) > 0
			return nil
		})
		if len(moves) == 0 {
			return
		}
		err := g.set.term.Wait(ctx, g.set.log, recorded)
		for err == nil && len(moves) > 0 {
			var n int
			n, err = g.moveSome(ctx, moves)
			moves = moves[n:]
		}
		if err != nil && g.Err() == nil {
			g.Topic.broker.logger.Error("dead letters cannot be stored yet", "topic", g.Topic.Name, "group", g.Name, "error", err)
			pause(ctx, groupRetry)
		}
	}
}

// moveSome copies as many of the moves as one commit should carry, and then completes them.
func (g *Group) moveSome(ctx context.Context, moves []group.Move) (int, error) {
	const commitSize = 4 << 20
	if err := g.Err(); err != nil {
		return 0, err
	}
	term := g.set.term
	dead, _, err := term.broker.OpenTopic(ctx, g.deadName)
	if err != nil {
		return 0, err
	}
	if len(dead.Local()) == 0 {
		return 0, protocol.Unavailable.Errorf("%s has no partition on this shard", dead.Name)
	}
	to := &dead.Local()[0].messages
	if err := to.load(ctx, term); err != nil {
		return 0, err
	}
	var copied []bool
	for size := 0; len(copied) < len(moves) && size < commitSize; {
		n, err := g.copyDeadLetter(to, moves[len(copied)])
		if err != nil {
			return 0, err
		}
		copied, size = append(copied, n > 0), size+n
	}
	if err := term.Wait(ctx, to.log, to.log.Bounds().Next); err != nil {
		return 0, err
	}
	return len(copied), g.change(func() error {
		for i, done := range copied {
			g.machine.Moved(moves[i], done)
		}
		return g.record()
	})
}

// copyDeadLetter appends a move's copy, and returns its size, or 0 if the message is no more.
func (g *Group) copyDeadLetter(to *intake, move group.Move) (int, error) {
	g.mu.Lock()
	from := g.source(move.Partition)
	g.mu.Unlock()
	if from == nil {
		return 0, nil
	}
	builder, scratch := borrowBuilder(), borrowBuffer()
	defer returnBuilder(builder)
	defer returnBuffer(scratch)
	err := from.Log.Read(move.Offset, move.Offset+1, 1, func(run log.Run) error {
		b, _ := protocol.FirstBatch(run)
		records, err := b.Records(scratch)
		records.Take(int(move.Offset - b.Offset()))
		if m := new(protocol.Message); records.Next(m) {
			m.Headers, m.Due = g.deadHeaders(m.Headers, move), 0
			builder.Add(m)
		}
		return err
	})
	switch {
	case errors.Is(err, protocol.Corrupt):
		return 0, g.checkRepair(from, refusal(err).Next)
	case errors.Is(err, protocol.OutOfRange):
		return 0, nil
	case err != nil || builder.Count() == 0:
		return 0, err
	}
	b := builder.Finish(protocol.Uncompressed)
	b.SetOrigin(move.Origin)
	_, _, err = to.store(g.set.term, b)
	return len(b), err
}

// deadHeaders adds a move's origin to a message's own headers. A message that was redriven keeps the
// place where it was first stored.
func (g *Group) deadHeaders(own protocol.Headers, move group.Move) (all protocol.Headers) {
	partition, offset := strconv.Itoa(move.Partition), strconv.FormatUint(move.Offset, 10)
	for name, value := range own.All() {
		switch redriven := move.Partition >= group.Redriven; string(name) {
		case protocol.DeadPartition:
			if redriven {
				partition = string(value)
			}
		case protocol.DeadOffset:
			if redriven {
				offset = string(value)
			}
		case protocol.DeadTopic, protocol.DeadAttempts, protocol.DeadMember:
		default:
			all = all.Append(name, value)
		}
	}
	for _, h := range [...][2]string{
		{protocol.DeadTopic, g.Topic.Name}, {protocol.DeadPartition, partition}, {protocol.DeadOffset, offset},
		{protocol.DeadAttempts, strconv.Itoa(move.Attempts)}, {protocol.DeadMember, move.Member},
	} {
		if h[1] != "" {
			all = all.Append([]byte(h[0]), []byte(h[1]))
		}
	}
	return all
}

// redrive gives the group the dead letters that are now on this broker, and returns how many it had not
// been given before.
func (g *Group) redrive() (count uint64, err error) {
	err = g.commit(func() error {
		if g.dead != nil {
			for _, p := range g.dead.Local() {
				count += g.machine.Redrive(p.Number)
			}
		}
		return nil
	})
	return count, err
}
