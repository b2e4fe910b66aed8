package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Partition is one of a topic's partitions.
type Partition struct {
	Topic  *Topic
	Number int
	Shard  string
	Log    *log.Log // nil if the partition is on another shard

	messages intake
	delayed  atomic.Pointer[intake] // made when first needed
	keys     keyIndexes
}

func newPartition(t *Topic, number int, shard string) *Partition {
	p := &Partition{Topic: t, Number: number, Shard: shard}
	if shard == t.broker.cluster.Shard() {
		p.Log = t.broker.store.Log(log.ID{Topic: t.ID, Partition: uint32(number)})
		p.messages.partition, p.messages.log = p, p.Log
		p.keys.Index = t.broker.indexes.Of(p.Log)
	}
	return p
}

// IsLocal reports whether the partition is on this broker's shard.
func (p *Partition) IsLocal() bool { return p.Log != nil }

// lead returns the term in which this broker is the partition's master, or nil.
func (p *Partition) lead() *Term {
	if term := p.Topic.broker.term.Load(); p.IsLocal() && term != nil && term.Err() == nil {
		return term
	}
	return nil
}

// committed tells readers that there is more.
func (p *Partition) committed() {
	p.Topic.changed.Raise()
	if term := p.lead(); term != nil {
		term.groups.arrived(p)
	}
}

func (p *Partition) errNotLed() error {
	if !p.IsLocal() {
		return errNotMaster
	}
	if _, err := p.Topic.broker.Term(); err != nil {
		return err
	}
	if why := p.Topic.broker.publishRefusal.Load(); why != nil {
		return why
	}
	return protocol.Unavailable.Errorf("the broker has just taken over; try again")
}

// intake returns the way into the partition's log, or into that of its delayed messages.
func (p *Partition) intake(delayed bool) (*intake, error) {
	if !delayed {
		return &p.messages, nil
	}
	if in := p.delayed.Load(); in != nil {
		return in, nil
	}
	l, err := p.Topic.Log(log.Delayed, p.Number)
	if err != nil {
		return nil, err
	}
	p.delayed.CompareAndSwap(nil, &intake{partition: p, log: l})
	return p.delayed.Load(), nil
}

// Locate resolves a position to an offset. It may wait for the disk.
func (p *Partition) Locate(ctx context.Context, at protocol.Position) (uint64, error) {
	if !p.IsLocal() {
		return 0, errNotMaster
	}
	switch at.Kind {
	case protocol.First:
		return p.Log.Bounds().First, nil
	case protocol.AtOffset:
		return at.Offset, nil
	case protocol.Last:
		if err := p.awaitCurrent(ctx); err != nil {
			return 0, err
		}
		return p.Log.Committed(), nil
	default:
		return p.Log.OffsetAt(at.When(p.Topic.broker.now()).Add(time.Millisecond - 1).UnixMilli())
	}
}

// awaitCurrent waits until the committed offset covers every acknowledged message.
func (p *Partition) awaitCurrent(ctx context.Context) error {
	return p.Topic.broker.cluster.AwaitCurrent(ctx, false)
}

// checkReachable refuses an offset past the end. A replica may only be behind, so there it is yet to come.
func (p *Partition) checkReachable(ctx context.Context, offset uint64) error {
	b := p.Topic.broker
	if offset <= p.Log.Bounds().Next || b.clustered() && p.lead() == nil {
		return nil
	}
	// The refusal is final for a reader, who may have come from a successor elected a moment ago.
	if err := b.cluster.AwaitCurrent(ctx, true); err != nil {
		return err
	}
	bounds := p.Log.Bounds()
	if offset <= bounds.Next {
		return nil
	}
	err := protocol.OutOfRange.Errorf("offset %d is past the end; the next message will have offset %d", offset, bounds.Committed)
	err.First, err.Next = bounds.First, bounds.Committed
	return err
}

// Move stores a batch that the broker carries over from another log, and waits until it is committed.
// Its Origin has a mover's number and a Sequence above that of any earlier move by that mover; a
// repeat stores nothing. The batch is stamped in place, and kept if it is above protocol.MaxReused.
func (p *Partition) Move(ctx context.Context, term *Term, b protocol.Batch) error {
	if err := p.messages.load(ctx, term); err != nil {
		return err
	}
	_, next, err := p.messages.store(term, b)
	if err != nil {
		return err
	}
	return term.Wait(ctx, p.Log, next)
}

// Trim expires the messages below an offset.
func (p *Partition) Trim(ctx context.Context, offset uint64) error {
	return p.messages.trim(ctx, offset)
}

// Backlog is about how many bytes follow an offset.
func (p *Partition) Backlog(offset uint64) (bytes int64) {
	for _, span := range p.Log.Segments() {
		if offset < span.Next && span.Base < span.Next {
			bytes += int64(float64(span.Size) * float64(span.Next-max(offset, span.Base)) / float64(span.Next-span.Base))
		}
	}
	return bytes
}

// LocateEach resolves a position on some local partitions, by number.
func LocateEach(ctx context.Context, partitions []*Partition, at protocol.Position) (offsets map[int]uint64, err error) {
	offsets = make(map[int]uint64, len(partitions))
	for _, p := range partitions {
		if offsets[p.Number], err = p.Locate(ctx, at); err != nil {
			return nil, err
		}
	}
	return offsets, nil
}
