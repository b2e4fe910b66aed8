package engine

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/imagomq/imago/engine/delay"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// delayHost implements delay.Host for a partition in a term. Its records are the messages of the
// partition's log.Schedule log.
type delayHost struct {
	term      *Term
	partition *Partition
	in        *intake  // of the delayed messages
	schedule  *log.Log // set by Saved
}

func (h *delayHost) Bounds() (first, committed uint64) {
	bounds := h.in.log.Bounds()
	return bounds.First, bounds.Committed
}

func (h *delayHost) Each(from, until uint64, visit func(protocol.Batch) error) error {
	return eachSoundBatch(h.in.log, from, until, visit)
}

func (h *delayHost) Carry(ctx context.Context, batches []protocol.Batch) error {
	sequence, err := h.in.lastSequence(ctx, h.term, delay.Mover)
	if err != nil {
		return err
	}
	var next uint64
	for _, b := range batches {
		sequence++
		b.SetOrigin(protocol.Origin{Producer: delay.Mover, Sequence: sequence})
		if _, next, err = h.in.store(h.term, b); err != nil {
			return err
		}
	}
	return h.term.Wait(ctx, h.in.log, next)
}

func (h *delayHost) Release(offset uint64) {
	h.trimSchedule()
	h.term.Go(func(ctx context.Context) {
		for t := h.partition.Topic; ; {
			err := h.in.trim(ctx, offset)
			if err == nil || ctx.Err() != nil || t.Err() != nil {
				return
			}
			t.broker.logger.Error("the space of delivered messages is not yet freed", "topic", t.Name, "partition", h.partition.Number, "error", err)
			pause(ctx, time.Minute)
		}
	})
}

// trimSchedule keeps both copies of the last record, and of the one before.
func (h *delayHost) trimSchedule() { h.schedule.Trim(max(h.schedule.Committed(), 4) - 4) }

// Save writes a record twice. Each record stands in for those before it, but nothing would for the last:
// the partition knows only the number of the last move, not which messages were in it. The second
// copy is not waited for, and shares the sync of the move that follows.
func (h *delayHost) Save(ctx context.Context, record []byte) error {
	next, _, err := h.term.appendRecord(h.schedule, record)
	if err != nil {
		return err
	}
	const mostRecords = 1 << 14
	if next-h.schedule.Bounds().First > mostRecords {
		h.trimSchedule()
	}
	if err := h.term.Wait(ctx, h.schedule, next); err != nil {
		return err
	}
	_, _, err = h.term.appendRecord(h.schedule, record)
	return err
}

func (h *delayHost) Saved(ctx context.Context) (record []byte, err error) {
	if h.schedule, err = h.partition.Topic.Log(log.Schedule, h.partition.Number); err != nil {
		return nil, err
	}
	if err := errors.Join(h.term.Settle(ctx, h.schedule), h.term.Settle(ctx, h.in.log)); err != nil {
		return nil, err
	}
	bounds := h.schedule.Bounds()
	for next := bounds.Committed; next > bounds.First && record == nil && err == nil; next-- {
		err = eachSoundBatch(h.schedule, next-1, next, func(b protocol.Batch) error {
			var m protocol.Message
			records, err := b.Records(new([]byte))
			if records.Next(&m) {
				record = bytes.Clone(m.Payload)
			}
			return err
		})
	}
	return record, err
}

func (h *delayHost) Move(ctx context.Context, b protocol.Batch) error {
	return h.partition.Move(ctx, h.term, b)
}

func (h *delayHost) LastMove(ctx context.Context) (uint64, error) {
	return h.partition.messages.lastSequence(ctx, h.term, delay.Mover)
}

func (h *delayHost) HasRoom(size int) bool { return h.term.broker.store.Admit(size) == nil }
