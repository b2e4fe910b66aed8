package delay

import (
	"bytes"
	"context"

	"github.com/imagomq/imago/protocol"
)

// tidy carries messages if that is worth it, and releases the head of the log. It returns when it
// has more to do.
func (q *Queue) tidy(ctx context.Context, now int64) (wake int64, err error) {
	wake = Never
	if s := q.shelfToCarry(); s != nil {
		select {
		case q.carrying <- struct{}{}:
			defer func() { <-q.carrying }()
			if q.host.HasRoom(2 * q.limits.Carry) {
				return now, q.carry(ctx, s, now)
			}
		default:
		}
		wake = now + retryAfter
	}
	if floors := q.floors(); min(floors[published], floors[carried]) <= q.released {
		return wake, nil
	}
	if q.resting(now) {
		return min(wake, q.releasedAt+q.limits.Rest), nil
	}
	return wake, q.saveFloors(ctx, now)
}

func (q *Queue) resting(now int64) bool {
	return q.releasedAt <= now && now < q.releasedAt+q.limits.Rest
}

// shelfToCarry returns the shelf whose first messages should be carried, or nil.
func (q *Queue) shelfToCarry() *shelf {
	fresh, sorted := &q.shelves[published], &q.shelves[carried]
	// Reading a large batch again for each of its messages soon costs more than sorting it.
	const worthRereading = 16
	if fresh.size >= q.limits.Carry || fresh.size >= q.limits.ChunkSize && fresh.reread > worthRereading*q.limits.Carry {
		return fresh
	}
	oldest := fresh
	if fresh.count == 0 || sorted.count > 0 && sorted.chunks[0].from < fresh.chunks[0].from {
		oldest = sorted
	}
	// A sorted message is in the log twice, so only beyond three times is there a whole copy to gain.
	if oldest.count > 0 && q.scannedBytes-oldest.chunks[0].position > int64(3*(fresh.size+sorted.size)+q.limits.Slack) {
		return oldest
	}
	return nil
}

// carry appends the first messages of a shelf to the log again, in order, a chunk to a batch.
func (q *Queue) carry(ctx context.Context, s *shelf, now int64) error {
	taken := borrowPile()
	defer taken.giveBack()
	const mostChunks = 1024
	for n := 0; n < mostChunks && s.count > 0 && taken.copies.Size() < q.limits.Carry; n++ {
		c := s.chunks[0]
		err := q.update(c, func() error {
			c.load = load{}
			return q.each(c, taken.add)
		})
		if err != nil {
			return err
		}
	}
	s.reread = 0

	var batches []protocol.Batch
	var payload []byte
	finish := func() {
		if taken.output.Count() > 0 {
			batches = append(batches, bytes.Clone(taken.output.Finish(protocol.Uncompressed)))
			taken.output.Reset()
		}
	}
	for r, m := range taken.sorted() {
		payload = append(le.AppendUint64(payload[:0], r.serial), m.Payload...)
		m.Payload, m.Due = payload, protocol.Due(r.due)
		if taken.output.Count() >= q.limits.ChunkCount || !taken.output.Fits(m, 2*q.limits.ChunkSize) {
			finish()
		}
		taken.output.Add(m)
	}
	finish()
	if err := q.host.Carry(ctx, batches); err != nil {
		return err
	}
	return q.saveFloors(ctx, now)
}

func (q *Queue) floors() (floors [kinds]uint64) {
	for k, s := range q.shelves {
		if floors[k] = q.scanned; len(s.chunks) > 0 {
			floors[k] = s.chunks[0].from
		}
	}
	return floors
}

func (q *Queue) saveFloors(ctx context.Context, now int64) error {
	q.progress.floors = q.floors()
	if err := q.host.Save(ctx, record{q.sequence, q.progress, q.progress}.encode()); err != nil {
		return err
	}
	if floor := q.progress.floor(); floor > q.released && !q.resting(now) {
		q.released, q.releasedAt = floor, now
		q.host.Release(floor)
	}
	return nil
}
