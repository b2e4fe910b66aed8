package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/engine/dedupe"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// intake is the one way into a log of messages. It drops retries and repeated ids, by a state that is
// rebuilt from the log itself: from a snapshot, and then from the batches after it.
type intake struct {
	partition *Partition
	log       *log.Log

	mu    sync.Mutex
	term  atomic.Pointer[Term] // for which state is loaded; written under mu
	state *dedupe.State

	slowMu sync.Mutex // one load or snapshot at a time; taken before mu
	saved  uint64     // the snapshot's offset, once it has been read
}

func (in *intake) broker() *Broker { return in.partition.Topic.broker }

func (in *intake) window() time.Duration {
	return time.Duration(in.partition.Topic.Definition().Settings.DedupeWindow)
}

// ready reports whether store can be called in this term without a load that waits.
func (in *intake) ready(term *Term) bool {
	if in.term.Load() == term {
		return true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term && in.log.Bounds().Next == 0 {
		in.adopt(term, dedupe.New(in.window(), in.broker().idBudget))
	}
	return in.term.Load() == term
}

// adopt replaces the state. The caller holds mu.
func (in *intake) adopt(term *Term, state *dedupe.State) {
	if term != nil && term.Err() != nil {
		state.Close()
		return
	}
	if in.state != nil {
		in.broker().counters.cutShort.Add(in.state.CutShort())
		in.state.Close()
	}
	in.state = state
	in.term.Store(term)
}

func (in *intake) load(ctx context.Context, term *Term) error {
	if in.ready(term) {
		return nil
	}
	if err := term.Settle(ctx, in.log); err != nil {
		return err
	}
	in.slowMu.Lock()
	defer in.slowMu.Unlock()
	if in.term.Load() == term {
		return nil
	}
	state, _, err := in.rebuild()
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.adopt(term, state)
	return term.Err()
}

// eachSoundBatch is Log.Each, but passes over what has expired or is damaged. The log reports damage.
func eachSoundBatch(l *log.Log, from, until uint64, visit func(protocol.Batch) error) error {
	for {
		err := l.Each(from, until, visit)
		gap, ok := errors.AsType[*protocol.Error](err)
		switch {
		case !ok:
			return err
		case gap.Code == protocol.OutOfRange && gap.First > from:
			from = gap.First
		case gap.Code == protocol.Corrupt && gap.Next > from:
			from = gap.Next
		default:
			return gap
		}
	}
}

func recordsIfIDs(b protocol.Batch, scratch *[]byte) (protocol.Records, error) {
	if !b.Has(protocol.HasIDs) {
		return nil, nil
	}
	return b.Records(scratch)
}

// store appends what is new in a valid batch. The receipt holds once the log has committed up to next.
func (in *intake) store(term *Term, b protocol.Batch) (receipt protocol.Receipt, next uint64, err error) {
	p, broker := in.partition, in.broker()
	scratch := borrowBuffer()
	defer returnBuffer(scratch)
	records, err := recordsIfIDs(b, scratch)
	if err != nil {
		return receipt, 0, err
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term {
		return receipt, 0, p.errNotLed()
	}
	origin := b.Origin()
	// A retry gets its receipt even if it would be refused now.
	if isRetry := origin.Producer != 0 && origin.Sequence <= in.state.LastSequence(origin.Producer); !isRetry {
		if err := in.check(b, origin); err != nil {
			return receipt, 0, err
		}
	}
	bounds := in.log.Bounds()
	now := max(broker.now().UnixMilli(), bounds.LastTime)
	in.state.SetWindow(in.window())
	verdict, err := in.state.Admit(b, records, bounds.Next, now)
	if err != nil {
		return receipt, 0, err
	}
	receipt, next = verdict.Receipt, bounds.Next
	stored := 0
	if batch := verdict.Store; batch != nil {
		if err := term.Append(in.log, batch); err != nil {
			return receipt, 0, err
		}
		stored, next, now = batch.Count(), batch.Next(), batch.Time()
		p.Topic.countIn(stored, len(batch))
	}
	if stored < b.Count() {
		broker.counters.duplicates.Add(uint64(b.Count() - stored))
	}
	if receipt.Partition = p.Number; b.Has(protocol.Delayed) && receipt.Time == 0 {
		receipt.Time = now
	}
	return receipt, next, nil
}

func (in *intake) check(b protocol.Batch, origin protocol.Origin) error {
	if origin.Producer >= protocol.FirstMover {
		return nil // a move must not wait for room on the disk, as groups wait for it
	}
	p, t := in.partition, in.partition.Topic
	if why := t.broker.publishRefusal.Load(); why != nil {
		return why
	}
	if t.broker.cluster.Brokers()[p.Shard].Draining && !slices.Contains(t.Definition().Keyed, p.Number) {
		return protocol.Unavailable.Errorf("the shard of partition %d is being retired; publish to another", p.Number)
	}
	if origin.KeyVersion != 0 && origin.KeyVersion != t.Definition().KeyVersion {
		return protocol.StaleKeys.Errorf("the keys of %s were placed by another map; TOPIC ROUTE gives the present one", t.Name)
	}
	return in.broker().store.Admit(len(b))
}

// lastSequence loads the state, and returns the Sequence of the last batch that a producer stored, or 0.
func (in *intake) lastSequence(ctx context.Context, term *Term, producer uint64) (uint64, error) {
	if err := in.load(ctx, term); err != nil {
		return 0, err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.term.Load() != term {
		return 0, in.partition.errNotLed()
	}
	return in.state.LastSequence(producer), nil
}

// close gives back the state's memory, for a topic that is deleted.
func (in *intake) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.adopt(nil, nil)
}

func (in *intake) cutShort() uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.state == nil {
		return 0
	}
	return in.state.CutShort()
}
